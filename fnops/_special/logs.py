"""Logarithms that keep their digits, and which one to use.

- `safe_log(x)` is the default. It is `jnp.log`, with derivatives that are 0 at 0 and that
  do not overflow early.
- `log_quotient(x, y)` is `log(x / y)`. Use it where the quotient may be near 1, or out of range.
- `log_minus(x, c)` is `log(x) - c`. Use it where the two nearly cancel. `log_quotient(x, exp(c))`
  would not do, since `exp(c)` rounds.
- `quick_log(x)`, in quick_log.py, is `jnp.log` in fewer CPU instructions, and has no derivatives.
  Use it only where a benchmark shows that the logarithm is most of a loop's time.
  `benchmarks/distributions.py` times it beside `jnp.log`.

The functions here read a quotient's power of two from its bits. For the rest they sum the series
`log((1 + s) / (1 - s)) = 2 s + 2 s**3 / 3 + ...`. The Poisson deviance is that series without its
first term, so the two together cost about one logarithm.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import no_reassociate, to_bits
from fnops._special.series import LOG_2_HIGH, LOG_2_LOW, by_precision, polynomial
from fnops._tuning.hints import keep_fused


def is_zero(x: Array) -> Array:
    """Whether a number that is not negative is 0 or subnormal, which CPUs and TPUs take for 0."""
    return x < jnp.finfo(x.dtype).tiny


@custom_jvp
def safe_log(x: Array) -> Array:
    """`log(x)`, with all derivatives 0 at 0."""
    return jnp.log(x)


safe_log.defjvps(lambda dx, _, x: dx * safe_reciprocal(x))


def log_and_deviance(x: Array, y: Array, count: Array, excess: Array) -> tuple[Array, Array]:
    """`log(r)` and `excess - count * log(r)`, for `r = x / y = 1 + excess / count`.

    The first spelling of `r` is used far from 1, and the second near it. This has no derivatives,
    and the logarithm of 0 or infinity comes out large but finite.
    """
    exponent, u, v = _reduce_range(x, y)
    near = jnp.abs(excess) < 0.3 * count
    s = keep_fused(jnp.where(near, excess, u - v) / jnp.where(near, 2 * count + excess, u + v))
    remainder = _atanh_remainder(s)
    log = jnp.where(near, 0, exponent) * math.log(2) + (2 * s + remainder)
    return log, jnp.where(near, excess * s - count * remainder, excess - count * log)


def log_quotient(x: Array, y: Array, gap: Array | None = None) -> Array:
    """`log(x / y)`. Pass `gap` if `x - y` is known more precisely than `x` and `y` are."""
    return _log_quotient(x, y, x - y if gap is None else gap)


@custom_jvp
def _log_quotient(x: Array, y: Array, gap: Array) -> Array:
    log, _ = log_and_deviance(x, y, y, gap)
    vanishes, diverges = is_zero(x) | (y == jnp.inf), is_zero(y) | (x == jnp.inf)
    limit = jnp.where(vanishes, -jnp.inf, 0) + jnp.where(diverges, jnp.inf, 0)
    return jnp.where(jnp.isnan(gap), gap, log + limit.astype(log.dtype))


@_log_quotient.defjvp
def _log_quotient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, y, _), (dx, dy, _) = primals, tangents
    log = _log_quotient(*primals)
    return log, dx * safe_reciprocal(x) - dy * safe_reciprocal(y) + jnp.zeros_like(log)


@custom_jvp
def log_minus(x: Array, c: Array) -> Array:
    """`log(x) - c` for a finite `x`, without first rounding the logarithm."""
    exponent, u, v = _reduce_range(x, jnp.ones((), x.dtype))
    s = keep_fused((u - v) / (u + v))
    high = no_reassociate(exponent * LOG_2_HIGH - c)
    value = high + (exponent * LOG_2_LOW + (2 * s + _atanh_remainder(s)))
    return jnp.where(is_zero(x), -jnp.inf, value + 0 * x)  # `0 * x` lets a NaN through.


@log_minus.defjvp
def _log_minus_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, c), (dx, dc) = primals, tangents
    return log_minus(x, c), dx * safe_reciprocal(x) - dc


def deviance(count: Array, mean: Array, gap: Array | None = None) -> Array:
    """`count * log(count / mean) + mean - count`. `gap` is `mean - count`, if known better."""
    return _deviance(count, mean, mean - count if gap is None else gap)


@custom_jvp
def _deviance(count: Array, mean: Array, gap: Array) -> Array:
    _, value = log_and_deviance(mean, count, count, gap)
    return jnp.where(is_zero(mean) & (count > 0), jnp.inf, value)


@_deviance.defjvp
def _deviance_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (count, mean, gap), (dcount, dmean, _) = primals, tangents
    log = _log_quotient(count, mean, -gap)
    mean_partial = jnp.where(mean == 0, (count == 0).astype(gap.dtype), gap * safe_reciprocal(mean))
    return _deviance(*primals), dcount * masked(jnp.isfinite(log), log) + dmean * mean_partial


def unit_deviance(x: Array, y: Array, gap: Array | None = None) -> Array:
    """`r - 1 - log(r)` for `r = x / y`. `gap` is as in `log_quotient`."""
    gap = x - y if gap is None else gap
    near, excess = jnp.abs(gap) < 0.3 * y, gap * safe_reciprocal(y)
    t = masked(near, excess)
    s = t / (2 + t)
    return jnp.where(near, t * s - _atanh_remainder(s), excess - log_quotient(x, y, gap))


def _reduce_range(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """`exponent`, `u` and `v` with `x / y = 2**exponent * u / v`, and `u / v` from 2/3 to 3/2."""
    mantissa_bits, one = jnp.finfo(x.dtype).nmant, to_bits(jnp.ones((), x.dtype))
    distance = to_bits(x) - to_bits(y)
    exponent = (distance + (1 << (mantissa_bits - 1))) >> mantissa_bits
    v = (to_bits(y) & ((1 << mantissa_bits) - 1)) | one
    u = v + (distance - (exponent << mantissa_bits))
    u, v = (lax.bitcast_convert_type(bits, x.dtype) for bits in (u, v))
    return exponent.astype(x.dtype), u, v


def _atanh_remainder(s: Array) -> Array:
    """`2 * (atanh(s) - s)` for `|s|` up to 1/5."""
    square = s * s
    return s * square * polynomial(square, [2 / k for k in range(3, by_precision(s, 11, 25), 2)])
