"""Batch normalization and its running statistics."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from fnops._core.arguments import boolean, checked_count, mask_for, one_axis, scalar
from fnops._core.dtypes import floating, real, wide_dtype, widen
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.op import op
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import and_masks, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import reshard_like
from fnops._special.moments.axes import MomentAxes
from fnops._special.moments.statistics import Moments, compute_moments
from fnops.normalization._cpu.standardize import standardize_by
from fnops.normalization._dispatch import dispatch
from fnops.normalization._inverse_std import inverse_std, rsqrt_with_eps
from fnops.normalization._params import checked_params, expand_param


def _batch_norm(
    x: Array, *, moments: Moments, eps: ArrayLike, scale: ArrayLike = 1.0, bias: ArrayLike = 0.0
) -> Array:
    """The formula that "reference" runs. `moments` are the batch's, or else the running ones."""
    centered = (x - moments.pivot) - moments.residual  # The mean comes in two parts.
    inv_std = inverse_std("batch_norm", moments.variance, eps, moments.num_kept)
    return centered * inv_std * scale + bias


def _moving_average(old: Array, new: Array, decay: ArrayLike) -> Array:
    """The next value of a running statistic. It has the dtype of `old`, and no gradient."""
    decay = scalar("decay", decay, old.dtype)
    average = decay * old + (1 - decay) * new.astype(old.dtype)
    message = "batch_norm: `decay` must be from 0 to 1"
    return lax.stop_gradient(nan_unless((decay >= 0) & (decay <= 1), average, message))


class RunningStats(NamedTuple):
    """The running mean and variance of `batch_norm`, each of shape `(channels,)`.

    Examples:
        >>> stats = fnops.RunningStats.init(2)
        >>> print(stats.mean, stats.variance)
        [0. 0.] [1. 1.]
    """

    mean: Array
    variance: Array

    @classmethod
    @allows_scalar_transfers
    def init(cls, channels: int, *, dtype: DTypeLike = jnp.float32) -> "RunningStats":
        """Zeros and ones. `dtype` is raised to float32 if it is narrower."""
        with error_context("RunningStats.init"):
            channels = checked_count("channels", channels)
        dtype = wide_dtype(dtype)
        return cls(jnp.zeros(channels, dtype), jnp.ones(channels, dtype))


