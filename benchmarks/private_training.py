"""Per-example clipping of real models, beside one plain gradient, jax-privacy and Opacus."""

import functools
from collections.abc import Callable, Iterator

import jax

from benchmarks import models, opacus_peer
from benchmarks.clipping import PLAIN, gradient_contestants
from benchmarks.harness import Case, Contestant

TOKENS = 2048
GPT = {"layers": 6, "width": 256, "classes": 8192}
MICROBATCH = 1  # On the CPU, jax-privacy is far slower with more.


def cases() -> Iterator[Case]:
    for length in 32, 128, 512:
        count = TOKENS // length
        size, gpt = (
            f"{count} x {length} tokens",
            functools.partial(models.gpt, count, length, **GPT),
        )
        in_opacus = functools.partial(opacus_peer.gpt, **GPT)
        yield _case(f"GPT, {size}", gpt(), in_opacus, slowdown=1.5)
        yield _case(f"GPT with checkpoint, {size}", gpt(checkpoint=True))
        in_opacus = functools.partial(in_opacus, lora=True)
        yield _case(f"LoRA, {size}", models.lora(gpt()), in_opacus)
        yield _case(f"GRU, 32 x {length} tokens", models.gru(32, length, width=256, classes=256))
    in_opacus = functools.partial(opacus_peer.resnet, width=32)
    yield _case("ResNet-18, 32 images", models.resnet(32, 32, width=32), in_opacus)


def _case(
    name: str,
    model: models.Model,
    in_opacus: Callable[..., Contestant] | None = None,
    slowdown: float = 2,
) -> Case:
    def build() -> list[Contestant]:
        arguments = jax.jit(model.make)()
        functions = {
            "fnops": model.clipped(),
            PLAIN: model.plain,
            "jax-privacy": model.in_jax_privacy(MICROBATCH),
        }
        contestants = gradient_contestants(functions, arguments)
        return contestants + ([in_opacus(*arguments[1:3])] if in_opacus else [])

    return Case(name, build, {PLAIN: 1 / slowdown}, 1e-3, lambda used: 2 * used[PLAIN])
