"""Spectral normalization."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import checked_count
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import flush_subnormals, masked, nan_unless
from fnops._special.magnitudes import safe_divisor
from fnops._special.norms.scaled_norm import unit_vector


@op(static=("steps",))
def spectral_norm(weight: ArrayLike, u: ArrayLike, *, steps: int = 1) -> tuple[Array, Array]:
    """`weight` over an estimate of its largest singular value.

    With `W = weight.reshape(-1, len(u))`, each step of the power iteration sets `v = W u / |W u|`
    and `u = W.T v / |W.T v|`. The estimate is `v.T W u`, in which `u` and `v` are constants. From
    Miyato et al., "Spectral Normalization for Generative Adversarial Networks" (2018).

    Args:
        weight: With its output features last. A weight of zeros stays 0, and leaves `u` as it is.
        u: One entry per output feature. Start from random numbers, then pass what was returned.
        steps: Steps of the iteration. With 0, as for inference, `u` is used but not changed. `v`
            still follows `weight`, whereas PyTorch in evaluation uses a stored one.

    Returns:
        The normalized weight and the new `u`, each in its own float dtype.

    Examples:
        >>> weight, u = fnops.spectral_norm([[4.0, 0.0], [0.0, 1.0]], [1.0, 1.0], steps=20)
        >>> print(weight.diagonal().round(3), u.round(3))
        [1.   0.25] [1. 0.]
    """
    weight, u = floating("weight", weight), lax.stop_gradient(floating("u", u))
    widths = [math.prod(weight.shape[axis:]) for axis in range(weight.ndim)]
    if u.ndim != 1 or len(u) not in widths or not len(u):
        raise ArgumentError(
            f"`u` has shape {u.shape}, but needs one entry per output feature, which are the last "
            f"axes of `weight` {weight.shape}; pass shape {weight.shape[-1:]}, or move them last"
        )
    steps = checked_count("steps", steps)

    peak = jnp.max(jnp.abs(widen(lax.stop_gradient(weight))), initial=0)
    peak = flush_subnormals(peak)
    scaled = widen(weight) / safe_divisor(peak)
    constant, split = masked(peak != 0, lax.stop_gradient(scaled)), widths.index(len(u))
    rows, columns = tuple(range(split)), tuple(range(split, weight.ndim))

    # Sums over axes: a matrix product is less precise on accelerators, and its reshape would not
    # suit every sharding.
    def left_of(right: Array) -> Array:
        return unit_vector(jnp.sum(constant * right, columns, keepdims=True), rows)

    def right_of(left: Array) -> Array:
        return unit_vector(jnp.sum(constant * left, rows, keepdims=True), columns)

    start = u.astype(scaled.dtype).reshape((1,) * split + weight.shape[split:])
    right = unit_vector(start, columns)
    left = left_of(right)
    if steps:
        left = lax.fori_loop(1, steps, lambda _, left: left_of(right_of(left)), left)
        right = right_of(left)
    sigma = jnp.sum(left * scaled * right)
    message = "spectral_norm: `u` is 0 or orthogonal to `weight`; start it from random numbers"
    result = nan_unless(
        (sigma != 0) | (peak == 0), scaled / jnp.where(sigma == 0, 1, sigma), message
    )
    new_u = (
        jnp.where(sigma == 0, start * jnp.ones_like(right), right).ravel().astype(u.dtype)
        if steps
        else u
    )
    return result.astype(weight.dtype), new_u
