"""Language-model losses without the logits, beside the same formulas on whole logits."""

from collections.abc import Iterator
from typing import Any

from benchmarks import whole_logits
from benchmarks.gpu.losses import cross_entropy_in_torch
from benchmarks.gpu.work import Input, Work, both_ways, ids, normal
from benchmarks.whole_logits import CAP, Pair

Sizes = tuple[int, int, int]  # Tokens, width and classes.


def heads(shrink: int) -> Iterator[Work]:
    llama, gpt2 = (16384 // shrink, 4096 // shrink, 128256), (32768 // shrink, 768, 50257)
    yield _cross_entropy(llama, "mean", floor=1, memory_floor=3.5)
    yield _cross_entropy(gpt2, "mean", floor=0.98)
    floors = {"floor": 0.75, "memory_floor": 3.5}
    yield _cross_entropy(llama, "none", **floors)

    labels = ids(llama[2], llama[0])
    yield _work(whole_logits.cross_entropy("mean", CAP), llama, labels, floor=1, memory_floor=3.5)
    yield _work(whole_logits.cross_entropy("none", CAP), llama, labels, **floors)
    yield _work(whole_logits.weighted_cross_entropy(), llama, labels, **floors)
    yield _work(whole_logits.token_stats(), llama, labels, **floors)
    teacher = [x.fixed for x in _head(llama)]
    for reduction in "mean", "none":
        for kind in "kl", "reverse_kl", "js":
            yield _work(whole_logits.distillation(kind, reduction), llama, *teacher, **floors)


def _head(sizes: Sizes) -> tuple[Input, Input]:
    tokens, width, classes = sizes
    return normal(tokens, width), normal(width, classes).then(lambda w: w / width**0.5)


def _work(pair: Pair, sizes: Sizes, *fixed: Input, **options: Any) -> Work:
    inputs, functions = (*_head(sizes), *fixed), {"fnops": pair.ours} | pair.peers
    programs = {library: both_ways(f, *inputs) for library, f in functions.items()}
    return Work(f"{pair.name}, {' x '.join(map(str, sizes))}", programs, gradients=True, **options)


def _cross_entropy(sizes: Sizes, reduction: str, **options: Any) -> Work:
    return _work(
        whole_logits.cross_entropy(reduction),
        sizes,
        ids(sizes[2], sizes[0]),
        torch=lambda torch, x, w, labels: cross_entropy_in_torch(torch, x @ w, labels, reduction),
        **options,
    )
