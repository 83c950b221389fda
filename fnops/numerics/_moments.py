"""Mean and variance."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import Axes, many_axes, mask_for
from fnops._core.dtypes import floating
from fnops._core.op import op
from fnops._sharding.collectives import AxisName
from fnops._special.moments.axes import MomentAxes
from fnops._special.moments.statistics import compute_moments


@op(static=("axis", "keepdims", "axis_name"))
def moments(
    x: ArrayLike,
    axis: Axes,
    *,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    axis_name: AxisName = None,
) -> tuple[Array, Array]:
    """The mean and the biased variance, `mean((x - mean(x))**2)`, over `axis`.

    Both stay accurate for data far from the origin. Over no entries, both are 0.

    Args:
        x: The data.
        axis: An axis, several, or None for all.
        where: A boolean mask that broadcasts to `x`. Masked entries are left out.
        keepdims: Whether the reduced axes stay, with size 1.
        axis_name: `shard_map` or `vmap` axes to reduce over as well.

    Returns:
        `(mean, variance)`, in at least float32.

    Examples:
        >>> mean, variance = fnops.moments([9999.0, 9999.0, 10001.0, 10001.0], 0)
        >>> print(mean, variance)
        10000.0 1.0
    """
    x = floating("x", x)
    axes = many_axes("axis", axis, x.shape)
    result = compute_moments(x, MomentAxes(axes, mask_for(x, where), axis_name))
    if keepdims:
        return result.mean, result.variance
    return jnp.squeeze(result.mean, axes), jnp.squeeze(result.variance, axes)
