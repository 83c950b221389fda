"""Layer norm and RMS norm, which normalize each example over its features.

The two formulas below define the ops, and `fnops.implementation("reference")` runs them. By default
the tuned versions in `_cpu/` and `_gpu/` run in their place.
"""

from functools import partial

from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import Axes, many_axes, mask_for
from fnops._core.dtypes import floating
from fnops._core.op import op
from fnops._sharding.collectives import AxisName
from fnops._special.moments.axes import MomentAxes
from fnops.normalization._dispatch import dispatch, fast_layer_norm
from fnops.normalization._inverse_std import inverse_std
from fnops.normalization._params import checked_params


def _layer_norm(
    x: Array, *, over: MomentAxes, eps: ArrayLike, scale: ArrayLike = 1.0, bias: ArrayLike = 0.0
) -> Array:
    centered = x - over.mean(x)
    centered -= over.mean(centered)  # Far from the origin, the first mean has a rounding error.
    variance = over.mean(centered**2)
    inv_std = inverse_std("layer_norm", variance, eps, over.count(x))  # 1 / sqrt(variance + eps)
    return centered * inv_std * scale + bias


def _rms_norm(x: Array, *, over: MomentAxes, eps: ArrayLike, scale: ArrayLike = 1.0) -> Array:
    mean_square = over.mean(x**2)
    return x * inverse_std("rms_norm", mean_square, eps, over.count(x)) * scale


@op(static=("axis", "axis_name"))
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axes = -1,
    eps: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with moments over `axis`.

    From Ba, Kiros and Hinton, "Layer Normalization" (2016). The default `eps` is PyTorch's; flax
    uses 1e-6 and Keras 1e-3.

    Args:
        x: The activations.
        scale: Shaped as the normalized axes of `x`, in their order in `x`; or None for 1.
        bias: Shaped as `scale`, or None for 0.
        axis: The axis or axes to normalize over.
        eps: Added to the variance.
        where: A boolean mask that broadcasts to `x`. Masked entries are left out, and come back 0.
        axis_name: `shard_map` or `vmap` axes over which the features are split.

    Returns:
        An array like `x`, in its float dtype.

    Examples:
        >>> print(fnops.layer_norm([9999.0, 9999.0, 10001.0, 10001.0], eps=0.0))
        [-1. -1.  1.  1.]
    """
    x = floating("x", x)
    over = MomentAxes(many_axes("axis", axis, x.shape), mask_for(x, where), axis_name)
    params = checked_params(x, over.axes, scale=scale, bias=bias, eps=eps)
    fast = partial(fast_layer_norm, "layer_norm", over=over)
    return dispatch(x, params, over.where, formula=partial(_layer_norm, over=over), fast=fast)


@op(static=("axis", "axis_name"))
def rms_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    *,
    axis: Axes = -1,
    eps: ArrayLike = 1e-6,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> Array:
    """`x / sqrt(mean(x**2) + eps) * scale`. The arguments are those of `layer_norm`.

    From Zhang and Sennrich, "Root Mean Square Layer Normalization" (2019).

    Examples:
        >>> print(fnops.rms_norm([2.0, -2.0], [1.0, 3.0], eps=0.0))
        [ 1. -3.]
    """
    x = floating("x", x)
    over = MomentAxes(many_axes("axis", axis, x.shape), mask_for(x, where), axis_name)
    params = checked_params(x, over.axes, scale=scale, eps=eps)
    fast = partial(fast_layer_norm, "rms_norm", over=over, center=False)
    return dispatch(x, params, over.where, formula=partial(_rms_norm, over=over), fast=fast)
