"""Losses on how far two regions overlap.

`1 - intersection / union` cancels when the regions nearly agree. So each loss adds up the part that
only one region covers, and takes `fraction(that, rest) = that / (that + rest)`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import Axes, decaying_scalar, many_axes, option
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import replicate_axes
from fnops._special.arithmetic import fraction, safe_reciprocal
from fnops._special.magnitudes import pow2_scale
from fnops.losses._operands import check_operands, last_axis, mask_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction

_ROUNDED_ONE = 1.01  # A mask that was resized in half precision may pass 1 by this little.


def _tversky(
    p: Array,
    t: Array,
    alpha: Array | float,
    beta: Array | float,
    smooth: Array,
    axes: tuple[int, ...],
) -> Array:
    """`1 - (tp + smooth) / (tp + alpha * fp + beta * fn + smooth)`."""
    disagreement = jnp.sum(alpha * p * (1 - t) + beta * t * (1 - p), axes)
    return fraction(disagreement, jnp.sum(p * t, axes) + smooth)


def _box_iou(along_x: "_Spans", along_y: "_Spans", kind: str) -> Array:
    """`1 - intersection / union` for boxes `a` and `b`, plus the penalty that `kind` names."""
    # Each axis is scaled so that its hull is near 1. Areas then cannot overflow or underflow.
    x, y = (spans.scaled(pow2_scale(spans.hull)) for spans in (along_x, along_y))
    intersection = x.both * y.both
    only_one = x.only_a * (y.both + y.only_a) + x.only_b * (y.both + y.only_b)
    only_one += x.both * (y.only_a + y.only_b)
    losses = jnp.where(intersection + only_one == 0, 1, fraction(only_one, intersection))
    if kind == "giou":  # It adds the share of the hull that neither box covers.
        uncovered = x.only_a * y.only_b + x.only_b * y.only_a + x.gap * y.hull
        uncovered += y.gap * (x.both + x.only_a + x.only_b)
        losses += fraction(uncovered, intersection + only_one)
    elif kind == "diou":  # It adds a squared distance, which needs one scale for both axes.
        scale = pow2_scale(jnp.maximum(along_x.hull, along_y.hull))
        x, y = along_x.scaled(scale), along_y.scaled(scale)
        losses += (x.offset**2 + y.offset**2) * safe_reciprocal(x.hull**2 + y.hull**2)
    return losses


@op(static=("axis", *REDUCTION_OPTIONS))
def dice_loss(
    probabilities: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes,
    smooth: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`1 - (2 * sum(p * t) + smooth) / (sum(p) + sum(t) + smooth)`, with the sums over `axis`.

    The result has the other axes. `optax.losses.dice_loss` applies a softmax or sigmoid by default,
    and its `smooth` counts twice. Keras's `dice` is `smooth=0`, except that two empty masks cost 0
    here and 1 there. An entry outside 0 to 1, as in a mask of 0 and 255, gives NaN.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        probabilities: `p`, from 0 to 1.
        targets: `t`, of that shape or a scalar.
        axis: The axes of one mask, such as `(1, 2)` for a loss per image and class of NHWC.
        smooth: At least 0.

    Examples:
        >>> print(fnops.dice_loss([[1, 1, 1], [0, 0, 0]], [[1, 0, 0], [0, 0, 0]], axis=1))
        [0.4 0. ]
    """
    arrays = check_operands(probabilities=probabilities, targets=targets)
    axes = many_axes("axis", axis, arrays[0].shape)
    (p, t), where = mask_operands(arrays, where, axes)
    smooth = decaying_scalar("smooth", smooth, p.dtype)
    valid = _are_masks(p, t) & (smooth >= 0)
    rule = "`probabilities` and `targets` must be from 0 to 1, and `smooth` at least 0"
    p = nan_unless(valid, p, f"dice_loss: {rule}")
    losses = _tversky(p, t, 0.5, 0.5, smooth / 2, axes)
    return apply_reduction(losses, weights, where, reduction, axis_name)


