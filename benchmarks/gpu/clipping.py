"""Per-example clipping of real models in bfloat16, beside one plain gradient and jax-privacy."""

import functools
import importlib.util
from collections.abc import Iterator

import jax.numpy as jnp

from benchmarks import models
from benchmarks.gpu.work import Program, Work

MEMORY_LIMIT = 20e9  # The default on an H100. The model has no device to report it.
MICROBATCH = 16  # jax-privacy holds this many gradients at a time.


def real_models(shrink: int) -> Iterator[Work]:
    width, dtype = max(1024 // shrink, models.HEAD_WIDTH), jnp.bfloat16
    gpt = functools.partial(
        models.gpt, layers=12, width=width, classes=50304 // shrink, dtype=dtype
    )
    for length in 32, 128, 512:
        count, sequences = max(8192 // length // shrink, 2), max(64 // shrink, 2)
        size = f"{count} x {length} tokens"
        yield _work(f"GPT, {size}", gpt(count, length), 1.5)
        yield _work(f"GPT with checkpoint, {size}", gpt(count, length, checkpoint=True))
        yield _work(f"LoRA, {size}", models.lora(gpt(count, length)))
        gru = models.gru(sequences, length, width=width, classes=256, dtype=dtype)
        yield _work(f"GRU, {sequences} x {length} tokens", gru)
    count = max(256 // shrink, 2)
    yield _work(f"ResNet-18, {count} images", models.resnet(count, 32, width=64, dtype=dtype))


def _work(name: str, model: models.Model, slowdown: float = 2) -> Work:
    functions = {"fnops": model.clipped(memory_limit=MEMORY_LIMIT), "one gradient": model.plain}
    if importlib.util.find_spec("jax_privacy"):
        functions["jax-privacy"] = model.in_jax_privacy(MICROBATCH)
    programs = {library: Program(f, model.make) for library, f in functions.items()}
    return Work(f"clipped_grad, {name}", programs, floor=1 / slowdown, memory_floor=1 / 2)
