"""Softmax cross-entropy. `shifted` means logits whose largest has been subtracted."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import decaying_scalar, one_axis
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import reshard_like
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exponentials import subtract_max
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._classes import ClassAxis, exp_except, finite_min
from fnops.losses._labels import ids_or_probabilities, valid_ids
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction, loss_mask


def nll_and_logsumexp(label_logit: Array, sum_exp_others: Array) -> tuple[Array, Array]:
    """`logsumexp(shifted) - shifted[label]`, and that `logsumexp`.

    The other classes are summed apart from the label. When the label dominates, neither the value
    nor any derivative is then a difference of numbers near 1.
    """
    logsumexp = jnp.log(jnp.exp(label_logit) + sum_exp_others)
    is_likely = label_logit > -1
    small_nll = jnp.log1p(sum_exp_others * jnp.exp(-masked(is_likely, label_logit)))
    return jnp.where(is_likely, small_nll, logsumexp - label_logit), logsumexp


class Terms(NamedTuple):
    """The parts of each row's cross-entropy."""

    nll: Array  # The negative log-likelihood of the labels, without smoothing.
    uniform_nll: Array  # The same, if every class were equally the label.
    max_logit: Array  # No gradient flows through it.
    logsumexp: Array  # Of the shifted logits.


def _cross_entropy(terms: Terms, smoothing: Array, z_loss: Array) -> Array:
    """`(1 - smoothing) * nll + smoothing * uniform_nll + z_loss * logsumexp(logits)**2`."""
    log_z = terms.max_logit + terms.logsumexp
    losses = multiply_no_nan(1 - smoothing, terms.nll)
    losses += multiply_no_nan(smoothing, terms.uniform_nll)
    return losses + multiply_no_nan(multiply_no_nan(z_loss, log_z), log_z)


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
    classes = ClassAxis(logits.shape, one_axis("axis", axis, logits.shape), class_axis_name)
    if not classes.count:
        raise ArgumentError(f"`logits` {logits.shape} has no classes along `axis` {axis}")
    classes.check_count("logits")
    if class_weights is not None:
        class_weights = classes.local_weights(class_weights, logits.dtype)
    where = loss_mask(where, classes.rows)
    labels, where = ids_or_probabilities(labels, classes, ignore_index, where)
    keep = None if where is None else jnp.expand_dims(where, classes.axis)
    logits = masked(keep, logits)

    if labels.shape == logits.shape:
        labels = masked(keep, reshard_like(labels.astype(logits.dtype), logits))
        terms, label_weights = _terms_for_probabilities(logits, labels, class_weights, classes)
        valid = classes.sum(jnp.minimum(lax.stop_gradient(labels), 0)) == 0
        rule = "probabilities, which are never negative"
    else:
        labels = masked(keep, reshard_like(jnp.expand_dims(labels, classes.axis), logits))
        terms, label_weights = _terms_for_ids(logits, labels, class_weights, classes)
        valid, rule = valid_ids(labels, classes.count)

    losses = checked_cross_entropy("softmax_cross_entropy", terms, label_smoothing, z_loss)
    losses = nan_unless(valid, losses, f"softmax_cross_entropy: `labels` must be {rule}")
    if class_weights is not None:
        num_invalid = classes.sum((~(class_weights >= 0)).astype(jnp.int32))
        message = "softmax_cross_entropy: `class_weights` must be at least 0"
        losses = nan_unless(num_invalid == 0, losses, message)
    losses = losses.squeeze(classes.axis)
    label_weights = None if label_weights is None else label_weights.squeeze(classes.axis)
    return apply_reduction(
        losses, weights, where, reduction, axis_name, label_weights=label_weights
    )


def checked_cross_entropy(
    op_name: str, terms: Terms, label_smoothing: ArrayLike, z_loss: ArrayLike
) -> Array:
    """Each row's loss. It is NaN if an option is out of range, or if the row has no softmax."""
    smoothing = decaying_scalar("label_smoothing", label_smoothing, terms.max_logit.dtype)
    z_loss = decaying_scalar("z_loss", z_loss, terms.max_logit.dtype)
    losses = _cross_entropy(terms, smoothing, z_loss)
    message = f"{op_name}: `label_smoothing` must be from 0 to 1, and `z_loss` at least 0"
    losses = nan_unless((smoothing >= 0) & (smoothing <= 1) & (z_loss >= 0), losses, message)
    message = f"{op_name}: a row of `logits` holds NaN or only -inf; mask it by `where`"
    return nan_unless(terms.max_logit >= finite_min(terms.max_logit), losses, message)


def _terms_for_ids(
    logits: Array, ids: Array, class_weights: Array | None, classes: ClassAxis
) -> tuple[Terms, Array | None]:
    """The terms, and the class weight of each row's label."""
    max_logit = classes.max(logits)
    shifted = subtract_max(logits, max_logit)
    label_logit = classes.take(shifted, ids)
    sum_exp_others = classes.sum(exp_except(shifted, classes.ids() == ids))
    nll, logsumexp = nll_and_logsumexp(label_logit, sum_exp_others)
    label_weights = None
    if class_weights is not None:
        label_weights = classes.take_by_sum(class_weights, ids)
        nll = multiply_no_nan(label_weights, nll)
    uniform_nll = _uniform_nll(shifted, logsumexp, class_weights, classes)
    return Terms(nll, uniform_nll, max_logit, logsumexp), label_weights


def _terms_for_probabilities(
    logits: Array, labels: Array, class_weights: Array | None, classes: ClassAxis
) -> tuple[Terms, Array | None]:
    """The terms, and the expected class weight of each row's label.

    Each class's nll is written as that of the likeliest class plus the gap between their logits.
    Neither part is negative, so nothing cancels.
    """
    max_logit, argmax = classes.max_and_argmax(logits)
    shifted = subtract_max(logits, max_logit)
    # The largest shifted logit is 0, so only its derivative needs a pass over the logits.
    shifted_max = classes.take(shifted, argmax)
    shifted_max = with_derivative_of(shifted_max, jnp.zeros_like(shifted_max))
    sum_exp_others = classes.sum(exp_except(shifted, classes.ids() == argmax))
    argmax_nll, logsumexp = nll_and_logsumexp(shifted_max, sum_exp_others)

    mass = labels if class_weights is None else labels * class_weights
    total_mass, other_mass = classes.sum(mass), masked(classes.ids() != argmax, mass)
    gaps = classes.sum(other_mass) * shifted_max - classes.sum(multiply_no_nan(other_mass, shifted))
    nll = total_mass * argmax_nll + gaps
    uniform_nll = _uniform_nll(shifted, logsumexp, class_weights, classes)
    label_weights = None if class_weights is None else total_mass
    return Terms(nll, uniform_nll, max_logit, logsumexp), label_weights


def _uniform_nll(
    shifted: Array, logsumexp: Array, class_weights: Array | None, classes: ClassAxis
) -> Array:
    """`mean(class_weights * -log_softmax(logits))` over the classes."""
    if class_weights is None:
        return logsumexp - classes.sum(shifted / classes.count)
    mass = class_weights / classes.count
    return classes.sum(mass) * logsumexp - classes.sum(multiply_no_nan(mass, shifted))
