"""Losses for binary labels. `positive` and `negative` are the weights of the two outcomes."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import broadcastable, decaying_scalar, scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import real
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import safe_log
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._focal import focal_factor
from fnops.losses._operands import elementwise_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction
from fnops.losses._surprisal import surprisal


@custom_jvp
def _cross_entropy(logits: Array, positive: Array, negative: Array) -> Array:
    """`positive * softplus(-logits) + negative * softplus(logits)`, with one logarithm."""
    abs_logits = jnp.abs(logits)
    log_term = (positive + negative) * jnp.log1p(jnp.exp(-abs_logits))
    return log_term + multiply_no_nan(jnp.where(logits < 0, positive, negative), abs_logits)


_cross_entropy.defjvps(
    lambda dx, _, x, positive, negative: dx * (negative * sigmoid(x) - positive * sigmoid(-x)),
    lambda dpositive, _, x, positive, negative: dpositive * _finite_softplus(-x),
    lambda dnegative, _, x, positive, negative: dnegative * _finite_softplus(x),
)


def _cross_entropy_of_probs(probs: Array, positive: Array, negative: Array) -> Array:
    """`-positive * log(probs) - negative * log(1 - probs)`."""
    log_complement = with_derivative_of(safe_log(1 - probs), jnp.log1p(-probs))
    return surprisal(positive, probs) + surprisal(negative, 1 - probs, log_complement)


def _miss(logits: Array, positive: Array, negative: Array) -> Array:
    """The wrong outcome's probability, which is the focal loss's `1 - p_t`."""
    return positive * sigmoid(-logits) + negative * sigmoid(logits)


def _hinge(scores: Array, labels: Array) -> Array:
    """`max(0, 1 - labels * scores)`. The gradient of `relu` would hide a NaN score."""
    violation = 1 - labels * scores
    return multiply_no_nan((~(violation <= 0)).astype(scores.dtype), violation)


@op(static=REDUCTION_OPTIONS)
def sigmoid_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    pos_weight: ArrayLike | None = None,
    label_smoothing: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`-pos_weight * q * log(p) - (1 - q) * log(1 - p)` elementwise, with `p = sigmoid(logits)`.

    Here `q = (1 - label_smoothing) * labels + label_smoothing / 2`, as in Keras. This is PyTorch's
    `binary_cross_entropy_with_logits` and optax's `sigmoid_binary_cross_entropy`, but an infinite
    logit on the right side costs 0 rather than NaN, and a label outside 0 to 1 gives NaN.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        logits: Of any shape.
        labels: Bools or probabilities of that shape, or a scalar.
        pos_weight: A scalar, or one weight for each entry of the last axis. At least 0.
        label_smoothing: From 0 to 1.

    Examples:
        >>> print(fnops.sigmoid_cross_entropy([jnp.inf, -jnp.inf, 0.0], [1, 0, 1]).round(3))
        [0.    0.    0.693]
    """
    (logits, labels), where = elementwise_operands(where, logits=logits, labels=labels)
    smoothing = decaying_scalar("label_smoothing", label_smoothing, logits.dtype)
    message = "sigmoid_cross_entropy: `label_smoothing` must be from 0 to 1"
    smoothing = nan_unless(_is_probability(smoothing), smoothing, message)
    positive, negative = ((1 - smoothing) * q + smoothing / 2 for q in (labels, 1 - labels))
    valid = _is_probability(labels)
    if pos_weight is not None:
        pos_weight = real("pos_weight", pos_weight).astype(logits.dtype)
        pos_weight = masked(where, broadcastable("pos_weight", pos_weight, logits.shape))
        valid &= pos_weight >= 0
        positive *= pos_weight
    message = "sigmoid_cross_entropy: `labels` must be from 0 to 1, and `pos_weight` at least 0"
    losses = _cross_entropy(nan_unless(valid, logits, message), positive, negative)
    return apply_reduction(losses, weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def binary_cross_entropy(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`-labels * log(probs) - (1 - labels) * log(1 - probs)` elementwise.

    Nothing is clamped. An impossible label costs infinity and has an infinite gradient, where
    PyTorch's loss stops at 100. A certain one costs 0 and has the gradient -1 or 1, where PyTorch's
    has 0. With logits at hand, use `sigmoid_cross_entropy`, since a sigmoid rounds to 1 from 17 on.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        probs: From 0 to 1, of any shape. Any other value gives NaN.
        labels: Bools or probabilities of that shape, or a scalar.

    Examples:
        >>> print(fnops.binary_cross_entropy([1.0, 0.5, 0.0], 1).round(3))
        [0.    0.693   inf]
    """
    (probs, labels), where = elementwise_operands(where, probs=probs, labels=labels)
    valid = _is_probability(probs) & _is_probability(labels)
    message = "binary_cross_entropy: `probs` and `labels` must be from 0 to 1"
    losses = nan_unless(valid, _cross_entropy_of_probs(probs, labels, 1 - labels), message)
    return apply_reduction(losses, weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def sigmoid_focal_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    alpha: ArrayLike | None = 0.25,
    gamma: ArrayLike = 2.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`a * miss**gamma * sigmoid_cross_entropy(logits, labels)` (Lin et al., arXiv:1708.02002).

    With `p = sigmoid(logits)`, `miss = labels * (1 - p) + (1 - labels) * p` and
    `a = labels * alpha + (1 - labels) * (1 - alpha)`. Shapes are as in `sigmoid_cross_entropy`.
    Derivatives stay finite for confident logits even if `gamma` is below 1.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        alpha: From 0 to 1, or None for `a = 1`, which is optax's default and torchvision's -1.
        gamma: At least 0.

    Examples:
        >>> print(f"{fnops.sigmoid_focal_loss(0.0, 1) / jnp.log(2):.4f}")
        0.0625
    """
    (logits, positive), where = elementwise_operands(where, logits=logits, labels=labels)
    gamma, negative = decaying_scalar("gamma", gamma, logits.dtype), 1 - positive
    valid, alpha_t = _is_probability(positive) & (gamma >= 0), 1
    if alpha is not None:
        alpha = scalar("alpha", alpha, logits.dtype)
        valid &= _is_probability(alpha)
        alpha_t = positive * alpha + negative * (1 - alpha)
    message = "sigmoid_focal_loss: `labels` and `alpha` must be from 0 to 1, and `gamma` at least 0"
    logits = nan_unless(valid, logits, message)
    factor = alpha_t * focal_factor(_miss(logits, positive, negative), gamma)
    losses = multiply_no_nan(factor, _cross_entropy(logits, positive, negative))
    return apply_reduction(losses, weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def hinge_loss(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`max(0, 1 - labels * scores)` elementwise, for `labels` of that shape that are -1 or 1.

    Any other label gives NaN. optax scores a label of 0 as a constant, and Keras turns it into -1.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Examples:
        >>> print(fnops.hinge_loss([2.0, 0.5, 0.5], [1, 1, -1]))
        [0.  0.5 1.5]
    """
    (scores, labels), where = elementwise_operands(where, scores=scores, labels=labels)
    valid = jnp.abs(labels) == 1
    if where is not None:
        valid |= ~where  # Masked labels have become 0.
    message = "hinge_loss: `labels` must be -1 or 1; for 0 and 1, pass `2 * labels - 1`"
    scores = nan_unless(valid, scores, message)
    return apply_reduction(_hinge(scores, labels), weights, where, reduction, axis_name)


def _is_probability(x: Array) -> Array:
    return (x >= 0) & (x <= 1)


def _finite_softplus(x: Array) -> Array:
    return softplus(masked(x != jnp.inf, x))  # Infinity times a tangent of 0 would be NaN.
