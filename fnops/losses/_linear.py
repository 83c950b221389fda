"""A linear layer and its softmax cross-entropy. `_blocked/` computes it without the logits."""

import functools

import jax
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import real, wide_dtype
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._sharding.collectives import AxisName
from fnops.losses._blocked.engine import HeadFormula
from fnops.losses._head import checked_head
from fnops.losses._labels import ids_or_probabilities
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction, loss_mask
from fnops.losses._softmax import CrossEntropy, cross_entropy, cross_entropy_operands
from fnops.losses._statistics.statistic import Summarize

_NAME = "linear_cross_entropy"


def _losses(summarize: Summarize, operands: CrossEntropy) -> Array:
    return cross_entropy(_NAME, summarize, operands)[0]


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
    soft_cap: ArrayLike | None = None,
    class_weights: ArrayLike | None = None,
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
        labels: Integer class ids of shape `(...)` or a scalar; or probabilities of shape
            `(..., classes)`.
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
    head, labels = checked_head(hidden, kernel, bias), real("labels", labels)
    classes = head.classes(class_axis_name)
    if labels.shape not in ((), classes.rows, classes.shape):
        raise ArgumentError(
            f"`labels` has shape {labels.shape}; for `hidden` {head.hidden.shape}, pass class ids "
            f"of shape {classes.rows} or probabilities of shape {classes.shape}"
        )
    where = loss_mask(where, classes.rows)
    labels, where = ids_or_probabilities(labels, classes, ignore_index, where)
    operands = cross_entropy_operands(
        _NAME,
        classes,
        labels,
        where,
        dtype=wide_dtype(head.hidden.dtype),
        shard=head.shard_like_logits,
        class_weights=class_weights,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        soft_cap=soft_cap,
    )
    call = functools.partial(
        HeadFormula,
        operands=operands,
        heads=(head.masked(where),),
        classes=classes,
        chunk_size=chunk_size,
    )
    if labels.shape == classes.shape:
        # The weighted mean's divisor is one of the sums here, so the reduction comes afterwards.
        results = call(formula=functools.partial(cross_entropy, _NAME)).evaluate()
        losses, label_weights = jax.tree.map(lambda x: x[..., 0], results)
        return apply_reduction(
            losses, weights, where, reduction, axis_name, label_weights=label_weights
        )
    label_weights = None if operands.label_weights is None else operands.label_weights[..., 0]
    return call(formula=_losses).reduced(weights, where, reduction, axis_name, label_weights)
