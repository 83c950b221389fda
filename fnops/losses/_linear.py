"""A linear layer and its softmax cross-entropy, without the logits."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import checked_chunk_size, option
from fnops._core.dtypes import common_dtype, floating, real, wide_dtype
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName, shard_count
from fnops._sharding.explicit import explicit_axes, replicate_axes, reshard_like, reshard_rows_like
from fnops._sharding.varying import unify_varying
from fnops._special.exponentials import subtract_max
from fnops._tuning.choice import tuned
from fnops.losses._class_blocks import CPU, GPU, sums_by_run
from fnops.losses._classes import Classes, class_ids, id_rule
from fnops.losses._gpu import token_blocks
from fnops.losses._head import Head, RowSums, sums_of
from fnops.losses._log_softmax import Terms, regularized, surprise
from fnops.losses._reduce import REDUCTION_OPTIONS, REDUCTIONS, finish, finish_total, loss_mask


@op(
    static=("chunk_size", "class_axis_name", *REDUCTION_OPTIONS),
    integers=("labels", "ignore_index"),
)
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

    They are computed for a block of classes at a time, and again for the gradient. On a GPU or a
    TPU, a reduction over many tokens takes blocks of tokens, and computes each only once.
    Half-precision products accumulate in float32, and their logits are not rounded back. PyTorch's
    `Linear` and tied embeddings keep their weights as `(classes, width)`: pass the transpose.

    Args:
        hidden: Of shape `(..., width)`.
        kernel: Of shape `(width, classes)`.
        labels: Integer class ids of shape `(...)`, or a scalar.
        bias: Of shape `(classes,)`. A class whose bias is `-inf` is ruled out.
        label_smoothing: As in `softmax_cross_entropy`, like all arguments not listed here.
        chunk_size: Classes per block, on any device. It changes only memory, speed and rounding.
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
    ids = masked(keep, reshard_like(ids[..., None], head.hidden))

    classes = Classes((*rows, count), len(rows), class_axis_name)
    classes.check_count("kernel")
    row_losses = functools.partial(_row_losses, count, class_axis_name)
    strengths = label_smoothing, z_loss

    def from_sums(sums: Callable[[Head, Array], RowSums]) -> Array:
        found = sums(*unify_varying((head, ids - classes.ids()[..., :1])))
        return finish(row_losses(found, ids, *strengths), weights, where, reduction, axis_name)

    def on_whole_logits() -> Array:
        return from_sums(lambda head, ids: sums_of(head.logits(), ids))

    @functools.cache
    def in_class_blocks(size: int) -> Callable[[], Array]:
        return lambda: from_sums(functools.partial(sums_by_run, size=size))

    def in_token_blocks() -> Array:
        def total(shares: Array, shrink: ArrayLike) -> Array:
            factors = shares * shrink
            return token_blocks.weighted_total(row_losses, head, ids, strengths, where, factors)

        like = jnp.zeros_like(ids[..., 0], wide_dtype(head.hidden.dtype))
        return finish_total(total, like, weights, where, reduction, axis_name)

    size = checked_chunk_size(chunk_size)
    cpu, gpu = (in_class_blocks(min(size or own.block_size(head), count)) for own in (CPU, GPU))
    is_reduced = option("reduction", reduction, REDUCTIONS) != "none"
    if is_reduced and size is None and class_axis_name is None and token_blocks.suit(head):
        gpu = in_token_blocks
    return tuned(on_whole_logits, cpu=cpu, gpu=gpu, saves_inputs=True)()


def _row_losses(
    count: int,
    class_axis_name: AxisName,
    sums: RowSums,
    ids: Array,
    label_smoothing: ArrayLike,
    z_loss: ArrayLike,
) -> Array:
    """The losses, from the sums over each run of classes. The runs lie along the last axis."""
    classes = Classes((*ids.shape[:-1], count), ids.ndim - 1, class_axis_name)
    top = classes.max(sums.top)
    drop = subtract_max(sums.top, top)
    chosen = subtract_max(classes.sum(sums.chosen), top)
    losses, log_total = surprise(chosen, classes.sum(sums.others * jnp.exp(drop)))
    runs = drop.shape[-1] * shard_count(class_axis_name)
    on_uniform = log_total - classes.sum(sums.mean + drop) / runs

    terms = Terms(losses, on_uniform, top, log_total)
    losses = regularized("linear_cross_entropy", terms, label_smoothing, z_loss)
    valid, rule = id_rule(ids, classes.count)
    return nan_unless(valid, losses, f"linear_cross_entropy: `labels` must be {rule}").squeeze(-1)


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
    dtype = common_dtype(hidden, kernel)
    hidden, kernel = replicate_axes(hidden, hidden.ndim - 1), replicate_axes(kernel, 0)
    if explicit_axes(hidden) & explicit_axes(kernel):  # One mesh axis cannot split both.
        kernel = replicate_axes(kernel, 1)
    if bias is not None:
        bias = (
            reshard_rows_like(bias, kernel.T) if explicit_axes(kernel) else replicate_axes(bias, 0)
        )
    return Head(hidden.astype(dtype), kernel.astype(dtype), bias)
