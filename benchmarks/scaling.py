"""Our own ops at ten times the input. The second row's "speed-up" is the growth in time.

Even the small inputs exceed the cache, and the size up to which the allocator reuses memory.
"""

import dataclasses
from collections.abc import Callable, Iterator

import fnops
from benchmarks.harness import Case, Contestant, forward_backward, normal


def cases() -> Iterator[Case]:
    image, row = (56, 56, 64), (768,)
    yield _case("max 3x3/2 pad 1", lambda x: fnops.max_pool(x, (3, 3), 2, 1), 96, image)
    yield _case("avg 3x3/2 pad 1", lambda x: fnops.avg_pool(x, (3, 3), 2, 1), 96, image)
    yield _case("batch norm", lambda x: fnops.batch_norm(x, None, training=True)[0], 96, image)
    yield _case("layer norm", fnops.layer_norm, 24576, row)


def _case(name: str, function: Callable, batch: int, shape: tuple[int, ...]) -> Case:
    def build() -> list[Contestant]:
        return [
            dataclasses.replace(
                forward_backward(f"batch {n}", function, normal(n, *shape)), result=None
            )
            for n in (batch, 10 * batch)
        ]

    return Case(f"{name}, examples of {shape}", build)
