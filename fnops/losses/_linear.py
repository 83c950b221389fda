"""A linear layer and its softmax cross-entropy, without the logits."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import checked_chunk_size
from fnops._core.collectives import AxisName, shard_count, vary_alike
from fnops._core.dtypes import floating, real
from fnops._core.errors import ArgumentError
from fnops._core.jit import op
from fnops._core.shapes import (
    cut_by_shard,
    explicit_axes,
    is_larger,
    likely_shards,
    rows_like,
    sharded_like,
    whole_along,
)
from fnops._core.values import masked, nan_unless
from fnops.losses._classes import Classes, class_ids, id_rule
from fnops.losses._log_softmax import Terms, regularized, surprise
from fnops.losses._logit_blocks import Head, RowSums, row_sums
from fnops.losses._reduce import REDUCTION_OPTIONS, finish, loss_mask
from fnops.numerics._exponentials import subtract_top

_BLOCK = 5 * 2**20  # Logits in a default block, as far as the limits on its classes allow.
_NARROWEST, _WIDEST, _ALIGNMENT = 256, 8192, 128  # Narrow or unaligned products are slow.


@op(static=("chunk_size", "class_axis_name", *REDUCTION_OPTIONS))
def linear_cross_entropy(
    hidden: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    label_smoothing: ArrayLike = 0.0,
    ignore_index: int | None = None,
    z_loss: ArrayLike = 0.0,
    chunk_size: int | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
    class_axis_name: AxisName = None,
) -> Array:
    """`softmax_cross_entropy(hidden @ kernel + bias, labels)`, without ever holding all the logits.

    They are computed for a block of classes at a time, and again for the gradient. Half-precision
    products accumulate in float32, and their logits are not rounded back. PyTorch's `Linear` and
    tied embeddings keep their weights as `(classes, width)`: pass the transpose.

    Args:
        hidden: Of shape `(..., width)`.
        kernel: Of shape `(width, classes)`.
        labels: Integer class ids of shape `(...)`, or a scalar.
        bias: Of shape `(classes,)`. A class whose bias is `-inf` is ruled out.
        label_smoothing: As in `softmax_cross_entropy`, like all arguments not listed here.
        chunk_size: Classes per block. It changes only memory, speed and rounding.
        class_axis_name: `shard_map` or `vmap` axes over which `kernel` and `bias` are split.

    Returns:
        Losses of shape `(...)`, or their reduction, in at least float32.

    Examples:
        >>> hidden, kernel = jnp.ones((2, 3, 8)), jnp.zeros((8, 50_000))
        >>> print(f"{fnops.linear_cross_entropy(hidden, kernel, 7, reduction='mean'):.3f}")
        10.820
    """
    head, labels = _checked_head(hidden, kernel, bias), real("labels", labels)
    rows, count = head.hidden.shape[:-1], head.kernel.shape[1]
    if labels.shape not in ((), rows):
        raise ArgumentError(
            f"`labels` has shape {labels.shape}; for `hidden` {head.hidden.shape}, "
            f"pass class ids of shape {rows}"
        )
    ids, where = class_ids(labels, rows, ignore_index, loss_mask(where, rows))
    keep = None if where is None else where[..., None]
    head = head._replace(hidden=masked(keep, head.hidden))
    ids = masked(keep, sharded_like(ids[..., None], head.hidden))

    classes = Classes((*rows, count), len(rows), class_axis_name)
    valid, rule = id_rule(ids, classes.count)
    size = _block_size(checked_chunk_size(chunk_size), rows, count)
    sums = _sums_by_run(*vary_alike((head, ids - classes.ids()[..., :1])), size)
    top = classes.max(sums.top)
    drop = subtract_top(sums.top, top)
    chosen = subtract_top(classes.sum(sums.chosen), top)
    losses, log_total = surprise(chosen, classes.sum(sums.others * jnp.exp(drop)))
    on_uniform = log_total - classes.sum(sums.mean + drop) / (
        drop.shape[-1] * shard_count(class_axis_name)
    )

    terms = Terms(losses, on_uniform, top, log_total)
    losses = regularized("linear_cross_entropy", terms, label_smoothing, z_loss)
    losses = nan_unless(valid, losses, f"linear_cross_entropy: `labels` must be {rule}")
    return finish(losses.squeeze(-1), weights, where, reduction, axis_name)


def _checked_head(hidden: ArrayLike, kernel: ArrayLike, bias: ArrayLike | None) -> Head:
    hidden, kernel = floating("hidden", hidden), floating("kernel", kernel)
    if kernel.ndim != 2 or hidden.shape[-1:] != kernel.shape[:1] or not kernel.shape[1]:
        raise ArgumentError(
            f"`hidden` has shape {hidden.shape} and `kernel` {kernel.shape}; pass (..., width) and "
            "(width, classes) with at least one class. An embedding table needs `.T`"
        )
    if bias is not None:
        bias = floating("bias", bias)
        if bias.shape != kernel.shape[1:]:
            raise ArgumentError(
                f"`bias` has shape {bias.shape}; pass one per class, {kernel.shape[1:]}"
            )
    dtype = jnp.result_type(hidden, kernel)
    hidden, kernel = whole_along(hidden, hidden.ndim - 1), whole_along(kernel, 0)
    if explicit_axes(hidden) & explicit_axes(kernel):  # One mesh axis cannot split both.
        kernel = whole_along(kernel, 1)
    if bias is not None:
        bias = rows_like(bias, kernel.T) if explicit_axes(kernel) else whole_along(bias, 0)
    return Head(hidden.astype(dtype), kernel.astype(dtype), bias)


def _sums_by_run(head: Head, ids: Array, size: int) -> RowSums:
    """`row_sums` of each run of classes that a device may hold, along the last axis."""
    count = head.kernel.shape[1]
    runs = likely_shards(head.kernel, 1, size)
    if runs == 1 and not explicit_axes(head.kernel):
        return row_sums(head, ids, size)

    def one(run: tuple, first: Array) -> RowSums:
        return row_sums(Head(*run), ids - first, max(size // runs, 1))

    kernel, bias = jax.tree.map(lambda w: cut_by_shard(w, w.ndim - 1, runs), head[1:])
    firsts = rows_like(jnp.arange(0, count, count // runs, dtype=jnp.int32), head.kernel.T)
    hidden, axis = head.hidden, None
    if explicit_axes(kernel):
        # With a copy for each run, its gradient is all-reduced once rather than for every block.
        sharding = jax.typeof(kernel).sharding
        sharding = sharding.update(spec=jax.P(sharding.spec[1], *jax.typeof(hidden).sharding.spec))
        hidden, axis = jnp.broadcast_to(hidden, (runs, *hidden.shape), out_sharding=sharding), 0
    sums = jax.vmap(one, ((axis, 1, 0), 0), -1)((hidden, kernel, bias), firsts)
    return jax.tree.map(lambda x: x[..., 0, :], sums)


def _block_size(chunk_size: int | None, rows: tuple[int, ...], count: int) -> int:
    if chunk_size is not None:
        return min(chunk_size, count)
    tokens = math.prod(rows)
    most = min(_BLOCK // tokens if is_larger(tokens, 0) else 0, count // 16, _WIDEST)
    multiples = max(most, _NARROWEST) // _ALIGNMENT
    sizes = [_ALIGNMENT * k for k in range(multiples, multiples * 3 // 4, -1)]
    return min(count, min(sizes, key=lambda size: -count % size))  # The least overlap at the end.
