"""A progress bar for a compiled loop."""

import functools
from collections.abc import Callable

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

    @functools.cache
    def bar() -> tqdm:
        return tqdm(total=steps, unit="step")

    def show(done: Array) -> None:
        bar().update(int(done) - bar().n)
        if done == steps:
            bar().close()
            bar.cache_clear()  # A compiled loop may run again.

    def report(done: Array) -> None:
        is_due = (done % max(1, steps // 100) == 0) | (done == steps)
        for name in mesh_axes:
            is_due &= lax.axis_index(name) == 0
        lax.cond(is_due, lambda: jax.debug.callback(show, done), lambda: None)

    return report
