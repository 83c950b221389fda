"""One donated update of a transformer's parameters."""

import itertools
from collections.abc import Iterator
from typing import Any

import optax

import optim
from benchmarks.harness import Case, Contestant, normal, stepper


def cases() -> Iterator[Case]:
    yield Case("LAMB, 13.8 M parameters in 73 leaves", _lamb, {"optax": 2.5})


def _lamb() -> list[Contestant]:
    return [
        _contestant("fnops", optim.lamb(1e-2, weight_decay=0.01)),
        _contestant("optax", optax.lamb(1e-2, weight_decay=0.01)),
        _contestant("optax AdamW", optax.adamw(1e-2), compare=False),  # The memory-bound limit.
    ]


def _transformer(first_seed: int) -> dict[str, Any]:
    width, seeds = 384, itertools.count(first_seed)
    block = {
        **dict.fromkeys(("query", "key", "value", "out"), (width, width)),
        **dict.fromkeys(("scale_1", "bias_1", "scale_2", "bias_2", "down_bias"), (width,)),
        **{"up": (width, 4 * width), "up_bias": (4 * width,), "down": (4 * width, width)},
    }
    blocks = [{k: normal(*shape, seed=next(seeds)) for k, shape in block.items()} for _ in range(6)]
    return {"embedding": normal(8192, width, seed=next(seeds)), "blocks": blocks}


def _contestant(
    name: str, optimizer: optax.GradientTransformation, compare: bool = True
) -> Contestant:
    def step(state: tuple, gradients: Any) -> tuple:
        params, inner = state
        updates, inner = optimizer.update(gradients, inner, params)
        return optax.apply_updates(params, updates), inner

    params = _transformer(0)
    observe = (lambda state: state[0]) if compare else None
    return stepper(name, step, (params, optimizer.init(params)), _transformer(100), observe)
