"""One donated update of trees with hundreds of small leaves."""

import functools
from collections.abc import Iterator

import jax

from benchmarks.harness import Case, normal
from benchmarks.optimizers import contestants
from benchmarks.trees import PAIRS, TREES, Shapes


def cases() -> Iterator[Case]:
    for label, shapes in TREES.items():
        for name, pair in PAIRS.items():
            build = functools.partial(contestants, functools.partial(_tree, shapes), *pair, True)
            yield Case(f"{name}, {label}", build, {"optax": 1.2})


def _tree(shapes: Shapes, first_seed: int) -> list[jax.Array]:
    return [normal(*shape, seed=first_seed + i) for i, shape in enumerate(shapes)]
