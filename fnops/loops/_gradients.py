"""Each example's gradient, and the form in which `clipped_grad` would hold it."""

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
from fnops.loops._example_grad import example_grad
from fnops.loops._implementations import COST_MODELS
from fnops.loops._jit_cache import cached_jit
from fnops.loops._params import Params, prepare_arguments
from fnops.loops.factoring._plan import make_plans


def _per_example_grad(
    loss: Callable, params: Params, batch: tuple, *, has_aux: bool, chunk_size: int | None
) -> PyTree:
    """`vmap(grad(loss))`, in chunks."""
    step = jax.vmap(example_grad(loss, params, batch, has_aux=has_aux))
    ((_, aux), grads), _ = map_chunks(lambda chunk: (step(chunk), None), batch, chunk_size)
    return (params.unflatten(grads), aux) if has_aux else params.unflatten(grads)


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
    run = cached_jit(_per_example_grad, loss, has_aux=has_aux, chunk_size=chunk_size)

    @allows_scalar_transfers
    @error_context("per_example_grad")
    def gradients(params: PyTree, *batch: PyTree) -> PyTree:
        return run(*prepare_arguments(params, batch))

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
        rows, name = [["path", "shape", "form", "why"]], local_implementation()

        def trace(params: Params, batch: tuple) -> None:
            value_and_grad = example_grad(loss, params, batch, has_aux=has_aux)
            plan = make_plans(value_and_grad, batch, {name: COST_MODELS[name]})[name]
            names = paths(params.unflatten(params.weights))
            for path, weight, leaf in zip(names, params.weights, plan.leaves, strict=True):
                rows.append([path, str(weight.shape), leaf.form, leaf.reason])

        jax.eval_shape(trace, *prepare_arguments(params, batch))
        return table(rows)

    return describe
