"""Each example's gradient, and the form in which `clipped_grad` would hold it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from fnops._core.arguments import checked_chunk_size, function
from fnops._core.chunking.chunks import map_chunks
from fnops._core.errors import error_context
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree
from fnops._tuning.choice import local_implementation
from fnops.loops._chunking import Chunking
from fnops.loops._description import describe_plan
from fnops.loops._example_grad import example_grad
from fnops.loops._groups import assign_groups, checked_groups
from fnops.loops._implementations import plans_for
from fnops.loops._jit_cache import cached_jit
from fnops.loops._params import Arguments, prepare_arguments
from fnops.loops.factoring._plan import trace_example


def _per_example_grad(
    loss: Callable, arguments: Arguments, *, has_aux: bool, chunk_size: int | None
) -> PyTree:
    """`vmap(grad(loss))`, in chunks."""
    params, batch, _ = arguments
    step = jax.vmap(example_grad(loss, arguments, has_aux=has_aux))
    ((_, aux), grads), _ = map_chunks(lambda chunk: (step(chunk), None), batch, chunk_size)
    return (params.unflatten(grads), aux) if has_aux else params.unflatten(grads)


def per_example_grad(
    loss: Callable[..., Any], *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., PyTree]:
    """A jitted function `(params, *batch, shared=None)` that gives each example's gradient.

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
        `shared` is a pytree that every example sees whole and that gets no gradient, such as
        frozen weights. If it is given, the call is `loss(params, *example, shared=shared)`.

    Examples:
        >>> print(fnops.per_example_grad(lambda w, x: (w * x) ** 2 / 2)(1.0, jnp.arange(3.0)))
        [0. 1. 4.]
    """
    with error_context("per_example_grad"):
        loss, chunk_size = function("loss", loss), checked_chunk_size(chunk_size)
    run = cached_jit(_per_example_grad, loss, has_aux=has_aux, chunk_size=chunk_size)

    @allows_scalar_transfers
    @error_context("per_example_grad")
    def gradients(params: PyTree, *batch: PyTree, shared: PyTree = None) -> PyTree:
        return run(prepare_arguments(params, batch, shared))

    return gradients


def per_example_plan(
    loss: Callable[..., Any],
    *,
    has_aux: bool = False,
    groups: Mapping[str, Mask] | None = None,
    memory_limit: float | None = None,
) -> Callable[..., str]:
    """A function `(params, *batch, shared=None)` that tells how `clipped_grad` will run, and why.

    It gives a table to print, with each leaf's form, and then the size of a chunk and the memory to
    expect. It only traces `loss`, so any array may be a `jax.ShapeDtypeStruct`. The plan is that of
    the implementation in force, on JAX's default backend. The wording may change between releases.

    Examples:
        >>> params = {"bias": jnp.zeros(20), "kernel": jnp.zeros((30, 20))}
        >>> def loss(params, x):
        ...     return jnp.tanh(x @ params["kernel"] + params["bias"]).sum()
        >>> print(fnops.per_example_plan(loss)(params, jnp.ones((8, 30))))  # doctest: +ELLIPSIS
        path    shape     form          why
        bias    (20,)     materialized  a vector has no smaller form
        kernel  (30, 20)  factored      product over 1 row
        <BLANKLINE>
        Chunk size 8 of 8 examples. Expect about ... bytes of temporary memory; the limit is ...
    """
    with error_context("per_example_plan"):
        loss, groups = function("loss", loss), checked_groups(groups)
        chunking = Chunking.checked(None, memory_limit)

    @error_context("per_example_plan")
    def describe(params: PyTree, *batch: PyTree, shared: PyTree = None) -> str:
        arguments, texts = prepare_arguments(params, batch, shared), []
        assigned = assign_groups(groups, params, arguments.params)

        def trace(arguments: Arguments) -> None:
            traced = trace_example(example_grad(loss, arguments, has_aux=has_aux), arguments.batch)
            plans = plans_for(local_implementation(), traced)
            texts.append(describe_plan(plans, arguments, assigned, chunking))

        jax.eval_shape(trace, arguments)
        return texts[0]

    return describe
