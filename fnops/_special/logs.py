"""Logarithms of quotients, and the deviance, with no underflow and no cancellation near 1.

Each takes the power of two out of a quotient by its bits, and sums the series
`log((1 + s) / (1 - s)) = 2 s + 2 s**3 / 3 + ...` for the rest. The deviance is that series without
its first term, so both together cost about one logarithm.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.exact import no_reassociate, to_bits
from fnops._special.quotients import safe_reciprocal
from fnops._special.series import LOG_2_HIGH, LOG_2_LOW, by_precision, polynomial
from fnops._tuning.hints import keep_fused


def is_zero(x: Array) -> Array:
    """Whether a number that is not negative is 0 or subnormal, which CPUs and TPUs take for 0."""
    return x < jnp.finfo(x.dtype).tiny


def log_and_deviance(top: Array, bottom: Array, count: Array, excess: Array) -> tuple[Array, Array]:
    """`log(r)` and `excess - count * log(r)`, for `r = top / bottom = 1 + excess / count`.

    The first spelling of `r` is used far from 1, and the second near it. This has no derivatives,
    and the logarithm of 0 or infinity comes out large but finite.
    """
    twos, upper, lower = _reduced(top, bottom)
    near = jnp.abs(excess) < 0.3 * count
    s = keep_fused(
        jnp.where(near, excess, upper - lower) / jnp.where(near, 2 * count + excess, upper + lower)
    )
    rest = _odd_terms(s)
    log = jnp.where(near, 0, twos) * math.log(2) + (2 * s + rest)
    return log, jnp.where(near, excess * s - count * rest, excess - count * log)


def log_quotient(top: Array, bottom: Array, gap: Array | None = None) -> Array:
    """`log(top / bottom)`. Pass `gap` if `top - bottom` is known better than the two are."""
    return _log_quotient(top, bottom, top - bottom if gap is None else gap)


def deviance(count: Array, mean: Array, gap: Array | None = None) -> Array:
    """`count * log(count / mean) + mean - count`. `gap` is `mean - count`, if known better."""
    return _deviance(count, mean, mean - count if gap is None else gap)


def unit_deviance(top: Array, bottom: Array, gap: Array | None = None) -> Array:
    """`r - 1 - log(r)` for `r = top / bottom`. `gap` is as in `log_quotient`."""
    gap = top - bottom if gap is None else gap
    near, excess = jnp.abs(gap) < 0.3 * bottom, gap * safe_reciprocal(bottom)
    t = masked(near, excess)
    s = t / (2 + t)
    return jnp.where(near, t * s - _odd_terms(s), excess - log_quotient(top, bottom, gap))


@custom_jvp
def log_minus(x: Array, c: Array) -> Array:
    """`log(x) - c` for a finite `x`, without first rounding the logarithm."""
    twos, upper, lower = _reduced(x, jnp.ones((), x.dtype))
    s = keep_fused((upper - lower) / (upper + lower))
    value = no_reassociate(twos * LOG_2_HIGH - c) + (twos * LOG_2_LOW + (2 * s + _odd_terms(s)))
    return jnp.where(is_zero(x), -jnp.inf, value + 0 * x)


@log_minus.defjvp
def _log_minus_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return log_minus(*primals), tangents[0] * safe_reciprocal(primals[0]) - tangents[1]


@custom_jvp
def _log_quotient(top: Array, bottom: Array, gap: Array) -> Array:
    log, _ = log_and_deviance(top, bottom, bottom, gap)
    falls, rises = is_zero(top) | (bottom == jnp.inf), is_zero(bottom) | (top == jnp.inf)
    limit = jnp.where(falls, -jnp.inf, 0) + jnp.where(rises, jnp.inf, 0)
    return jnp.where(jnp.isnan(gap), gap, log + limit.astype(log.dtype))


@_log_quotient.defjvp
def _log_quotient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (top, bottom, _), (dtop, dbottom, _) = primals, tangents
    log = _log_quotient(*primals)
    return log, dtop * safe_reciprocal(top) - dbottom * safe_reciprocal(bottom) + jnp.zeros_like(
        log
    )


@custom_jvp
def _deviance(count: Array, mean: Array, gap: Array) -> Array:
    _, value = log_and_deviance(mean, count, count, gap)
    return jnp.where(is_zero(mean) & (count > 0), jnp.inf, value)


@_deviance.defjvp
def _deviance_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (count, mean, gap), (dcount, dmean, _) = primals, tangents
    log = _log_quotient(count, mean, -gap)
    by_mean = jnp.where(mean == 0, (count == 0).astype(gap.dtype), gap * safe_reciprocal(mean))
    return _deviance(*primals), dcount * masked(jnp.isfinite(log), log) + dmean * by_mean


def _reduced(top: Array, bottom: Array) -> tuple[Array, Array, Array]:
    """`k`, `u` and `v` with `top / bottom = 2**k * u / v`, and `u / v` from 2/3 to 3/2."""
    digits, one = jnp.finfo(top.dtype).nmant, to_bits(jnp.ones((), top.dtype))
    distance = to_bits(top) - to_bits(bottom)
    twos = (distance + (1 << (digits - 1))) >> digits
    lower = (to_bits(bottom) & ((1 << digits) - 1)) | one
    upper = lower + (distance - (twos << digits))
    upper, lower = (lax.bitcast_convert_type(bits, top.dtype) for bits in (upper, lower))
    return twos.astype(top.dtype), upper, lower


def _odd_terms(s: Array) -> Array:
    """`2 * (atanh(s) - s)` for `|s|` up to 1/5."""
    square = s * s
    return s * square * polynomial(square, [2 / k for k in range(3, by_precision(s, 11, 25), 2)])
