"""The plain formulas of entrywise norms and of their gradients.

The entries are multiplied by a power of two that takes the largest near 1, so no power of them
leaves the range of the dtype. `kind` is "1", "2", "inf", or "p" for the order `p`.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.arithmetic import scaled_square
from fnops._special.logs import safe_log
from fnops._special.magnitudes import phase, pow2_scale
from fnops._special.norms.reduction import Reduction


def plain_norm(
    reduction: Reduction, arrays: list[Array], *, kind: str, p: Array | None
) -> tuple[Array, Array]:
    """The norm times a scale, and that scale."""
    max_abs = reduction.max(map(jnp.abs, arrays))
    scale = pow2_scale(max_abs)
    if kind == "1":
        return reduction.sum(jnp.abs(x) * scale for x in arrays), scale
    if kind == "2":
        return jnp.sqrt(reduction.sum(scaled_square(x, scale) for x in arrays)), scale
    # `reduction.max` may overlook a NaN, so this term brings it back.
    nan_or_zero = reduction.sum(masked(jnp.isnan(x), jnp.abs(x)) for x in arrays)
    if p is None:  # The order is "inf".
        return max_abs * scale + nan_or_zero, scale
    total, _ = _relative_power_sum(reduction, arrays, p)
    return max_abs * scale * total ** (1 / p) + nan_or_zero, scale


def norm_gradients(
    reduction: Reduction, arrays: list[Array], *, kind: str, unit: Callable[[Array], Array]
) -> list[Array]:
    """The gradient in each array, for the kinds but "p". `unit` divides an array by the norm."""
    if kind == "1":
        return list(map(phase, arrays))
    if kind == "2":
        return [jnp.where(jnp.isinf(x), jnp.sign(x.real).astype(x.dtype), unit(x)) for x in arrays]
    max_abs = reduction.max(map(jnp.abs, arrays))
    ties = reduction.sum((jnp.abs(x) == max_abs).astype(max_abs.dtype) for x in arrays)
    return [masked(jnp.abs(x) == max_abs, phase(x)) / ties.astype(x.dtype) for x in arrays]


def p_norm_gradients(
    reduction: Reduction, arrays: list[Array], *, p: Array, unit: Callable[[Array], Array]
) -> tuple[list[Array], Array]:
    """The gradients `sign(x) * (|x| / norm)**(p - 1)`, and the derivative of `log(norm)` in `p`."""
    total, log_ratios = _relative_power_sum(reduction, arrays, p)
    log_total = jnp.log(total)
    grads = [
        phase(x) * jnp.exp((p - 1) * (log - log_total / p)).astype(x.dtype)
        # This term is 0. It gives order 2 its second derivative at a zero entry.
        + masked((x == 0) & (p == 2), unit(x))
        for x, log in zip(arrays, log_ratios, strict=True)
    ]
    mean_log = reduction.sum(jnp.exp(p * log) * log for log in log_ratios) / total
    return grads, (mean_log - log_total / p) / p


def _relative_power_sum(
    reduction: Reduction, arrays: list[Array], p: Array
) -> tuple[Array, list[Array]]:
    """The sum of `(|x| / max_abs)**p`, which is at least 1, and each `log(|x| / max_abs)`.

    A zero entry gets the logarithm 0.
    """
    max_abs = reduction.max(map(jnp.abs, arrays))
    largest_float = jnp.finfo(max_abs.dtype).max
    max_abs = jnp.where(max_abs == 0, 1, jnp.minimum(max_abs, largest_float))
    log_ratios = [
        _log_over_max(jnp.where(x == 0, max_abs, jnp.minimum(jnp.abs(x), largest_float)), max_abs)
        for x in arrays
    ]
    pairs = zip(arrays, log_ratios, strict=True)
    total = reduction.sum(masked(x != 0, jnp.exp(p * log)) for x, log in pairs)
    return jnp.where(total == 0, 1, total), log_ratios


def _log_over_max(size: Array, peak: Array) -> Array:
    """`log(size / peak)` for positive sizes up to a constant `peak`, however far below it.

    Unlike `log_quotient`, it is finite for the subnormal numbers that a GPU keeps.
    """
    shrink = pow2_scale(peak)
    ratio = lax.stop_gradient(size) * shrink / (peak * shrink)
    log_size = safe_log(size)
    constant = lax.stop_gradient(log_size)
    value = jnp.where(ratio > 0, jnp.minimum(jnp.log(ratio), 0), constant - jnp.log(peak))
    return jnp.where(size == peak, 0, value) + (log_size - constant)
