"""Softmax cross-entropy."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import one_axis
from fnops._core.dtypes import floating, real, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import reshard_like
from fnops._special.exponentials import subtract_max
from fnops._special.products import multiply_no_nan
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._classes import Classes, class_ids, id_rule
from fnops.losses._log_softmax import Terms, lowest, regularized, surprise
from fnops.losses._reduce import REDUCTION_OPTIONS, finish, loss_mask


@op(static=("axis", "class_axis_name", *REDUCTION_OPTIONS), integers=("labels", "ignore_index"))
def softmax_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    axis: int = -1,
    label_smoothing: ArrayLike = 0.0,
    class_weights: ArrayLike | None = None,
    ignore_index: int | None = None,
    z_loss: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
    class_axis_name: AxisName = None,
) -> Array:
    """`-sum(class_weights * q * log_softmax(logits)) + z_loss * logsumexp(logits)**2`.

    Here `q = (1 - label_smoothing) * labels + label_smoothing / classes`, with ids taken as
    one-hot. A confident loss and its gradient keep their digits rather than round to 0, and a class
    with `q = 0` may have the logit `-inf`. An id out of range, where optax would score the last
    class for -1, gives NaN in value and gradient. So does a negative probability.

    PyTorch's `cross_entropy` on ids is `axis=1, ignore_index=-100, reduction="weighted_mean"`.

    Args:
        logits: Unnormalized log-probabilities.
        labels: Integer class ids, shaped as `logits` without `axis` or a scalar; or
            probabilities, shaped as `logits`.
        axis: The axis of the classes.
        label_smoothing: From 0 to 1.
        class_weights: Of shape `(classes,)`. A negative or NaN one makes every loss NaN.
        ignore_index: A class id whose rows are masked.
        z_loss: The strength of a penalty that keeps `logsumexp(logits)` near 0.
        weights: As in `reduce_loss`, like `where`, `reduction` and `axis_name`. The weighted mean
            also multiplies each weight in its divisor by the label's expected class weight.
        class_axis_name: `shard_map` or `vmap` axes over which the classes are split. Ids stay
            global, and `class_weights` may be whole or split likewise.

    Returns:
        Losses shaped as `logits` without `axis`, or their reduction, in at least float32.

    Examples:
        >>> print(f"{fnops.softmax_cross_entropy([21.0, 0.0], 0):.4e}")
        7.5826e-10
        >>> print(fnops.softmax_cross_entropy(jnp.zeros((2, 4)), [3, -100], ignore_index=-100))
        [1.3862944 0. ]
    """
    logits = widen(floating("logits", logits))
    classes = Classes(logits.shape, one_axis("axis", axis, logits.shape), class_axis_name)
    if not classes.count:
        raise ArgumentError(f"`logits` {logits.shape} has no classes along `axis` {axis}")
    classes.check_count("logits")
    rows = logits.shape[: classes.axis] + logits.shape[classes.axis + 1 :]
    if class_weights is not None:
        class_weights = classes.weights(class_weights, logits.dtype)
    labels, where = _checked_labels(labels, logits, rows, ignore_index, loss_mask(where, rows))
    keep = None if where is None else jnp.expand_dims(where, classes.axis)

    logits = masked(keep, logits)
    if labels.shape == logits.shape:
        top, likeliest = classes.max_and_argmax(logits)
        shifted = subtract_max(logits, top)
        labels = masked(keep, reshard_like(labels.astype(logits.dtype), logits))
        losses, log_total, label_weights = _by_probability(
            shifted, likeliest, labels, class_weights, classes
        )
        valid = classes.sum(jnp.minimum(lax.stop_gradient(labels), 0)) == 0
        rule = "probabilities, which are never negative"
    else:
        top = classes.max(logits)
        shifted = subtract_max(logits, top)
        labels = masked(keep, reshard_like(jnp.expand_dims(labels, classes.axis), logits))
        losses, log_total, label_weights = _by_id(shifted, labels, class_weights, classes)
        valid, rule = id_rule(labels, classes.count)

    if class_weights is None:
        uniform_loss = log_total - classes.sum(shifted / classes.count)
    else:
        shares = class_weights / classes.count
        uniform_loss = classes.sum(shares) * log_total - classes.sum(
            multiply_no_nan(shares, shifted)
        )
    losses = regularized(
        "softmax_cross_entropy",
        Terms(losses, uniform_loss, top, log_total),
        label_smoothing,
        z_loss,
    )
    losses = nan_unless(valid, losses, f"softmax_cross_entropy: `labels` must be {rule}")
    if class_weights is not None:
        wrong = classes.sum((~(class_weights >= 0)).astype(jnp.int32))
        message = "softmax_cross_entropy: `class_weights` must be at least 0"
        losses = nan_unless(wrong == 0, losses, message)
    losses = losses.squeeze(classes.axis)
    label_weights = None if label_weights is None else label_weights.squeeze(classes.axis)
    return finish(losses, weights, where, reduction, axis_name, label_weights)


def _checked_labels(
    labels: ArrayLike,
    logits: Array,
    rows: tuple[int, ...],
    ignore_index: int | None,
    where: Array | None,
) -> tuple[Array, Array | None]:
    """Probabilities shaped as `logits` or int32 ids shaped as `rows`, and the rows to keep."""
    labels = real("labels", labels)
    if labels.shape == logits.shape:
        if ignore_index is not None:
            raise ArgumentError(
                "`ignore_index` needs class ids, but `labels` has the shape of `logits`, "
                f"{logits.shape}, and so holds probabilities; mask their rows with `where`"
            )
        return labels, where
    if labels.shape not in ((), rows):
        raise ArgumentError(
            f"`labels` has shape {labels.shape}; for `logits` {logits.shape}, pass class ids of "
            f"shape {rows} or probabilities of shape {logits.shape}"
        )
    return class_ids(
        labels, rows, ignore_index, where, f", or probabilities of shape {logits.shape}"
    )


def _surprise(shifted: Array, ids: Array, chosen: Array, classes: Classes) -> tuple[Array, Array]:
    """`-log_softmax(shifted)` at `ids`, whose logit is `chosen`, and `logsumexp(shifted)`."""
    # Masking before the exponential leaves one full-size array, which the gradient then reuses.
    others = classes.sum(jnp.exp(jnp.where(classes.ids() == ids, lowest(shifted), shifted)))
    return surprise(chosen, others)


def _by_id(
    shifted: Array, ids: Array, class_weights: Array | None, classes: Classes
) -> tuple[Array, Array, Array | None]:
    """The losses, `logsumexp(shifted)`, and each label's class weight."""
    losses, log_total = _surprise(shifted, ids, classes.pick(shifted, ids), classes)
    label_weights = None
    if class_weights is not None:
        label_weights = classes.select(class_weights, ids)
        losses = multiply_no_nan(label_weights, losses)
    return losses, log_total, label_weights


def _by_probability(
    shifted: Array, likeliest: Array, labels: Array, class_weights: Array | None, classes: Classes
) -> tuple[Array, Array, Array | None]:
    """As `_by_id`. Each class's surprise is the likeliest one's plus a gap, so nothing cancels."""
    top = classes.pick(shifted, likeliest)
    top = with_derivative_of(top, jnp.zeros_like(top))  # Its value is known without a pass.
    least_surprise, log_total = _surprise(shifted, likeliest, top, classes)
    mass = labels if class_weights is None else labels * class_weights
    total_mass, rest = classes.sum(mass), masked(classes.ids() != likeliest, mass)
    gaps = classes.sum(rest) * top - classes.sum(multiply_no_nan(rest, shifted))
    losses = total_mass * least_surprise + gaps
    return losses, log_total, None if class_weights is None else total_mass
