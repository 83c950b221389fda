"""Losses on how far two regions overlap. Each is written so that nothing cancels."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import Axes, decaying_scalar, many_axes, option
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import replicate_axes
from fnops._special.magnitudes import pow2_scale
from fnops._special.quotients import fraction, safe_reciprocal
from fnops.losses._operands import kept, last_axis, matched
from fnops.losses._reduce import REDUCTION_OPTIONS, finish

_ROUNDED_ONE = 1.01  # A mask that was resized in half precision may pass 1 by this little.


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
    arrays = matched(probabilities=probabilities, targets=targets)
    axes = many_axes("axis", axis, arrays[0].shape)
    (p, t), where = kept(arrays, where, axes)
    smooth = decaying_scalar("smooth", smooth, p.dtype)
    message = (
        "dice_loss: `probabilities` and `targets` must be from 0 to 1, and `smooth` at least 0"
    )
    p = nan_unless(
        (jnp.minimum(p, t) >= 0) & (jnp.maximum(p, t) <= _ROUNDED_ONE) & (smooth >= 0), p, message
    )
    losses = fraction(jnp.sum(p * (1 - t) + t * (1 - p), axes), 2 * jnp.sum(p * t, axes) + smooth)
    return finish(losses, weights, where, reduction, axis_name)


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
    arrays = [replicate_axes(x, x.ndim - 1) for x in matched(boxes=boxes, targets=targets)]
    (a, b), where = kept(arrays, where, last_axis("boxes", arrays[0], "(x1, y1, x2, y2)", 4))
    ordered = jnp.all((a[..., 2:] >= a[..., :2]) & (b[..., 2:] >= b[..., :2]), -1, keepdims=True)
    a = nan_unless(ordered, a, "box_iou_loss: corners must have x1 <= x2 and y1 <= y2")
    x, y = (_Spans.of(a[..., i], a[..., i + 2], b[..., i], b[..., i + 2]) for i in (0, 1))
    u, v = (spans.scaled(pow2_scale(spans.hull)) for spans in (x, y))

    both = u.both * v.both
    one = (
        u.first * (v.both + v.first)
        + u.second * (v.both + v.second)
        + u.both * (v.first + v.second)
    )
    losses = jnp.where(both + one == 0, 1, fraction(one, both))
    if kind == "giou":
        neither = (
            u.first * v.second
            + u.second * v.first
            + u.gap * v.hull
            + v.gap * (u.both + u.first + u.second)
        )
        losses += fraction(neither, both + one)
    elif kind == "diou":
        u, v = (spans.scaled(pow2_scale(jnp.maximum(x.hull, y.hull))) for spans in (x, y))
        losses += (u.offset**2 + v.offset**2) * safe_reciprocal(u.hull**2 + v.hull**2)
    return finish(losses, weights, where, reduction, axis_name)


class _Spans(NamedTuple):
    """The lengths into which two intervals cut their hull, and the offset of their centres."""

    both: Array
    first: Array  # Covered by the first alone.
    second: Array
    gap: Array
    offset: Array

    @classmethod
    def of(cls, low: Array, high: Array, other_low: Array, other_high: Array) -> "_Spans":
        overlap = jnp.minimum(high, other_high) - jnp.maximum(low, other_low)
        apart, left, right = overlap < 0, low - other_low, high - other_high
        return cls(
            masked(~apart, overlap),
            jnp.where(apart, high - low, jnp.maximum(-left, 0) + jnp.maximum(right, 0)),
            jnp.where(apart, other_high - other_low, jnp.maximum(left, 0) + jnp.maximum(-right, 0)),
            masked(apart, -overlap),
            left / 2 + right / 2,
        )

    @property
    def hull(self) -> Array:
        return self.both + self.first + self.second + self.gap

    def scaled(self, factor: Array) -> "_Spans":
        return _Spans(*(span * factor for span in self))
