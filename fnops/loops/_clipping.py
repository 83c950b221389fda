"""Per-example gradient norms and clipping, as in DP-SGD.

The definition below is what the "reference" implementation runs. The others get the same result
by ghost clipping, without building each example's gradient: see `fnops.loops.factoring`.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from fnops._core.arguments import boolean, broadcastable, function, option
from fnops._core.chunking.chunks import map_chunks
from fnops._core.dtypes import common_dtype, wide_dtype, widen
from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.op import as_array
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree
from fnops._core.values import fill_masked_rows, masked_rows
from fnops._sharding.collectives import AxisName, sum_shards
from fnops._sharding.explicit import reshard_like
from fnops._tuning.hints import materialize
from fnops.loops._batch_size import batch_size
from fnops.loops._chunking import Chunking
from fnops.loops._clip_rule import KINDS, ClipRule
from fnops.loops._example_grad import ExampleGrad, example_grad
from fnops.loops._groups import Groups, assign_groups, checked_groups, limits_by_group
from fnops.loops._implementations import with_plan
from fnops.loops._jit_cache import cached_jit
from fnops.loops._materialized import example_norms, weighted_sum
from fnops.loops._params import Arguments, prepare_arguments
from fnops.loops.factoring._evaluation import ChunkGrads
from fnops.loops.factoring._factors import GhostClipping
from fnops.loops.factoring._ghost_clipping import clipping_bound
from fnops.loops.factoring._plan import Plan, trace_example


def _clip_and_sum(
    value_and_grad: ExampleGrad, examples: tuple, groups: Groups, rule: ClipRule, keep: Array | None
) -> tuple["ClipInfo", list[Array]]:
    """The definition: take each example's gradient, clip it, and sum over the examples."""
    (losses, aux), grads = jax.vmap(value_and_grad)(examples)
    norms = [example_norms(members, losses) for members in groups.split(grads)]
    scales = rule.scales(norms, keep)  # min(1, max_norm / norms)
    sums = [weighted_sum(scales[i], grad) for i, grad in zip(groups.of_weight, grads, strict=True)]
    return ClipInfo(widen(losses), groups.by_name(norms), aux), sums


def _ghost_clip_and_sum(
    grads: ChunkGrads, groups: Groups, rule: ClipRule, keep: Array | None, dtypes: Sequence[Any]
) -> tuple["ClipInfo", list[Array]]:
    """The same, from the gradients' factors."""
    norms = list(map(grads.norms, groups.numbers))
    scales = list(map(materialize, rule.scales(list(map(clipping_bound, norms)), keep)))
    info = ClipInfo(widen(grads.losses), groups.by_name([x.value for x in norms]), grads.aux)
    return info, grads.sums(scales, dtypes)


class ClipInfo(NamedTuple):
    """What `clipped_grad` saw of each example. Masked examples have zeros.

    Attributes:
        losses: (B,), in at least float32.
        norms: (B,), before clipping, in at least float32. Not finite if the gradient is not.
            With `groups`, a dict of such arrays by name.
        aux: What `loss` returned beside its value, stacked, or None.

    Examples:
        >>> print(fnops.clipped_grad(jnp.dot, 1.0)(jnp.ones(2), jnp.array([[0.0, 8.0]]))[1].norms)
        [8.]
    """

    losses: Array
    norms: Any
    aux: PyTree


def per_example_grad_norm(
    loss: Callable[..., Any],
    *,
    chunk_size: int | None = None,
    groups: Mapping[str, Mask] | None = None,
    memory_limit: float | None = None,
) -> Callable[..., Any]:
    """A jitted function `(params, *batch, shared=None)` that gives each example's gradient norm.

    The norms are Euclidean, over all leaves, of shape `(B,)` and in at least float32. With `groups`
    they are a dict by name. The method and the arguments are those of `clipped_grad`.

    Examples:
        >>> norms = fnops.per_example_grad_norm(jnp.dot)
        >>> print(norms(jnp.zeros(2), jnp.array([[3.0, 4.0], [0.0, 0.0]])))
        [5. 0.]
    """
    with error_context("per_example_grad_norm"):
        loss, groups = function("loss", loss), checked_groups(groups)
        chunking = Chunking.checked(chunk_size, memory_limit)
    run = cached_jit(_per_example_grad_norm, loss, chunking=chunking)

    @allows_scalar_transfers
    @error_context("per_example_grad_norm")
    def norms(params: PyTree, *batch: PyTree, shared: PyTree = None) -> Any:
        arguments = prepare_arguments(params, batch, shared)
        return run(arguments, assign_groups(groups, params, arguments.params))

    return norms


