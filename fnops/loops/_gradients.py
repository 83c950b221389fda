"""Each example's gradient, and how it would be represented."""

from collections.abc import Callable
from typing import Any

import jax

from fnops._core.arguments import checked_chunk_size, function
from fnops._core.chunking.chunks import map_chunks
from fnops._core.errors import error_context
from fnops._core.text import table
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree, paths
from fnops._tuning.choice import local_implementation
from fnops.loops._methods import METHODS
from fnops.loops._problem import Params, checked, example_gradient
from fnops.loops._programs import program
from fnops.loops.factoring._plan import Plan


def per_example_grad(
    loss: Callable[..., Any], *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., PyTree]:
    """A jitted function `(params, *batch)` that gives each example's gradient of `loss`.

    Inside `shard_map` each gradient is the example's own, where `vmap(grad(loss))` would sum it
    across shards. To get only norms or a clipped sum, `clipped_grad` needs far less.

    Args:
        loss: `loss(params, *example)`, the scalar loss of one example. `batch` is the same pytrees
            with a leading axis. A leaf of `params` that is not a float has the gradient None,
            as has a Python float in an equinox module.
        has_aux: Whether `loss` returns `(loss, aux)`.
        chunk_size: How many examples to take at a time. None takes all at once.

    Returns:
        A function that gives a tree like `params` with a leading batch axis, or `(that, aux)`.

    Examples:
        >>> print(fnops.per_example_grad(lambda w, x: (w * x) ** 2 / 2)(1.0, jnp.arange(3.0)))
        [0. 1. 4.]
    """
    with error_context("per_example_grad"):
        loss, chunk_size = function("loss", loss), checked_chunk_size(chunk_size)
    run = program(_per_example_grad, loss, has_aux, chunk_size)

    @allows_scalar_transfers
    @error_context("per_example_grad")
    def gradients(params: PyTree, *batch: PyTree) -> PyTree:
        return run(*checked(params, batch))

    return gradients


def per_example_plan(loss: Callable[..., Any], *, has_aux: bool = False) -> Callable[..., str]:
    """A function `(params, *batch)` that tells how `clipped_grad` will treat each leaf, and why.

    It gives a table to print, and only traces `loss`. The plan is that of the implementation in
    force, on JAX's default backend. The wording may change between releases.

    Examples:
        >>> params = {"bias": jnp.zeros(20), "kernel": jnp.zeros((30, 20))}
        >>> def loss(params, x):
        ...     return jnp.tanh(x @ params["kernel"] + params["bias"]).sum()
        >>> print(fnops.per_example_plan(loss)(params, jnp.ones((8, 30))))
        path    shape     form          why
        bias    (20,)     materialized  a vector has no smaller form
        kernel  (30, 20)  factored      product over 1 row
    """
    with error_context("per_example_plan"):
        loss = function("loss", loss)

    @error_context("per_example_plan")
    def describe(params: PyTree, *batch: PyTree) -> str:
        rows, method = [["path", "shape", "form", "why"]], METHODS[local_implementation()]

        def trace(params: Params, batch: tuple) -> None:
            (plan,) = Plan.each(example_gradient(loss, has_aux, params, batch), batch, [method])
            leaves = zip(
                paths(params.like(params.weights)), params.weights, plan.leaves, strict=True
            )
            rows.extend([path, str(w.shape), leaf.form, leaf.why] for path, w, leaf in leaves)

        jax.eval_shape(trace, *checked(params, batch))
        return table(rows)

    return describe


def _per_example_grad(
    loss: Callable, has_aux: bool, chunk_size: int | None, params: Params, batch: tuple
) -> PyTree:
    step = jax.vmap(example_gradient(loss, has_aux, params, batch))
    ((_, aux), gradients), _ = map_chunks(lambda chunk: (step(chunk), None), batch, chunk_size)
    return (params.like(gradients), aux) if has_aux else params.like(gradients)
