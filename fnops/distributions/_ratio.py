"""Differences of log-probs."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.shapes import broadcast_shape, same_rank
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import masked
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import unify_varying
from fnops._special.corrected import with_precise_value
from fnops._special.exact import no_reassociate
from fnops.bijectors._bijector import aligned
from fnops.bijectors._composed import Chain
from fnops.bijectors._ratio import gaps
from fnops.distributions._arguments import checked_event
from fnops.distributions._events import added, summed
from fnops.distributions._family import Family, batch_like, prepared
from fnops.distributions._pairs import Rules, check_sharded_alike, is_built_in, peel, peeled
from fnops.distributions.combinators._draws import each_draw
from fnops.distributions.combinators._joint import Joint, total_of
from fnops.distributions.combinators._transformed import Transformed, unless_beyond

F = TypeVar("F", bound=Callable)
_RULES = Rules("register_log_prob_ratio")


@allows_scalar_transfers
def log_prob_ratio(p: Any, x: Any, q: Any, y: Any) -> Array:
    """`p.log_prob(x) - q.log_prob(y)`, without the cancellation.

    Two Normal, HalfNormal, MultivariateNormalDiag, Laplace, Exponential, Gamma, Poisson, Bernoulli,
    Binomial or Categorical have a closed form, whose error shrinks with the change. (The last three
    need both as `logits` or both as `probs`.) Other pairs are subtracted entry by entry, before
    `Independent`, `Transformed`, `Sharded` or `Joint` adds anything up.

    Examples:
        >>> counts = fnops.distributions.Poisson(1e6)
        >>> print(f"{fnops.distributions.log_prob_ratio(counts, 1001000, counts, 1001001):.7f}")
        0.0010005
    """
    with error_context("log_prob_ratio"):
        return _ratio(p, x, q, y)


def register_log_prob_ratio(p_class: type, q_class: type) -> Callable[[F], F]:
    """Decorates a function of `(p, x, q, y)` that `log_prob_ratio` is to use for two classes.

    Examples:
        >>> class Tilted(fnops.distributions.Distribution):
        ...     slope: float
        >>> @fnops.distributions.register_log_prob_ratio(Tilted, Tilted)
        ... def tilted_ratio(p, x, q, y):
        ...     return p.slope * (x - y) + (p.slope - q.slope) * y
        >>> print(fnops.distributions.log_prob_ratio(Tilted(2.0), 4.0, Tilted(2.0), 1.0))
        6.0
    """
    return _RULES.register(p_class, q_class)


def _ratio(p: Any, x: Any, q: Any, y: Any) -> Array:
    if rule := _RULES.find(p, q):
        return rule(p, x, q, y)
    for name, d in ("p", p), ("q", q):
        if not hasattr(d, "log_prob"):
            raise ArgumentTypeError(f"`{name}` is a {type(d).__name__}; pass a distribution")
    check_sharded_alike(p, q)
    if is_built_in(p, Joint) and is_built_in(q, Joint):
        return _of_joints(p, x, q, y)
    if _same_events(p, q) and (pair := peeled(p, q)):
        (p_entries, ndims, mesh_axes), (q_entries, _, _) = pair
        x, y = checked_event(x, p.event_shape), checked_event(y, q.event_shape, "y")
        return summed(_ratio(p_entries, x, q_entries, y), ndims, mesh_axes)
    if _same_events(p, q) and (is_built_in(p, Transformed) or is_built_in(q, Transformed)):
        return _of_transformed(p, x, q, y)
    if is_built_in(p, Family) and type(p).log_prob is type(q).log_prob and p._has_ratio:
        return _of_family(p, checked_event(x, ()), q, checked_event(y, (), "y"))
    return _subtracted(p.log_prob(x), q.log_prob(y))


def _same_events(p: Any, q: Any) -> bool:
    if any(getattr(d, "_has_parts", True) for d in (p, q)):
        return False
    return p.event_shape == q.event_shape


def _subtracted(ours: Array, theirs: Array) -> Array:
    broadcast_shape(**{"p.log_prob(x)": jnp.shape(ours), "q.log_prob(y)": jnp.shape(theirs)})
    return jnp.subtract(*aligned(ours, theirs))


def _of_joints(p: Joint, x: Any, q: Joint, y: Any) -> Array:
    return total_of(each_draw(lambda x, y: _part_ratios(p, x, q, y), [p, q], [x, y]))


def _part_ratios(p: Joint, x: Any, q: Joint, y: Any) -> dict[str, Array]:
    ours, theirs = p._given(x, guarded=True), q._given(y, guarded=True)
    ratios = {name: d.log_prob(x[name]) for name, d in ours.items() if name not in theirs}
    ratios |= {name: -d.log_prob(y[name]) for name, d in theirs.items() if name not in ours}
    for name in (name for name in ours if name in theirs):
        try:
            ratios[name] = _ratio(ours[name], x[name], theirs[name], y[name])
        except ArgumentError as error:
            raise ArgumentError(f"in part {name!r}, {error}") from None
    return ratios


def _of_transformed(p: Any, x: Any, q: Any, y: Any) -> Array:
    p, q = (
        d
        if is_built_in(d, Transformed)
        else object.__new__(Transformed)._set(distribution=d, bijector=Chain([]))
        for d in (p, q)
    )
    p, q = p._lossless(), q._lossless()
    (ours, x_beyond), (theirs, y_beyond) = p._way_back(x), q._way_back(y)
    (log_det, gap), u, v = gaps(ours, theirs), ours.values[-1], theirs.values[-1]
    ends = _subtracted(unless_beyond(x_beyond, u), unless_beyond(y_beyond, v))
    base = _ratio(p.distribution, u, q.distribution, v)
    rounding = _inverse_rounding(*lax.stop_gradient((p.distribution, u, v, gap)))
    ratio = added([base, rounding, p._over_event(added([log_det, ends]))])
    if not (p._depends_on_ends() or q._depends_on_ends()):
        return ratio
    near = jnp.logical_or(*same_rank(p._nears_an_end(ours), q._nears_an_end(theirs)))
    return jnp.where(near, _subtracted(p.log_prob(x), q.log_prob(y)), ratio)


def _inverse_rounding(p: Any, u: Array, v: Array, gap: Array) -> Array:
    """What the log-prob at `u` gains if `u - v` is not as rounded, but the small, precise `gap`."""
    entries, ndims, mesh_axes = peel(p)
    u, v, gap = unify_varying(jnp.broadcast_arrays(*aligned(u, v, gap)))
    if not is_built_in(entries, Family):
        return jnp.zeros((), u.dtype)
    miss = masked(jnp.abs(gap) < (jnp.abs(u) + jnp.abs(v)) / 16, gap - no_reassociate(u - v))
    _, gain = jax.jvp(entries.log_prob, (u,), (miss,))
    return summed(masked(jnp.isfinite(gain), gain), ndims, mesh_axes)


@jax.jit
def _of_family(p: Family, x: Array, q: Family, y: Array) -> Array:
    def like(p: Family, x: Array, q: Family, y: Array) -> Array:
        return batch_like(p, x) + batch_like(q, y)

    (p, q), (x, y) = prepared([p, q], [x, y])
    return with_auto_axes(_closed_form, like, p, x, q, y)


def _closed_form(p: Family, x: Array, q: Family, y: Array) -> Array:
    ours, theirs = p._checked(p._log_prob(x)), q._checked(q._log_prob(y))
    p, x, q, y = lax.stop_gradient((p, x, q, y))
    if (terms := p._ratio_terms(x, q, y)) is None:
        return ours - theirs
    # After a large change the terms themselves can cancel, and plain subtraction is the better.
    size, limit = sum(map(jnp.abs, terms)), jnp.abs(ours) + jnp.abs(theirs) + 4
    usable = (size < limit) & (limit < jnp.inf)
    return with_precise_value(
        *unify_varying((ours - theirs, sum(map(no_reassociate, terms)), usable))
    )