def clipped_grad(
    loss: Callable[..., Any],
    max_norm: ArrayLike | Mapping[str, ArrayLike],
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
    axis_name: AxisName = None,
    groups: Mapping[str, Mask] | None = None,
    kind: str = "clip",
    dtype: DTypeLike | None = None,
    memory_limit: float | None = None,
) -> Callable[..., tuple[PyTree, ClipInfo]]:
    """A jitted function that sums the examples' gradients, each clipped to the norm `max_norm`.

    It gives `sum(g * min(1, max_norm / |g|) for g in per-example gradients)`, at about the cost
    of one ordinary gradient. The method is ghost clipping: where a weight's gradient is a product
    of two small factors, it is never multiplied out per example. `per_example_plan` shows where
    that applies. An example whose gradient is not finite adds nothing. At any matmul precision, no
    example adds more than 1.01 times `max_norm`. This alone is no privacy guarantee.

    Args:
        loss: `loss(params, *example)`, as in `per_example_grad`, like `has_aux`.
        max_norm: A scalar of at least 0, which may be traced. With `groups`, it may be a dict.
        chunk_size: How many examples to take at a time. None aims at the time and the memory of
            one ordinary gradient, within `memory_limit`.
        axis_name: `shard_map` or `vmap` axes to sum over as well.
        groups: `{name: mask}`, with masks such as `fnops.tree.include(...)` that hold each weight
            once. Each group is clipped alone, to `max_norm` or `max_norm[name]`.
        kind: `"clip"`, or `"automatic"` for `g * max_norm / (|g| + 0.01)` (Bu et al.,
            arXiv:2206.07136).
        dtype: That of the sum. None is each leaf's own. Pass float32 before adding noise to the sum
            of a half-precision model, since the bound does not cover this last rounding.
        memory_limit: The bytes of temporary memory on each device that the default chunks aim to
            stay under, activations included. It is an error if one example needs more. None is a
            quarter of the device's memory if it reports that, and otherwise 2 GB, and only warns.

    Returns:
        A function `(params, *batch, where=None, shared=None) -> (sum, ClipInfo)`. `where` is a
        boolean `(B,)` that masks examples. `shared` is as in `per_example_grad`. The sum is like
        `params`, and is accumulated in at least float32.

    Examples:
        >>> batch = jnp.array([[0.0, 8.0], [0.5, 0.0], [jnp.nan, 1.0]])
        >>> total, info = fnops.clipped_grad(jnp.dot, 1.0)(jnp.zeros(2), batch)
        >>> print(total, info.norms)
        [0.5 1. ] [8.  0.5 nan]
    """
    with error_context("clipped_grad"):
        loss, groups = function("loss", loss), checked_groups(groups)
        kind = option("kind", kind, KINDS)
        options = _Options(
            has_aux=has_aux,
            chunking=Chunking.checked(chunk_size, memory_limit),
            axis_name=tuple(axis_name) if isinstance(axis_name, list) else axis_name,
            dtype=_checked_dtype(dtype),
        )
    run = cached_jit(_clipped_grad, loss, options=options)

    @allows_scalar_transfers
    @error_context("clipped_grad")
    def clipped(
        params: PyTree, *batch: PyTree, where: ArrayLike | None = None, shared: PyTree = None
    ) -> tuple:
        where = None if where is None else as_array("where", where)
        arguments = prepare_arguments(params, batch, shared)
        assigned = assign_groups(groups, params, arguments.params)
        return run(arguments, assigned, ClipRule(limits_by_group(max_norm, groups), kind), where)

    return clipped


