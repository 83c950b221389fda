"""A distribution's density on a part of its support, over that part's unconstrained values."""

import jax.numpy as jnp
from jax import Array

from fnops._core.promotion import promote
from fnops._core.values import masked
from fnops._special.log_space import log_add
from fnops._special.logistic import softplus
from fnops._special.logs import safe_log
from fnops._special.series import by_precision
from fnops.constraints import Constraint
from fnops.constraints._scalars import Interval, Positive
from fnops.distributions._distribution import Distribution
from fnops.distributions._events import add_log_probs
from fnops.distributions._quantiles import support_if_known
from fnops.distributions._unconstraining import unconstrained_log_prob


def restricted_log_prob(d: Distribution, part: Constraint, u: Array) -> Array:
    """`d.log_prob(x)` plus the log-det, where `x` is the value of `u` in the interval `part`."""
    whole = support_if_known(d)
    if isinstance(whole, Positive | Interval):
        return _through_own_values(d, whole, part, u)
    # Where `x` would overflow, a power tail goes on as a straight line in `u`.
    limit, (low, high) = by_precision(u, 80, 700), part._extent()
    u, low, high = promote(u, low, high)
    overflows = (jnp.abs(u) > limit) & jnp.isinf(jnp.where(u > 0, high, low))
    overflows &= jnp.isfinite(low) | jnp.isfinite(high)
    clipped = jnp.where(overflows, jnp.sign(u) * limit, u)
    at_clip, at_half = d.log_prob(part._constrain(jnp.stack([clipped, clipped / 2])))
    slope = masked(overflows & jnp.isfinite(at_clip), at_clip - at_half) / (limit / 2)
    log_det = part.bijector().forward_log_det_jacobian(u)
    return add_log_probs([at_clip, slope * masked(overflows, jnp.abs(u) - limit), log_det])


def _through_own_values(d: Distribution, whole: Constraint, part: Constraint, u: Array) -> Array:
    """Maps `u` to the unconstrained value of `whole`, without forming `x`, which may round.

    On an interval that value is `log(x - low) - log(high - x)`, and the log-det is
    `log(x - low) + log(high - x) - log(high - low)`, without the terms of an infinite bound.
    """
    u, low, high, first, last = promote(u, *part._extent(), *whole._extent())
    has_low, has_high, has_first, has_last = map(jnp.isfinite, (low, high, first, last))
    log_width = _log_gap(has_low & has_high, low, high)
    from_low = masked(has_low, jnp.where(has_high, log_width - softplus(-u), u))
    to_high = masked(has_high, jnp.where(has_low, log_width - softplus(u), -u))
    from_first = masked(has_first, log_add(_log_gap(has_first, first, low), from_low))
    to_last = masked(has_last, log_add(_log_gap(has_last, high, last), to_high))
    v = jnp.where(has_first | has_last, from_first - to_last, part._constrain(u))
    # At an edge that the two share, the large terms of the two log-dets are equal.
    log_det = masked(~(has_first & (low == first)), from_low - from_first)
    log_det += masked(~(has_last & (high == last)), to_high - to_last)
    log_det += _log_gap(has_first & has_last, first, last) - log_width
    return add_log_probs([unconstrained_log_prob(d, v), log_det])


def _log_gap(is_finite: Array, low: Array, high: Array) -> Array:
    return safe_log(jnp.where(is_finite, high - low, 1))
