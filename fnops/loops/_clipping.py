"""Per-example gradient norms and clipping, as in DP-SGD.

The definition below is what the "reference" implementation runs. The others get the same result
by ghost clipping, without building each example's gradient: see `fnops.loops.factoring`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import boolean, broadcastable, checked_chunk_size, function
from fnops._core.chunking.chunks import map_chunks
from fnops._core.dtypes import widen
from fnops._core.errors import error_context
from fnops._core.op import as_array
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from fnops._core.values import fill_masked_rows, masked_rows
from fnops._sharding.collectives import AxisName, sum_shards
from fnops._sharding.explicit import reshard_like
from fnops._special.norms.scaled_norm import clip_limit
from fnops.loops._batch_size import batch_size
from fnops.loops._example_grad import ExampleGrad, example_grad
from fnops.loops._implementations import with_plan
from fnops.loops._jit_cache import cached_jit
from fnops.loops._materialized import clip_scales, example_norms, weighted_sum
from fnops.loops._params import Params, prepare_arguments
from fnops.loops.factoring._evaluation import ChunkGrads
from fnops.loops.factoring._factors import GhostClipping
from fnops.loops.factoring._plan import Plan


def _clip_and_sum(
    value_and_grad: ExampleGrad, examples: tuple, max_norm: Array, keep: Array | None
) -> tuple["ClipInfo", list[Array]]:
    """The definition: take each example's gradient, clip it, and sum over the examples."""
    (losses, aux), grads = jax.vmap(value_and_grad)(examples)
    norms = example_norms(grads, losses)
    max_norm = clip_limit("clipped_grad", max_norm, norms.dtype)
    scales = clip_scales(norms, max_norm, keep)  # min(1, max_norm / norms)
    return ClipInfo(widen(losses), norms, aux), [weighted_sum(scales, grad) for grad in grads]


class ClipInfo(NamedTuple):
    """What `clipped_grad` saw of each example. Masked examples have zeros.

    Attributes:
        losses: (B,), in at least float32.
        norms: (B,), before clipping, in at least float32. Not finite if the gradient is not.
        aux: What `loss` returned beside its value, stacked, or None.

    Examples:
        >>> print(fnops.clipped_grad(jnp.dot, 1.0)(jnp.ones(2), jnp.array([[0.0, 8.0]]))[1].norms)
        [8.]
    """

    losses: Array
    norms: Array
    aux: PyTree


def per_example_grad_norm(
    loss: Callable[..., Any], *, chunk_size: int | None = None
) -> Callable[..., Array]:
    """A jitted function `(params, *batch)` that gives the norm of each example's gradient.

    The norms are Euclidean, over all leaves, of shape `(B,)` and in at least float32. The method
    and the arguments are those of `clipped_grad`.

    Examples:
        >>> norms = fnops.per_example_grad_norm(jnp.dot)
        >>> print(norms(jnp.zeros(2), jnp.array([[3.0, 4.0], [0.0, 0.0]])))
        [5. 0.]
    """
    with error_context("per_example_grad_norm"):
        loss, chunk_size = function("loss", loss), checked_chunk_size(chunk_size)
    run = cached_jit(_per_example_grad_norm, loss, chunk_size=chunk_size)

    @allows_scalar_transfers
    @error_context("per_example_grad_norm")
    def norms(params: PyTree, *batch: PyTree) -> Array:
        return run(*prepare_arguments(params, batch))

    return norms


