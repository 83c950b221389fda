"""Language-model losses without the logits, beside the same formulas on whole logits."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from benchmarks import whole_logits
from benchmarks.harness import Case, Contestant, forward_backward, normal
from benchmarks.whole_logits import CAP, PEER, Pair

WIDTH = 256
Sizes = tuple[int, int]  # Tokens and classes.


def cases() -> Iterator[Case]:
    plain, small, large = whole_logits.cross_entropy("none"), (4096, 32000), (8192, 50000)
    yield _case(plain, small, floor=1.2, memory_floor=20)
    build = functools.partial(_contestants, plain, small, jnp.bfloat16)
    yield Case(f"{_name(plain, small)} bfloat16", build, tolerance=1e-2)
    huge = 40960, 32000  # The peer would need 10 GB.
    yield Case(_name(plain, huge), functools.partial(_contestants, plain, huge, peer=False))

    yield _case(whole_logits.cross_entropy("mean", CAP), large)
    yield _case(whole_logits.weighted_cross_entropy(), large)
    yield _case(whole_logits.token_stats(), large)
    for reduction in "mean", "none":
        for kind in "kl", "reverse_kl", "js":
            yield _case(whole_logits.distillation(kind, reduction), large)


def _name(pair: Pair, sizes: Sizes) -> str:
    return f"{pair.name}, {sizes[0]} x {WIDTH} x {sizes[1]}"


def _case(pair: Pair, sizes: Sizes, floor: float = 0.9, memory_floor: float = 10) -> Case:
    build = functools.partial(_contestants, pair, sizes)
    return Case(
        _name(pair, sizes), build, {PEER: floor}, memory=lambda used: used[PEER] / memory_floor
    )


def _contestants(
    pair: Pair, sizes: Sizes, dtype: DTypeLike = jnp.float32, peer: bool = True
) -> list[Contestant]:
    def head(seed: int) -> tuple[jax.Array, jax.Array]:
        kernel = normal(WIDTH, classes, seed=seed + 1, dtype=dtype) / WIDTH**0.5
        return normal(tokens, WIDTH, seed=seed, dtype=dtype), kernel

    tokens, classes = sizes
    labels = jax.random.randint(jax.random.key(0), (tokens,), 0, classes)
    fixed = head(2) if "distillation" in pair.name else [labels]
    functions = {"fnops": pair.ours} | (pair.peers if peer else {})
    return [forward_backward(*named, *head(0), fixed=fixed) for named in functions.items()]
