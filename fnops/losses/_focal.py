"""The focal loss over classes. `miss` is `1 - p`, and `nll` is `-log(p)`, for a class's `p`."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import decaying_scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.exponentials import subtract_max
from fnops._special.logs import safe_log
from fnops.losses._classes import ClassAxis, exp_except, nan_without_softmax
from fnops.losses._labelled_rows import class_scores, labelled_rows
from fnops.losses._labels import ids_or_probabilities
from fnops.losses._reduce import REDUCTION_OPTIONS, loss_mask
from fnops.losses._softmax import nll_and_logsumexp

_HOPELESS_NLL = 50  # Beyond this, `miss` is 1 even in float64, and the loss is `nll` itself.


@custom_jvp
def _focal(nll: Array, gamma: Array) -> Array:
    """`miss**gamma * nll`. Taking `miss` from `nll` keeps the digits of a confident row."""
    return multiply_no_nan(focal_factor(-jnp.expm1(-nll), gamma), nll)


@_focal.defjvp
def _focal_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (nll, gamma), (dnll, dgamma) = primals, tangents
    miss, finite_nll = -jnp.expm1(-nll), masked(nll < _HOPELESS_NLL, nll)
    factor = focal_factor(miss, gamma)
    slope = factor * (1 + gamma * finite_nll * (1 - miss) * safe_reciprocal(miss))
    gamma_slope = factor * finite_nll * safe_log(jnp.where(miss == 0, 1, miss))
    return _focal(nll, gamma), dnll * slope + dgamma * gamma_slope


def focal_factor(miss: Array, gamma: Array) -> Array:
    """`miss**gamma`, with finite derivatives where `miss` is 0."""
    log_miss = safe_log(jnp.where(miss == 0, 1, miss))
    return masked((miss != 0) | (gamma == 0), jnp.exp(gamma * log_miss))


@op(static=("axis", *REDUCTION_OPTIONS), integers=("labels", "ignore_index"))
def softmax_focal_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    gamma: ArrayLike = 2.0,
    axis: int = -1,
    class_weights: ArrayLike | None = None,
    ignore_index: int | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`-sum(class_weights * labels * (1 - p)**gamma * log(p))`, with `p = softmax(logits)`.

    This is the loss of Lin et al. (arXiv:1708.02002) over several classes, with ids taken as
    one-hot. `gamma=0` gives `softmax_cross_entropy`. A confident loss keeps its digits, and its
    derivatives stay finite even if `gamma` is below 1. An id out of range or a negative probability
    gives NaN in value and gradient.

    Args:
        logits: Unnormalized log-probabilities, with the classes along `axis`.
        labels: Integer class ids, shaped as `logits` without `axis` or a scalar; or
            probabilities, shaped as `logits`.
        gamma: At least 0.
        class_weights: The paper's alpha, of shape `(classes,)`. A negative or NaN one makes every
            loss NaN.
        ignore_index: A class id whose rows are masked.
        weights: As in `reduce_loss`, like `where`, `reduction` and `axis_name`. The weighted mean
            also multiplies each weight in its divisor by the label's expected class weight.

    Examples:
        >>> print(f"{fnops.softmax_focal_loss([0.0, 0.0], 1) / jnp.log(2):.4f}")
        0.2500
        >>> print(f"{fnops.softmax_focal_loss([21.0, 0.0], 0):.3e}")
        4.360e-28
    """
    logits, classes = class_scores("logits", logits, axis)
    where = loss_mask(where, classes.rows)
    labels, where = ids_or_probabilities(labels, classes, ignore_index, where)
    rows = labelled_rows("softmax_focal_loss", logits, labels, classes, class_weights, where)
    gamma = decaying_scalar("gamma", gamma, logits.dtype)

    if labels.shape == logits.shape:
        max_logit, argmax = classes.max_and_argmax(rows.scores)
        nll = _nll_of_all(subtract_max(rows.scores, max_logit), argmax, classes)
        losses = classes.sum(multiply_no_nan(rows.labels, _focal(nll, gamma)))
    else:
        max_logit = classes.max(rows.scores)
        nll = _nll_of(subtract_max(rows.scores, max_logit), rows.labels, classes)
        losses = rows.weighted(_focal(nll, gamma))

    losses = nan_unless(gamma >= 0, losses, "softmax_focal_loss: `gamma` must be at least 0")
    losses = nan_without_softmax("softmax_focal_loss", max_logit, losses)
    return rows.reduce(losses, weights, reduction, axis_name)


def _nll_of(shifted: Array, ids: Array, classes: ClassAxis) -> Array:
    """The nll of one class in each row of logits whose largest has been subtracted."""
    sum_exp_others = classes.sum(exp_except(shifted, classes.ids() == ids))
    return nll_and_logsumexp(classes.take(shifted, ids), sum_exp_others)[0]


def _nll_of_all(shifted: Array, argmax: Array, classes: ClassAxis) -> Array:
    """Each class's nll, as that of the likeliest plus the gap between their logits."""
    gaps = masked(classes.ids() != argmax, classes.take(shifted, argmax) - shifted)
    return _nll_of(shifted, argmax, classes) + gaps
