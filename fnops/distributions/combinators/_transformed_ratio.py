"""`log_prob_ratio` for a `Transformed`, link by link."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.promotion import promote
from fnops._core.shapes import broadcast_shape, same_rank
from fnops._core.values import masked
from fnops._sharding.varying import unify_varying
from fnops._special.exact import no_reassociate
from fnops.bijectors import Chain
from fnops.bijectors._ratio import differences_along, line_up
from fnops.distributions._distribution import acts_as
from fnops.distributions._events import add_log_probs, sum_over_event
from fnops.distributions._family import Family
from fnops.distributions._pairs import unwrap
from fnops.distributions.combinators._saturation import (
    is_sensitive_to_saturation,
    saturates,
    stable_forms,
)
from fnops.distributions.combinators._transformed import Transformed


def transformed_ratio(p: Any, x: Any, q: Any, y: Any, ratio_of: Callable[..., Array]) -> Array:
    """The ratio of the bases at the inverses `u` and `v`, plus the difference of the log-dets."""
    p, q = (stable_forms(_as_transformed(d))[0] for d in (p, q))
    p_path, q_path = p._inverse_path(x), q._inverse_path(y)
    if not line_up(p_path, q_path):
        return subtract_log_probs(p.log_prob(x), q.log_prob(y))
    u, v, ndims = p_path.base_value, q_path.base_value, len(p.distribution.event_shape)
    log_det, gap = differences_along(p_path, q_path, ndims)
    penalty = subtract_log_probs(p_path.range_penalty(ndims), q_path.range_penalty(ndims))
    base_ratio = ratio_of(p.distribution, u, q.distribution, v)
    correction = _rounding_correction(*lax.stop_gradient((p.distribution, u, v, gap)))
    log_det = p._sum_over_shards(add_log_probs([log_det, penalty]))
    ratio = add_log_probs([base_ratio, correction, log_det])
    if not (is_sensitive_to_saturation(p) or is_sensitive_to_saturation(q)):
        return ratio
    # `log_prob` knows what to do where an inverse saturates.
    saturated = same_rank(saturates(p, p_path, margin=True), saturates(q, q_path, margin=True))
    return jnp.where(
        jnp.logical_or(*saturated), subtract_log_probs(p.log_prob(x), q.log_prob(y)), ratio
    )


def _rounding_correction(p: Any, u: Array, v: Array, gap: Array) -> Array:
    """A first-order correction to `p.log_prob(u)` for the rounding of the inverses `u` and `v`.

    `gap` is their true difference. It is used only where it is small, and so precise.
    """
    base, ndims, mesh_axes = unwrap(p)
    u, v, gap = unify_varying(jnp.broadcast_arrays(*promote(u, v, gap)))
    if not acts_as(base, Family):
        return jnp.zeros((), u.dtype)
    error = masked(jnp.abs(gap) < (jnp.abs(u) + jnp.abs(v)) / 16, gap - no_reassociate(u - v))
    _, correction = jax.jvp(base.log_prob, (u,), (error,))
    return sum_over_event(masked(jnp.isfinite(correction), correction), ndims, mesh_axes)


def subtract_log_probs(log_p: Array, log_q: Array) -> Array:
    broadcast_shape(**{"p.log_prob(x)": jnp.shape(log_p), "q.log_prob(y)": jnp.shape(log_q)})
    return jnp.subtract(*promote(log_p, log_q))


def _as_transformed(d: Any) -> Transformed:
    """Wraps `d` in the identity. `__init__` is skipped, since it refuses a discrete `d`."""
    if acts_as(d, Transformed):
        return d
    return object.__new__(Transformed)._set(distribution=d, bijector=Chain([]))
