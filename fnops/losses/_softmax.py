"""Softmax cross-entropy. `shifted` means logits whose largest has been subtracted."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from fnops._core.arguments import decaying_scalar
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import reshard_like
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exponentials import subtract_max
from fnops.losses._classes import ClassAxis, nan_without_softmax
from fnops.losses._labelled_rows import class_scores
from fnops.losses._labels import ids_or_probabilities, valid_class_weights, valid_ids
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction, loss_mask
from fnops.losses._soft_cap import capped, checked_soft_cap
from fnops.losses._statistics.softmax_sums import ForIds, ForProbabilities
from fnops.losses._statistics.statistic import Summarize, summarizer


def nll_and_logsumexp(label_logit: Array, sum_exp_others: Array) -> tuple[Array, Array]:
    """`logsumexp(shifted) - shifted[label]`, and that `logsumexp`.

    The other classes are summed apart from the label. When the label dominates, neither the value
    nor any derivative is then a difference of numbers near 1.
    """
    logsumexp = jnp.log(jnp.exp(label_logit) + sum_exp_others)
    is_likely = label_logit > -1
    small_nll = jnp.log1p(sum_exp_others * jnp.exp(-masked(is_likely, label_logit)))
    return jnp.where(is_likely, small_nll, logsumexp - label_logit), logsumexp


class CrossEntropy(NamedTuple):
    """The operands of `cross_entropy`. Arrays have the logits' rank."""

    statistic: ForIds | ForProbabilities
    label_weights: Array | None  # For ids, each label's class weight.
    smoothing: Array
    z_loss: Array
    soft_cap: Array | None
    nan_if_invalid: Array  # It is 1 in the rows whose other operands are in range.


def cross_entropy(
    op_name: str, summarize: Summarize, x: CrossEntropy
) -> tuple[Array, Array | None]:
    """Each row's loss, and the expected class weight of its label.

    The loss is `(1 - smoothing) * nll + smoothing * uniform_nll + z_loss * logsumexp(logits)**2`.
    """
    anchors, sums = capped(summarize, x.soft_cap)(x.statistic)
    if isinstance(x.statistic, ForIds):
        max_logit, label_weights = anchors, x.label_weights
        label_logit = subtract_max(sums.label_logit, max_logit)
        nll, logsumexp = nll_and_logsumexp(label_logit, sums.exp_others)
        nll = nll if label_weights is None else multiply_no_nan(label_weights, nll)
        factor = x.nan_if_invalid
    else:
        # Each class's nll is that of the top class plus the gap between their logits. Neither part
        # is negative, so nothing cancels.
        max_logit = anchors.max_logit
        label_weights = None if x.statistic.class_weights is None else sums.total_mass
        top_nll, logsumexp = nll_and_logsumexp(sums.top_shifted, sums.exp_others)
        gaps = sums.others.mass * sums.top_shifted - sums.others.shifted
        nll = sums.total_mass * top_nll + gaps
        message = f"{op_name}: `labels` must be probabilities, which are never negative"
        factor = nan_unless(sums.negative_labels == 0, x.nan_if_invalid, message)
    uniform_nll = sums.uniform.mass * logsumexp - sums.uniform.shifted

    log_z = max_logit + logsumexp
    losses = multiply_no_nan(1 - x.smoothing, nll) + multiply_no_nan(x.smoothing, uniform_nll)
    losses += multiply_no_nan(multiply_no_nan(x.z_loss, log_z), log_z)
    return nan_without_softmax(op_name, max_logit, losses * factor), label_weights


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
    soft_cap: ArrayLike | None = None,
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
        soft_cap: If given, the logits first become `soft_cap * tanh(logits / soft_cap)`, as in
            Gemma 2. `-inf` stays `-inf`.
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
    logits, classes = class_scores("logits", logits, axis, class_axis_name)
    where = loss_mask(where, classes.rows)
    labels, where = ids_or_probabilities(labels, classes, ignore_index, where)
    operands = cross_entropy_operands(
        "softmax_cross_entropy",
        classes,
        labels,
        where,
        dtype=logits.dtype,
        shard=functools.partial(reshard_like, other=logits),
        class_weights=class_weights,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        soft_cap=soft_cap,
    )
    logits = masked(None if where is None else jnp.expand_dims(where, classes.axis), logits)
    results = cross_entropy("softmax_cross_entropy", summarizer(classes, logits), operands)
    losses, label_weights = jax.tree.map(lambda x: x.squeeze(classes.axis), results)
    return apply_reduction(
        losses, weights, where, reduction, axis_name, label_weights=label_weights
    )


def cross_entropy_operands(
    op_name: str,
    classes: ClassAxis,
    labels: Array,
    where: Array | None,
    *,
    dtype: DTypeLike,
    shard: Callable[[Array], Array],
    class_weights: ArrayLike | None,
    label_smoothing: ArrayLike,
    z_loss: ArrayLike,
    soft_cap: ArrayLike | None,
) -> CrossEntropy:
    """Checks the options' values. `shard` splits an array as an Explicit mesh splits the logits."""
    smoothing = decaying_scalar("label_smoothing", label_smoothing, dtype)
    z_loss = decaying_scalar("z_loss", z_loss, dtype)
    message = f"{op_name}: `label_smoothing` must be from 0 to 1, and `z_loss` at least 0"
    valid = (smoothing >= 0) & (smoothing <= 1) & (z_loss >= 0)
    factor = nan_unless(valid, jnp.ones((), dtype), message)
    if class_weights is not None:
        class_weights = shard(classes.local_weights(class_weights, dtype))
        valid, rule = valid_class_weights(class_weights, classes)
        factor = nan_unless(valid, factor, f"{op_name}: {rule}")

    keep, label_weights = None if where is None else jnp.expand_dims(where, classes.axis), None
    if labels.shape == classes.shape:
        statistic = ForProbabilities(shard(labels), keep, class_weights)
    else:
        ids = masked(keep, shard(jnp.expand_dims(labels, classes.axis)))
        valid, rule = valid_ids(ids, classes.count)
        factor = nan_unless(valid, factor, f"{op_name}: `labels` must be {rule}")
        statistic = ForIds(ids, class_weights)
        label_weights = None if class_weights is None else classes.look_up(class_weights, ids)
    soft_cap = checked_soft_cap(op_name, soft_cap, dtype)
    return CrossEntropy(statistic, label_weights, smoothing, z_loss, soft_cap, factor)
