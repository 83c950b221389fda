"""Weight normalization, from Salimans and Kingma, "Weight Normalization" (2016)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import mask_for, one_axis, scalar
from fnops._core.dtypes import floating, widen
from fnops._core.op import op
from fnops._core.values import nan_unless
from fnops._special.moments.axes import MomentAxes
from fnops._special.moments.statistics import compute_moments
from fnops._special.norms.scaled_norm import unit_vector
from fnops.normalization._inverse_std import inverse_std
from fnops.normalization._params import expand_param


@op(static=("channel_axis",))
def weight_norm(direction: ArrayLike, gain: ArrayLike, *, channel_axis: int = -1) -> Array:
    """`gain * direction / |direction|`, with one Euclidean norm per output channel.

    The norm neither overflows nor underflows. A channel of zeros stays 0, with gradient 0.

    Args:
        direction: The unnormalized weight.
        gain: Of shape `(channels,)`.
        channel_axis: The axis of the output channels: 0 in PyTorch's layouts.

    Returns:
        An array like `direction`, in its float dtype.

    Examples:
        >>> print(fnops.weight_norm([[2.0], [0.0]], [3.0]))
        [[3.]
         [0.]]
    """
    direction = floating("direction", direction)
    channel = one_axis("channel_axis", channel_axis, direction.shape)
    gain = expand_param("gain", floating("gain", gain), direction, (channel,))
    axes = tuple(axis for axis in range(direction.ndim) if axis != channel)
    return (unit_vector(widen(direction), axes) * gain).astype(direction.dtype)


@op(static=("channel_axis",))
def weight_norm_init(
    preactivations: ArrayLike,
    *,
    scale: ArrayLike = 1.0,
    eps: ArrayLike = 1e-7,
    where: ArrayLike | None = None,
    channel_axis: int = -1,
) -> tuple[Array, Array]:
    """The gain and bias that start a layer at mean 0 and standard deviation `scale`, per channel.

    Args:
        preactivations: The layer's outputs on a batch, computed with gain 1 and bias 0.
        scale: The standard deviation to reach.
        eps: Added to the variance.
        where: A boolean mask that broadcasts. A wholly masked channel counts as already standard.
        channel_axis: The axis that holds the channels: 1 for NCHW.

    Returns:
        `gain = scale / sqrt(variance + eps)` and `bias = -mean * gain`, each of shape
        `(channels,)` and in at least float32.

    Examples:
        >>> print(*fnops.weight_norm_init([[2.0], [6.0]], eps=0.0))
        [0.5] [-2.]
    """
    x = floating("preactivations", preactivations)
    channel = one_axis("channel_axis", channel_axis, x.shape)
    axes = tuple(axis for axis in range(x.ndim) if axis != channel)
    moments = compute_moments(x, MomentAxes(axes, mask_for(x, where)))
    scale = scalar("scale", scale, moments.variance.dtype)
    gain = scale * inverse_std("weight_norm_init", moments.variance, eps, moments.num_kept)
    gain = nan_unless(scale >= 0, gain, "weight_norm_init: `scale` must not be negative")
    return jnp.squeeze(gain, axes), jnp.squeeze(-moments.mean * gain, axes)
