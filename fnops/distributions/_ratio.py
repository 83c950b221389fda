"""Differences of log-probs. This file picks the rule, and `_ratio_terms` has a family's formula."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.transfers import allows_scalar_transfers
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import unify_varying
from fnops._special.corrected import with_precise_value
from fnops._special.exact import no_reassociate
from fnops.distributions._arguments import checked_event
from fnops.distributions._distribution import Distribution, acts_as
from fnops.distributions._events import sum_over_event
from fnops.distributions._family import Family
from fnops.distributions._pairs import Registry, check_sharded_alike, unwrap_pair
from fnops.distributions._parameters import batch_like, promote_families
from fnops.distributions.combinators._expanded import for_each_copy, without_copies
from fnops.distributions.combinators._transformed import Transformed
from fnops.distributions.combinators._transformed_ratio import subtract_log_probs, transformed_ratio
from fnops.distributions.models._draws import map_over_draws
from fnops.distributions.models._joint import Joint
from fnops.distributions.models._parts import Factor
from fnops.distributions.models._scores import Scores, parts_at, score, sum_over_parts

F = TypeVar("F", bound=Callable)
_RULES = Registry("register_log_prob_ratio")


@allows_scalar_transfers
def log_prob_ratio(p: Any, x: Any, q: Any, y: Any) -> Array:
    """`p.log_prob(x) - q.log_prob(y)`, without the cancellation.

    Two Normal, HalfNormal, MultivariateNormalDiag, Laplace, HalfCauchy, HalfStudentT, Exponential,
    Gamma, Pareto, Weibull, VonMises, Poisson, NegativeBinomial2, BetaBinomial, OrderedLogistic,
    DirichletMultinomial, LKJCholesky, Bernoulli, Binomial, Geometric, Categorical or
    RelaxedOneHotCategorical have a closed form, whose error shrinks with the change. (The last five
    need both as `logits` or both as `probs`.) So do the correlated normals. Other pairs are
    subtracted entry by entry, before `Independent`, `Transformed`, `Sharded` or `Joint` adds
    anything up.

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
    if without_copies(p) is not p or without_copies(q) is not q:
        return for_each_copy(_ratio(without_copies(p), x, without_copies(q), y), p, q)
    check_sharded_alike(p, q)
    if acts_as(p, Joint) and acts_as(q, Joint):
        ratios = map_over_draws(lambda x, y: _part_ratios(p, x, q, y), [p, q], [x, y])
        return sum_over_parts(ratios)
    if _have_same_event_shape(p, q):
        if pair := unwrap_pair(p, q):
            (p_base, ndims, mesh_axes), (q_base, _, _) = pair
            x, y = checked_event(x, p.event_shape), checked_event(y, q.event_shape, "y")
            return sum_over_event(_ratio(p_base, x, q_base, y), ndims, mesh_axes)
        if acts_as(p, Transformed) or acts_as(q, Transformed):
            return transformed_ratio(p, x, q, y, _ratio)
    if acts_as(p, Family) and type(p).log_prob is type(q).log_prob and p._has_ratio:
        return _family_ratio(p, checked_event(x, ()), q, checked_event(y, (), "y"))
    return subtract_log_probs(p.log_prob(x), q.log_prob(y))


def _have_same_event_shape(p: Any, q: Any) -> bool:
    """It is False for a `Joint`, and for another library's object that only has a `log_prob`."""
    if any(getattr(d, "_has_parts", True) for d in (p, q)):
        return False
    return p.event_shape == q.event_shape


@jax.jit
def _family_ratio(p: Family, x: Array, q: Family, y: Array) -> Array:
    def output_like(p: Family, x: Array, q: Family, y: Array) -> Array:
        return batch_like(p, x) + batch_like(q, y)

    (p, q), (x, y) = promote_families([p, q], [p._prepare_value(x), q._prepare_value(y)])
    return with_auto_axes(_closed_form, output_like, p, x, q, y)


def _closed_form(p: Family, x: Array, q: Family, y: Array) -> Array:
    """The sum of the family's `_ratio_terms`, with the derivatives of the plain difference."""
    log_p, log_q = p._nan_if_invalid(p._log_prob(x)), q._nan_if_invalid(q._log_prob(y))
    p, x, q, y = lax.stop_gradient((p, x, q, y))
    if (terms := p._ratio_terms(x, q, y)) is None:
        return log_p - log_q
    # After a large change the terms themselves can cancel, and plain subtraction is more precise.
    size, limit = sum(map(jnp.abs, terms)), jnp.abs(log_p) + jnp.abs(log_q) + 4
    use_terms = (size < limit) & (limit < jnp.inf)
    plain, precise = log_p - log_q, sum(map(no_reassociate, terms))
    return with_precise_value(*unify_varying((plain, precise, use_terms)))


def _part_ratios(p: Joint, x: Any, q: Joint, y: Any) -> Scores:
    """The ratio of each part, for one draw. A part that one model lacks counts as 0 there."""
    p_parts, q_parts = parts_at(p, x, safe_parents=True), parts_at(q, y, safe_parents=True)
    x, y = x | (p.observed or {}), y | (q.observed or {})

    def ratio(name: str, a: Any, b: Any) -> Array | None:
        if isinstance(a, Distribution) and isinstance(b, Distribution):
            try:
                return _ratio(a, x[name], b, y[name])
            except ArgumentError as error:
                raise ArgumentError(f"in part {name!r}, {error}") from None
        weights = [part.log_weight for part in (a, b) if isinstance(part, Factor)]
        if len(weights) == 2 and weights[0].shape == weights[1].shape:
            return sum_over_event(subtract_log_probs(*weights), weights[0].ndim)
        first = None if a is None else score(name, a, x)
        if b is None or (second := score(name, b, y)) is None:
            return first
        return -second if first is None else subtract_log_probs(first, second)

    return {name: ratio(name, p_parts.get(name), q_parts.get(name)) for name in p_parts | q_parts}