class _Options(NamedTuple):
    has_aux: bool
    chunking: Chunking
    axis_name: AxisName
    dtype: np.dtype | None


def _checked_dtype(dtype: Any) -> np.dtype | None:
    if dtype is None:
        return None
    with contextlib.suppress(TypeError):
        if jnp.issubdtype(jnp.dtype(dtype), jnp.floating):
            return jax.dtypes.canonicalize_dtype(dtype)
    raise ArgumentTypeError(f"`dtype` is {dtype!r}; pass a float dtype such as float32, or None")


def _sum_dtype(weight: Array, dtype: np.dtype | None) -> np.dtype:
    """A complex weight's sum stays complex."""
    if dtype is None:
        return weight.dtype
    return common_dtype(dtype, jnp.complex64) if jnp.iscomplexobj(weight) else dtype


def _per_example_grad_norm(
    loss: Callable, arguments: Arguments, groups: Groups, *, chunking: Chunking
) -> Any:
    value_and_grad, batch = example_grad(loss, arguments, has_aux=False), arguments.batch

    def run(plans: list[Plan], ghost: GhostClipping | None, is_local: bool) -> list[Array]:
        def step(examples: tuple) -> tuple[list[Array], None]:
            if ghost is not None:
                grads = ChunkGrads(schedule.plan, ghost, examples, groups.of_weight, sums=False)
                return [grads.norms(group).value for group in groups.numbers], None
            (losses, _), grads = jax.vmap(value_and_grad)(examples)
            return [example_norms(members, losses) for members in groups.split(grads)], None

        schedule = chunking.schedule(plans, batch, sums=False)
        if is_local:
            chunking.check_fits("per_example_grad_norm", schedule)
        return map_chunks(step, batch, schedule.chunk_size)[0]

    return groups.by_name(with_plan(run, trace_example(value_and_grad, batch)))


def _clipped_grad(
    loss: Callable,
    arguments: Arguments,
    groups: Groups,
    rule: ClipRule,
    where: Array | None,
    *,
    options: _Options,
) -> tuple[PyTree, ClipInfo]:
    params, batch, _ = arguments
    count = batch_size("batch", batch)
    if where is not None:
        where = broadcastable("where", boolean("where", where), (count,))
        where = jnp.broadcast_to(where, (count,))
        batch = jax.tree.map(functools.partial(fill_masked_rows, where), batch)
    value_and_grad = example_grad(loss, arguments._replace(batch=batch), has_aux=options.has_aux)
    dtypes = [_sum_dtype(weight, options.dtype) for weight in params.weights]

    def run(
        plans: list[Plan], ghost: GhostClipping | None, is_local: bool
    ) -> tuple[ClipInfo, list[Array]]:
        schedule = options.chunking.schedule(plans, batch, sums=True)
        if is_local:
            options.chunking.check_fits("clipped_grad", schedule)
        # A sum to which nothing is added is rounded at once, so that no wide copy of it is held.
        is_last = schedule.chunk_size is None and options.axis_name is None
        step_dtypes = dtypes if is_last else [wide_dtype(w.dtype) for w in params.weights]

        def step(chunk: tuple) -> tuple[ClipInfo, list[Array]]:
            examples, keep = chunk
            if ghost is None:
                info, sums = _clip_and_sum(value_and_grad, examples, groups, rule, keep)
            else:
                grads = ChunkGrads(schedule.plan, ghost, examples, groups.of_weight, sums=True)
                info, sums = _ghost_clip_and_sum(grads, groups, rule, keep, step_dtypes)
            return jax.tree.map(functools.partial(masked_rows, keep), info), sums

        info, sums = map_chunks(step, (batch, where), schedule.chunk_size)
        totals = zip(sum_shards(sums, options.axis_name), dtypes, params.weights, strict=True)
        return info, [reshard_like(total.astype(dtype), w) for total, dtype, w in totals]

    info, sums = with_plan(run, trace_example(value_and_grad, batch))
    return params.unflatten(sums), info
