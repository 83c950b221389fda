"""Losses on log-probabilities, which are taken as they are and never normalized."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import one_axis
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import flush_subnormals, masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import explicit_sharding
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.logs import log_minus
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._classes import ClassAxis
from fnops.losses._labelled_rows import class_scores, labelled_rows
from fnops.losses._labels import class_ids
from fnops.losses._operands import check_operands, mask_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction, loss_mask


@custom_jvp
def _kl_terms(log_probs: Array, targets: Array) -> Array:
    """`targets * (log(targets) - log_probs)`, and 0 where `targets` is 0."""
    return multiply_no_nan(flush_subnormals(targets), log_minus(targets, log_probs))


@_kl_terms.defjvp
def _kl_terms_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (log_probs, targets), (dlog_probs, dtargets) = primals, tangents
    gaps = log_minus(targets, log_probs)
    tangent = dtargets * masked(jnp.isfinite(gaps), gaps + 1) - dlog_probs * targets
    return _kl_terms(log_probs, targets), tangent


def _kl_terms_of_logs(log_probs: Array, log_targets: Array) -> Array:
    """`exp(log_targets) * (log_targets - log_probs)`, and 0 where `log_targets` is -inf."""
    gaps = masked(log_targets != -jnp.inf, log_targets - log_probs)
    # A class that only `log_probs` rules out costs infinity, even if its target underflows.
    return multiply_no_nan(jnp.exp(log_targets), gaps) + jnp.where(gaps == jnp.inf, jnp.inf, 0)


@op(static=("axis", *REDUCTION_OPTIONS), integers=("labels", "ignore_index"))
def nll_loss(
    log_probs: ArrayLike,
    labels: ArrayLike,
    *,
    axis: int = -1,
    class_weights: ArrayLike | None = None,
    ignore_index: int | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`-class_weights[label] * log_probs[label]` for each row of classes.

    The other classes may hold anything, and a class of weight 0 costs 0 even at `-inf`. An id out
    of range gives NaN in value and gradient. With logits at hand, `softmax_cross_entropy` keeps
    more digits. PyTorch's `nll_loss` is `axis=1, ignore_index=-100, reduction="weighted_mean"`.

    Args:
        log_probs: Log-probabilities, with the classes along `axis`.
        labels: Integer class ids, shaped as `log_probs` without `axis`, or a scalar.
        class_weights: Of shape `(classes,)`. A negative or NaN one makes every loss NaN.
        ignore_index: A class id whose rows are masked.
        weights: As in `reduce_loss`, like `where`, `reduction` and `axis_name`. The weighted mean
            also multiplies each weight in its divisor by the label's class weight.

    Examples:
        >>> print(fnops.nll_loss([[-0.5, -1.0], [-jnp.inf, -2.0]], [0, 1], class_weights=[1, 3]))
        [0.5 6. ]
    """
    log_probs, classes = class_scores("log_probs", log_probs, axis)
    labels = real("labels", labels)
    if labels.shape not in ((), classes.rows):
        raise ArgumentError(
            f"`labels` has shape {labels.shape}; for `log_probs` {classes.shape}, pass class ids "
            f"of shape {classes.rows}, or use `kl_loss` for probabilities"
        )
    labels, where = class_ids(labels, classes.rows, ignore_index, loss_mask(where, classes.rows))
    rows = labelled_rows("nll_loss", log_probs, labels, classes, class_weights, where)
    # The check on the scores spreads a bad row's NaN over all of that row's gradient.
    losses = rows.weighted(-_look_up(rows.checked(rows.scores), rows.labels, classes))
    return rows.reduce(losses, weights, reduction, axis_name)


@op(static=("axis", "log_targets", *REDUCTION_OPTIONS))
def kl_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    *,
    axis: int = -1,
    log_targets: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`sum(t * (log(t) - log_probs))` over `axis`: the divergence `KL(t || exp(log_probs))`.

    A class with `t = 0` adds nothing to the value or to either gradient, even if its log-prob is
    `-inf`, where PyTorch's `kl_div` gives NaN. For rows of classes, its `"batchmean"` is `"mean"`
    here. With logits at hand, `distillation_loss` keeps more digits of a small divergence.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        log_probs: Log-probabilities, with the classes along `axis`.
        targets: `t`, of that shape or a scalar. It need not sum to 1. A negative or infinite
            entry gives NaN.
        log_targets: Whether `targets` holds `log(t)` instead.

    Examples:
        >>> log_probs = jnp.log(jnp.array([0.5, 0.5, 0.0]))
        >>> print(f"{fnops.kl_loss(log_probs, [1.0, 0.0, 0.0]):.4f}")
        0.6931
    """
    arrays = check_operands(log_probs=log_probs, targets=targets)
    axis = one_axis("axis", axis, arrays[0].shape)
    (log_probs, targets), where = mask_operands(arrays, where, (axis,))
    if log_targets:
        terms, valid = _kl_terms_of_logs(log_probs, targets), targets < jnp.inf
        rule = "finite or -inf"
    else:
        terms, valid = _kl_terms(log_probs, targets), (targets >= 0) & (targets < jnp.inf)
        rule = "finite and at least 0; for logarithms, pass `log_targets=True`"
    losses = jnp.sum(nan_unless(valid, terms, f"kl_loss: `targets` must be {rule}"), axis)
    return apply_reduction(losses, weights, where, reduction, axis_name)


def _look_up(x: Array, ids: Array, classes: ClassAxis) -> Array:
    """`classes.take`, by a gather on a GPU too, since no other pass over `x` could hide a sum."""
    by_sum = classes.take_by_sum(x, ids)
    if explicit_sharding(x) is not None or explicit_sharding(ids) is not None:
        return by_sum
    gathered = jnp.take_along_axis(lax.stop_gradient(x), ids, classes.axis, mode="clip")
    return with_derivative_of(by_sum, gathered)