def clipped_grad(
    loss: Callable[..., Any],
    max_norm: ArrayLike,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
    axis_name: AxisName = None,
) -> Callable[..., tuple[PyTree, ClipInfo]]:
    """A jitted function that sums the examples' gradients, each clipped to the norm `max_norm`.

    It gives `sum(g * min(1, max_norm / |g|) for g in per-example gradients)`, at about the cost
    of one ordinary gradient. The method is ghost clipping: where a weight's gradient is a product
    of two small factors, it is never multiplied out per example. `per_example_plan` shows where
    that applies. An example whose gradient is not finite adds nothing. At any matmul precision, no
    example adds more than 1.01 times `max_norm`. This alone is no privacy guarantee.

    Args:
        loss: `loss(params, *example)`, as in `per_example_grad`, like `has_aux`.
        max_norm: A scalar of at least 0, which may be traced.
        chunk_size: How many examples to take at a time. None takes as many as keeps the gradients
            that must be materialized within 64 MB (1 GB on a GPU or a TPU), or eight times the size
            of the weights.
        axis_name: `shard_map` or `vmap` axes to sum over as well.

    Returns:
        A function `(params, *batch, where=None) -> (sum, ClipInfo)`. `where` is a boolean `(B,)`
        that masks examples. The sum is like `params`, and is accumulated in at least float32.

    Examples:
        >>> batch = jnp.array([[0.0, 8.0], [0.5, 0.0], [jnp.nan, 1.0]])
        >>> total, info = fnops.clipped_grad(jnp.dot, 1.0)(jnp.zeros(2), batch)
        >>> print(total, info.norms)
        [0.5 1. ] [8.  0.5 nan]
    """
    with error_context("clipped_grad"):
        loss, chunk_size = function("loss", loss), checked_chunk_size(chunk_size)
    axis_name = tuple(axis_name) if isinstance(axis_name, list) else axis_name
    run = cached_jit(
        _clipped_grad, loss, has_aux=has_aux, chunk_size=chunk_size, axis_name=axis_name
    )

    @allows_scalar_transfers
    @error_context("clipped_grad")
    def clipped(params: PyTree, *batch: PyTree, where: ArrayLike | None = None) -> tuple:
        where = None if where is None else as_array("where", where)
        arguments = prepare_arguments(params, batch)
        return run(*arguments, max_norm=as_array("max_norm", max_norm), where=where)

    return clipped


def _per_example_grad_norm(
    loss: Callable, params: Params, batch: tuple, *, chunk_size: int | None
) -> Array:
    value_and_grad = example_grad(loss, params, batch, has_aux=False)

    def run(plan: Plan, ghost: GhostClipping | None) -> Array:
        def step(examples: tuple) -> tuple[Array, None]:
            if ghost is not None:
                return ChunkGrads(plan, examples).norms(ghost), None
            (losses, _), grads = jax.vmap(value_and_grad)(examples)
            return example_norms(grads, losses), None

        size = chunk_size or plan.default_chunk_size(batch_size("batch", batch))
        return map_chunks(step, batch, size)[0]

    return with_plan(run, value_and_grad, batch)


def _clipped_grad(
    loss: Callable,
    params: Params,
    batch: tuple,
    *,
    max_norm: Array,
    where: Array | None,
    has_aux: bool,
    chunk_size: int | None,
    axis_name: AxisName,
) -> tuple[PyTree, ClipInfo]:
    count = batch_size("batch", batch)
    if where is not None:
        where = broadcastable("where", boolean("where", where), (count,))
        where = jnp.broadcast_to(where, (count,))
        batch = jax.tree.map(functools.partial(fill_masked_rows, where), batch)
    value_and_grad = example_grad(loss, params, batch, has_aux=has_aux)

    def run(plan: Plan, ghost: GhostClipping | None) -> tuple[ClipInfo, list[Array]]:
        def step(chunk: tuple) -> tuple[ClipInfo, list[Array]]:
            examples, keep = chunk
            if ghost is None:
                info, sums = _clip_and_sum(value_and_grad, examples, max_norm, keep)
            else:
                grads = ChunkGrads(plan, examples)
                limit = clip_limit("clipped_grad", max_norm, grads.norm_dtype)
                norms, sums = grads.clip_and_sum(ghost, limit, keep)
                info = ClipInfo(widen(grads.losses), norms, grads.aux)
            return jax.tree.map(functools.partial(masked_rows, keep), info), sums

        return map_chunks(step, (batch, where), chunk_size or plan.default_chunk_size(count))

    info, sums = with_plan(run, value_and_grad, batch)
    pairs = zip(sum_shards(sums, axis_name), params.weights, strict=True)
    return params.unflatten(reshard_like(total.astype(w.dtype), w) for total, w in pairs), info