@op(
    static=("channel_axis", "unbiased_running_variance", "axis_name"),
    flags=("training",),
    trees=("stats",),
)
def batch_norm(
    x: ArrayLike,
    stats: RunningStats | None,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    training: bool | Array,
    decay: ArrayLike = 0.99,
    eps: ArrayLike = 1e-5,
    channel_axis: int = -1,
    unbiased_running_variance: bool = False,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> tuple[Array, RunningStats]:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, per channel.

    Training uses the batch's moments over all other axes, and inference uses `stats`. See Ioffe
    and Szegedy, "Batch Normalization" (2015). PyTorch's numbers come from `decay=0.9,
    unbiased_running_variance=True`, and Keras's from `decay=0.99, eps=1e-3`.

    Args:
        x: The activations.
        stats: The running statistics. None is allowed only with `training=True`.
        scale: Of shape `(channels,)`, or None for 1.
        bias: Of shape `(channels,)`, or None for 0.
        training: A bool, or a traced bool.
        decay: The share of `stats` that a training step keeps: 1 less PyTorch's `momentum`.
        eps: Added to the variance.
        channel_axis: The axis that holds the channels: 1 for NCHW.
        unbiased_running_variance: Whether the returned variance, and that alone, is corrected by
            `n / (n - 1)`. A single entry is left uncorrected.
        where: A boolean mask that broadcasts to `x`. Masked entries are left out, and come back 0.
        axis_name: `shard_map` or `vmap` axes that the batch extends over.

    Returns:
        `y` in the dtype of `x`, and the statistics. Training gives
        `decay * stats + (1 - decay) * batch`, or the batch's own for `stats=None`, and no gradient
        flows through them. Inference, or a wholly masked channel, leaves `stats` unchanged.

    Examples:
        >>> x = jnp.array([[1.0], [3.0]])
        >>> y, stats = fnops.batch_norm(x, fnops.RunningStats.init(1), training=True, decay=0.5)
        >>> print(y.ravel().round(3), stats.mean, stats.variance)
        [-1.  1.] [1.] [1.]
    """
    x = floating("x", x)
    channel = one_axis("channel_axis", channel_axis, x.shape)
    axes = tuple(a for a in range(x.ndim) if a != channel)
    params = checked_params(x, (channel,), scale=scale, bias=bias, eps=eps)
    where = mask_for(x, where)

    def batch_moments(where: Array | None) -> Moments:
        return compute_moments(x, MomentAxes(axes, where, axis_name))

    def normalize(moments: Moments) -> Array:
        fast = partial(standardize_by, "batch_norm", moments=moments, where=where)
        return dispatch(x, params, where, formula=partial(_batch_norm, moments=moments), fast=fast)

    if stats is None:
        if training is not True:
            raise ArgumentError(
                "`stats` is None, which needs `training=True` as a Python bool; pass the "
                f"statistics that training returned, or RunningStats.init({x.shape[channel]})"
            )
        batch = batch_moments(where)
        return normalize(batch), _as_stats(batch, unbiased_running_variance)

    stats = _checked_stats(stats)
    running = _as_moments(stats, x, channel)
    if training is False:
        return normalize(running), stats

    if training is True:
        moments = batch = batch_moments(where)
    else:
        # In inference the batch counts as wholly masked, so no NaN passes between its examples.
        training = scalar("training", boolean("training", training), bool)
        batch = batch_moments(and_masks(where, training.reshape((1,) * x.ndim)))
        moments = Moments(*map(partial(_select, training), batch, running))
    batch_stats = _as_stats(batch, unbiased_running_variance)
    return normalize(moments), _updated(stats, batch_stats, decay, batch.num_kept.reshape(-1) > 0)


@op(trees=("stats",))
def fold_batch_norm(
    stats: RunningStats,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: ArrayLike = 1e-5,
) -> tuple[Array, Array]:
    """Inference as `x * multiplier + shift`, to fold into the layer before.

    Returns:
        `multiplier = scale / sqrt(variance + eps)` and `shift = bias - mean * multiplier`, each of
        shape `(channels,)` and in at least float32.

    Examples:
        >>> stats = fnops.RunningStats(jnp.array([6.0]), jnp.array([4.0]))
        >>> print(*fnops.fold_batch_norm(stats, eps=0.0))
        [0.5] [-3.]
    """
    mean, variance = map(widen, _checked_stats(stats))
    scale = jnp.ones_like(mean) if scale is None else real("scale", scale).astype(mean.dtype)
    bias = jnp.zeros_like(mean) if bias is None else real("bias", bias).astype(mean.dtype)
    for name, value in ("stats.variance", variance), ("scale", scale), ("bias", bias):
        if value.shape != mean.shape:
            raise ArgumentError(
                f"`{name}` has shape {value.shape}; pass that of `stats.mean`, {mean.shape}"
            )
    name = "fold_batch_norm"
    multiplier = scale * rsqrt_with_eps(name, _non_negative(name, variance), eps)
    return multiplier, bias - mean * multiplier


def _non_negative(name: str, variance: Array) -> Array:
    return nan_unless(~(variance < 0), variance, f"{name}: `stats.variance` is negative")


def _checked_stats(stats: RunningStats) -> RunningStats:
    if not isinstance(stats, tuple | list) or len(stats) != 2:
        raise ArgumentTypeError(
            f"`stats` must be a RunningStats, got {type(stats).__name__}; "
            "pass RunningStats.init(channels) or RunningStats(mean, variance)"
        )
    return RunningStats(floating("stats.mean", stats[0]), floating("stats.variance", stats[1]))


def _as_moments(stats: RunningStats, x: Array, channel: int) -> Moments:
    """The running statistics, shaped to broadcast against `x`."""
    mean = expand_param("stats.mean", stats.mean, x, (channel,))
    variance = expand_param("stats.variance", stats.variance, x, (channel,))
    variance = _non_negative("batch_norm", variance)
    pivot = lax.stop_gradient(mean)  # The residual is 0, but it carries the mean's gradient.
    return Moments(pivot, mean - pivot, variance, num_kept=jnp.ones((), mean.dtype))


def _as_stats(batch: Moments, unbiased: bool) -> RunningStats:
    """A batch's moments, with shape `(channels,)` and no gradient."""
    variance = batch.variance
    if unbiased:
        variance *= batch.num_kept / jnp.maximum(batch.num_kept - 1, 1)
    return lax.stop_gradient(RunningStats(batch.mean.reshape(-1), variance.reshape(-1)))


def _updated(
    stats: RunningStats, batch_stats: RunningStats, decay: ArrayLike, has_data: Array
) -> RunningStats:
    """Moves the channels that have data towards the batch, in at least float32."""

    def update(old: Array, new: Array) -> Array:
        old = widen(old)
        return _select(has_data, _moving_average(old, new, decay), old)

    return RunningStats(*map(update, stats, batch_stats))


def _select(condition: Array, on_true: Array, on_false: Array) -> Array:
    """`jnp.where`, which gives the other two arguments any explicit sharding of `on_true`."""
    return jnp.where(reshard_like(condition, on_true), on_true, on_false * jnp.ones_like(on_true))
