"""One donated update of a transformer's parameters."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import optax

import optim
from benchmarks.harness import Case, Contestant, normal, stepper

Optimizer = optax.GradientTransformation


def cases() -> Iterator[Case]:
    for name, (*pair, floor) in _pairs().items():
        build = functools.partial(contestants, transformer, *pair)
        memory = (lambda _: 2 * 4 * 8192 * 384) if name == "LAMB" else None  # Two embeddings.
        yield Case(
            f"{name}, 13.8 M parameters in 73 leaves", build, {"optax": floor}, memory=memory
        )


def _pairs() -> dict[str, tuple]:
    """Ours, optax's, whether they should agree, and the floor."""
    key, shared = jax.random.key(0), {"learning_rate": 1e-2, "weight_decay": 0.01}
    # Unclipped, AdaMax-clip would agree with optax, but do less work. Noise cannot agree.
    return {
        "LAMB": (optim.lamb(**shared), optax.lamb(**shared), True, 2.5),
        "LARS": (
            optim.lars(**shared, trust_coefficient=1),
            optax.lars(**shared, trust_coefficient=1),
            True,
            4,
        ),
        "AdaMax-clip": (optim.adamax_clip(1e-2), optax.adamax(1e-2), False, 0.9),
        "SGLD": (optim.sgld(1e-2, key=key), optax.noisy_sgd(1e-2, key=key), False, 1.8),
    }


def transformer(first_seed: int) -> dict[str, Any]:
    width, seeds = 384, itertools.count(first_seed)
    block = {
        **dict.fromkeys(("query", "key", "value", "out"), (width, width)),
        **dict.fromkeys(("scale_1", "bias_1", "scale_2", "bias_2", "down_bias"), (width,)),
        **{"up": (width, 4 * width), "up_bias": (4 * width,), "down": (4 * width, width)},
    }
    blocks = [{k: normal(*shape, seed=next(seeds)) for k, shape in block.items()} for _ in range(6)]
    return {"embedding": normal(8192, width, seed=next(seeds)), "blocks": blocks}


def contestants(
    tree: Callable[[int], Any], ours: Optimizer, theirs: Optimizer, agree: bool
) -> list[Contestant]:
    params, gradients = tree(0), tree(1000)

    def contestant(name: str, optimizer: Optimizer, compare: bool) -> Contestant:
        def step(state: tuple, gradients: Any) -> tuple:
            params, inner = state
            updates, inner = optimizer.update(gradients, inner, params)
            return optax.apply_updates(params, updates), inner

        observe = (lambda state: state[0]) if compare else None
        return stepper(name, step, (params, optimizer.init(params)), gradients, observe)

    timed = [contestant("fnops", ours, agree), contestant("optax", theirs, agree)]
    if tree is transformer:  # The memory-bound limit.
        timed.append(contestant("optax AdamW", optax.adamw(1e-2), compare=False))
    return timed