@op(static=("axis", *REDUCTION_OPTIONS))
def tversky_loss(
    probabilities: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes,
    alpha: ArrayLike = 0.5,
    beta: ArrayLike = 0.5,
    smooth: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`1 - (tp + smooth) / (tp + alpha * fp + beta * fn + smooth)` (arXiv:1706.05721).

    The true positives `tp`, false positives `fp` and false negatives `fn` are the sums over `axis`
    of `p * t`, `p * (1 - t)` and `(1 - p) * t`. With `alpha = beta = 0.5` this is `dice_loss` with
    twice the `smooth`, and with `alpha = beta = 1` it is the Jaccard loss. A loss of `0 / 0` is 0,
    as for two empty masks without smoothing. The other arguments are as in `dice_loss`.

    Args:
        alpha: The weight of false positives, at least 0.
        beta: The weight of false negatives, at least 0.

    Examples:
        >>> print(fnops.tversky_loss([1, 1, 1], [1, 0, 0], axis=0, alpha=0.25, beta=0.75))
        0.2
    """
    arrays = check_operands(probabilities=probabilities, targets=targets)
    axes = many_axes("axis", axis, arrays[0].shape)
    (p, t), where = mask_operands(arrays, where, axes)
    alpha, beta = decaying_scalar("alpha", alpha, p.dtype), decaying_scalar("beta", beta, p.dtype)
    smooth = decaying_scalar("smooth", smooth, p.dtype)
    message = "tversky_loss: `probabilities` and `targets` must be from 0 to 1"
    losses = _tversky(nan_unless(_are_masks(p, t), p, message), t, alpha, beta, smooth, axes)
    message = "tversky_loss: `alpha`, `beta` and `smooth` must be at least 0"
    losses = nan_unless((alpha >= 0) & (beta >= 0) & (smooth >= 0), losses, message)
    return apply_reduction(losses, weights, where, reduction, axis_name)


@op(static=("kind", *REDUCTION_OPTIONS))
def box_iou_loss(
    boxes: ArrayLike,
    targets: ArrayLike,
    *,
    kind: str = "giou",
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`1 - intersection / union` and a penalty, from corners `(..., 4)` to `(...)`.

    Corners are `(x1, y1, x2, y2)`; a box with `x2 < x1` or `y2 < y1` gives NaN. No epsilon is
    added, so unlike torchvision's losses this is the same in any unit. Two boxes without area
    have an intersection over union of 0.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        kind: `"iou"` has no penalty. With the hull as the smallest box around both, `"giou"`
            (arXiv:1902.09630) adds the share of the hull that neither covers, and `"diou"`
            (arXiv:1911.08287) the squared distance of the centres over the hull's squared diagonal.

    Examples:
        >>> print(fnops.box_iou_loss([0, 0, 1, 1], [3, 0, 4, 1]))
        1.5
    """
    kind = option("kind", kind, ("iou", "giou", "diou"))
    arrays = [replicate_axes(x, x.ndim - 1) for x in check_operands(boxes=boxes, targets=targets)]
    axes = last_axis("boxes", arrays[0], "(x1, y1, x2, y2)", size=4)
    (a, b), where = mask_operands(arrays, where, axes)
    ordered = jnp.all((a[..., 2:] >= a[..., :2]) & (b[..., 2:] >= b[..., :2]), -1, keepdims=True)
    a = nan_unless(ordered, a, "box_iou_loss: corners must have x1 <= x2 and y1 <= y2")
    losses = _box_iou(_spans(a, b, 0), _spans(a, b, 1), kind)
    return apply_reduction(losses, weights, where, reduction, axis_name)


def _are_masks(p: Array, t: Array) -> Array:
    return (jnp.minimum(p, t) >= 0) & (jnp.maximum(p, t) <= _ROUNDED_ONE)


class _Spans(NamedTuple):
    """The lengths into which two intervals `a` and `b` cut the smallest interval around both."""

    both: Array
    only_a: Array
    only_b: Array
    gap: Array  # What lies between them, if they do not meet.
    offset: Array  # From the centre of `b` to that of `a`. It is no part of the hull.

    @property
    def hull(self) -> Array:
        return self.both + self.only_a + self.only_b + self.gap

    def scaled(self, factor: Array) -> "_Spans":
        return _Spans(*(span * factor for span in self))


def _spans(a: Array, b: Array, coordinate: int) -> _Spans:
    """The spans of two boxes along x, which is coordinate 0, or along y."""
    a_low, a_high = a[..., coordinate], a[..., coordinate + 2]
    b_low, b_high = b[..., coordinate], b[..., coordinate + 2]
    overlap = jnp.minimum(a_high, b_high) - jnp.maximum(a_low, b_low)
    apart, left, right = overlap < 0, a_low - b_low, a_high - b_high
    return _Spans(
        both=masked(~apart, overlap),
        only_a=jnp.where(apart, a_high - a_low, jnp.maximum(-left, 0) + jnp.maximum(right, 0)),
        only_b=jnp.where(apart, b_high - b_low, jnp.maximum(left, 0) + jnp.maximum(-right, 0)),
        gap=masked(apart, -overlap),
        offset=left / 2 + right / 2,
    )
