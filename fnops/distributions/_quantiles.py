"""The inverse of a CDF, from the logs of both tails of a probability."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import parameter, widen_alike
from fnops._core.errors import error_context
from fnops._core.promotion import promote
from fnops._core.shapes import broadcast_shape, same_rank
from fnops._core.values import any_across_vmap, masked, nan_unless
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import unify_varying
from fnops._special.arithmetic import safe_reciprocal, scale_tangent
from fnops._special.corrected import with_precise_value
from fnops._special.exact import to_bits
from fnops._special.exponentials import exp_or_infinity
from fnops._special.log_space import LOG_HALF, LogTails, log_divide
from fnops.constraints import Constraint

if TYPE_CHECKING:
    from fnops.distributions._distribution import Distribution

Bounds = tuple[ArrayLike, ArrayLike]


def checked_icdf(d: "Distribution", q: ArrayLike) -> Array:
    """The body of `Distribution.icdf`."""
    with error_context(f"{type(d).__name__}.icdf"):
        q = parameter("q", q)
        broadcast_shape(q=q.shape, batch_shape=_batch_shape_if_known(d))
        return _icdf(d, q)


@jax.jit
def _icdf(d: "Distribution", q: Array) -> Array:
    q, *_ = widen_alike(q, *map(jnp.asarray, jax.tree.leaves(d)))
    valid, message = (q >= 0) & (q <= 1), f"{type(d).__name__}.icdf: `q` must be from 0 to 1"
    # The first NaN is for the gradient in `q`, and the second for those in the parameters.
    nan_if_invalid, q = 0 * nan_unless(valid, q, message), jnp.where(valid, q, 0.5)
    if holds_integers(d):
        x = d._inverse_tails(*_allowing_for_rounding(q))
    else:
        x = d._inverse_tails(*LogTails.of_probability(q))
        x += _slope_at_ends(d, q, x) if d._is_smooth_scalar else 0
    valid, nan_if_invalid, x = same_rank(valid, nan_if_invalid.astype(x.dtype), x)
    return nan_unless(valid, x, message) + nan_if_invalid


def _allowing_for_rounding(q: Array) -> LogTails:
    """The tails of a little less than `q`, so that `icdf(cdf(k))` is `k` though `cdf` rounds."""
    info, is_lower = jnp.finfo(q.dtype), q < 0.5
    tail = jnp.where(is_lower, q, 1 - q + masked(q < 1, jnp.full_like(q, info.epsneg / 2)))
    log_tail = LogTails.of_probability(tail).lower
    slack = lax.stop_gradient(info.eps * (16 - 2 * masked(tail > 0, log_tail)))
    return LogTails.of_one(is_lower, log_tail + jnp.where(is_lower, -slack, slack))


def _slope_at_ends(d: "Distribution", q: Array, x: Array) -> Array:
    """A term whose value is 0. At a finite end of the support, it has the derivative in `q`."""
    log_density = lax.stop_gradient(d).log_prob(lax.stop_gradient(x))
    q, x = same_rank(q, x)
    at_end = ((q == 0) | (q == 1)) & jnp.isfinite(x)
    return scale_tangent(masked(at_end, jnp.exp(-log_density)), q - lax.stop_gradient(q))


def invert_between(bounds: Bounds, invert: Callable[[LogTails], Array], tails: LogTails) -> Array:
    """`invert(tails)` kept within the bounds, which are the results for probabilities 0 and 1."""
    at_low, at_high = tails.lower == -jnp.inf, tails.upper == -jnp.inf
    x = invert(LogTails(*(jnp.where(at_low | at_high, LOG_HALF, tail) for tail in tails)))
    at_low, at_high, x, low, high = same_rank(
        at_low, at_high, x, *(jnp.asarray(bound, x.dtype) for bound in bounds)
    )
    outside = (x < low) | (x > high)
    x = with_precise_value(*unify_varying(jnp.broadcast_arrays(x, jnp.clip(x, low, high), outside)))
    return jnp.where((at_low | at_high) & ~jnp.isnan(x), jnp.where(at_low, low, high), x)


@jax.jit
def numerical_inverse(d: "Distribution", tails: LogTails) -> Array:
    """`Distribution._inverse_tails`, for any distribution that has a `cdf`."""
    like = jax.eval_shape(d.log_cdf, tails.lower)

    def invert(d: "Distribution", tails: LogTails) -> Array:
        return invert_between(extent(d), lambda t: search(d, t, like.shape), tails)

    tails = LogTails(*promote(*tails, jnp.zeros((), like.dtype))[:2])
    return with_auto_axes(invert, lambda d, tails: d.log_cdf(tails.lower), d, tails)


def search(d: "Distribution", tails: LogTails, shape: tuple[int, ...]) -> Array:
    """The least value, of that shape, at which `d` reaches a probability between 0 and 1."""
    tails = LogTails(*(jnp.broadcast_to(tail, shape) for tail in tails))
    d, tails = unify_varying((jax.tree.map(jnp.asarray, d), tails))
    return _bisect(*lax.stop_gradient((d, tails))) if holds_integers(d) else _root(d, tails)


def extent(d: "Distribution") -> Bounds:
    """Bounds on the values of `d`, which are infinite if it does not say."""
    support = support_if_known(d)
    return (-jnp.inf, jnp.inf) if support is None else support._extent()


def holds_integers(d: "Distribution") -> bool:
    return (support := support_if_known(d)) is not None and support._holds_integers


def support_if_known(d: "Distribution") -> Constraint | None:
    try:
        support = d.support
    except NotImplementedError:
        return None
    return support if isinstance(support, Constraint) else None


def _batch_shape_if_known(d: "Distribution") -> tuple[int, ...]:
    try:
        return d.batch_shape
    except NotImplementedError:
        return ()


def _excess(d: "Distribution", x: Array, tails: LogTails) -> Array:
    """How far the CDF at `x` is past the probability, in the log of its smaller tail."""
    lower, upper = (tail.astype(x.dtype) for tail in d._log_tails(x))
    return jnp.where(tails.is_lower_half, lower - tails.lower, tails.upper - upper)


def _bisect(d: "Distribution", tails: LogTails) -> Array:
    """Halves the number of floats in a bracket, and so takes at most one step for each bit."""
    zeros, is_count = jnp.zeros_like(tails.lower), holds_integers(d)
    low, high = (jnp.broadcast_to(jnp.asarray(b, zeros.dtype), zeros.shape) for b in extent(d))

    def middle(below: Array, above: Array) -> Array:
        first, last = _rank(below), _rank(above)
        x = _from_rank((first >> 1) + (last >> 1) + (first & last & 1), zeros.dtype)
        return jnp.maximum(jnp.floor(x), jnp.floor(below) + 1) if is_count else x

    def is_open(below: Array, above: Array) -> Array:
        x = middle(below, above)
        return (below < x) & (x < above)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        below, above, is_nan = state
        x, moves = middle(below, above), is_open(below, above)
        excess = _excess(d, x, tails)
        # A user's formula may be NaN at either extreme. The search then turns towards 1.
        reached = moves & jnp.where(jnp.isnan(excess), x > 0, excess >= 0)
        is_nan = jnp.where(reached | (moves & (above == high)), jnp.isnan(excess), is_nan)
        return jnp.where(moves & ~reached, x, below), jnp.where(reached, x, above), is_nan

    before_low = jnp.minimum(low - 1, low - jnp.abs(low)) if is_count else just_below(low)
    start = before_low + zeros, high + zeros, jnp.isnan(tails.lower + low + high)
    _, x, is_nan = lax.while_loop(lambda s: any_across_vmap(is_open(*s[:2])), step, start)
    x = jnp.where((x == jnp.finfo(x.dtype).min) & (low < x), low, x)
    return x + 0 * masked(is_nan, jnp.full_like(x, jnp.inf))


def just_below(x: Array) -> Array:
    """The float before `x`, as a constant."""
    x = lax.stop_gradient(x)
    return jnp.where(x == -jnp.inf, x, _from_rank(_rank(x) - 1, x.dtype))


def _rank(x: Array) -> Array:
    """The place of `x` among the floats that are not subnormal, counted from 0."""
    size = jnp.maximum(to_bits(jnp.abs(x)) - ((1 << jnp.finfo(x.dtype).nmant) - 1), 0)
    return jnp.where(x < 0, -size, size)


def _from_rank(rank: Array, dtype: Any) -> Array:
    bits = masked(rank != 0, jnp.abs(rank) + ((1 << jnp.finfo(dtype).nmant) - 1))
    size = lax.bitcast_convert_type(bits, dtype)
    return jnp.where(rank < 0, -size, size)


_root = custom_jvp(_bisect)


@_root.defjvp
def _root_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The implicit function theorem, for the root of `_excess`. An atom does not move."""
    x = _root(*primals)
    d, tails = primals
    excess, change = jax.jvp(lambda d, tails: _excess(d, x, tails), primals, tangents)
    if not d._is_smooth_scalar:
        _, slope = jax.jvp(lambda x: _excess(d, x, tails), (x,), (jnp.ones_like(x),))
        return x, -change * safe_reciprocal(slope)
    # The slope is the density over the tail, which saves differentiating the tail again.
    log_tail = tails.smaller + jnp.where(tails.is_lower_half, excess, -excess)
    log_ratio = log_divide(log_tail, d.log_prob(x))
    return x, -change * jnp.minimum(exp_or_infinity(log_ratio), jnp.finfo(x.dtype).max)
