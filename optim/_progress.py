"""A progress bar for a compiled loop."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax


def progress_bar(steps: int, mesh_axes: tuple = ()) -> Callable[[Array], None]:
    """Returns a function that the loop calls with the number of steps done.

    Only the first shard along `mesh_axes` reports.
    """
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("`progress=True` needs tqdm: pip install tqdm") from None
    return _reporter(tqdm, steps, mesh_axes)


@functools.lru_cache(maxsize=8)  # The same callback makes the same program.
def _reporter(tqdm: Any, steps: int, mesh_axes: tuple) -> Callable[[Array], None]:
    bars = []

    def show(done: Array) -> None:
        if bars and done <= bars[0].n:  # An earlier run was interrupted.
            bars.pop().close()
        if not bars:
            bars.append(tqdm(total=steps, unit="step"))
        bars[0].update(int(done) - bars[0].n)
        if done == steps:
            bars.pop().close()

    @jax.jit
    def report(done: Array) -> None:
        is_due = (done % max(1, steps // 100) == 0) | (done == steps)
        for name in mesh_axes:
            is_due &= lax.axis_index(name) == 0
        lax.cond(is_due, lambda: jax.debug.callback(show, done), lambda: None)

    return report
