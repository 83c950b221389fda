"""Normalization over each example's features."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import Axes, many_axes, mask_for
from fnops._core.dtypes import floating
from fnops._core.op import op
from fnops._sharding.collectives import AxisName
from fnops._special.moments.statistics import statistics
from fnops._tuning.choice import tuned
from fnops._tuning.transforms import unless_differentiated
from fnops.normalization._gpu import rows
from fnops.normalization._standardize import along, standardize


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
    axes, where = many_axes("axis", axis, x.shape), mask_for(x, where)
    scale, bias = along("scale", scale, x, axes), along("bias", bias, x, axes)
    return _normalized("layer_norm", x, axes, scale, bias, eps, where, axis_name, centred=True)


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
    axes, where = many_axes("axis", axis, x.shape), mask_for(x, where)
    scale = along("scale", scale, x, axes)
    return _normalized("rms_norm", x, axes, scale, None, eps, where, axis_name, centred=False)


def _normalized(
    name: str,
    x: Array,
    axes: tuple[int, ...],
    scale: Array | None,
    bias: Array | None,
    eps: ArrayLike,
    where: Array | None,
    axis_name: AxisName,
    *,
    centred: bool,
) -> Array:
    def plain(x: Array, scale: Any, bias: Any, eps: ArrayLike, where: Any = None) -> Array:
        found = statistics(x, axes, where, axis_name, centred=centred)
        return standardize(name, x, found, scale, bias, eps, where, centred=centred)

    def gpu(x: Array, scale: Any, bias: Any, eps: ArrayLike) -> Array:
        return rows.in_one_kernel(name, x, axes, scale, bias, eps, centred)

    if where is None and axis_name is None and rows.suits(x, axes):
        return unless_differentiated(tuned(plain, gpu=gpu), plain)(x, scale, bias, eps)
    return plain(x, scale, bias, eps, where)
