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


def _power_iteration(weight: Array, u: Array, row_ndim: int, steps: int) -> tuple[Array, Array]:
    """Estimates the leading singular vectors `v` and `u`. Both broadcast against `weight`.

    The first `row_ndim` axes of `weight` are the matrix's rows. The products are written as sums
    over axes: a matmul is less precise on accelerators, and its reshape does not suit every mesh.
    """
    rows, columns = tuple(range(row_ndim)), tuple(range(row_ndim, weight.ndim))

    def next_v(u: Array) -> Array:  # W u / |W u|
        return unit_vector(jnp.sum(weight * u, columns, keepdims=True), rows)

    def next_u(v: Array) -> Array:  # W.T v / |W.T v|
        return unit_vector(jnp.sum(weight * v, rows, keepdims=True), columns)

    u = unit_vector(u, columns)
    v = next_v(u)
    if steps:
        v = lax.fori_loop(1, steps, lambda _, v: next_v(next_u(v)), v)
        u = next_u(v)
    return v, u


def _spectral_norm(weight: Array, u: Array, row_ndim: int, steps: int) -> tuple[Array, Array]:
    """`W / (v.T W u)` and the new `u`, in at least float32."""
    # The result does not depend on the weight's size, so it is first scaled to stay in range.
    max_abs = flush_subnormals(jnp.max(jnp.abs(widen(lax.stop_gradient(weight))), initial=0))
    weight = widen(weight) / safe_divisor(max_abs)
    constant = masked(max_abs != 0, lax.stop_gradient(weight))

    u = u.astype(weight.dtype).reshape((1,) * row_ndim + weight.shape[row_ndim:])
    v, new_u = _power_iteration(constant, u, row_ndim, steps)
    sigma = jnp.sum(v * weight * new_u)

    message = "spectral_norm: `u` is 0 or orthogonal to `weight`; start it from random numbers"
    valid = (sigma != 0) | (max_abs == 0)
    normalized = nan_unless(valid, weight / jnp.where(sigma == 0, 1, sigma), message)
    return normalized, jnp.where(sigma == 0, u * jnp.ones_like(new_u), new_u)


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
    normalized, new_u = _spectral_norm(weight, u, widths.index(len(u)), steps)
    new_u = new_u.ravel().astype(u.dtype) if steps else u
    return normalized.astype(weight.dtype), new_u
