"""Kullback-Leibler divergences. This file picks the rule, and a family's `_kl` has its formula."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array

from fnops._core.errors import ArgumentError, error_context
from fnops._core.transfers import allows_scalar_transfers
from fnops._sharding.explicit import with_auto_axes
from fnops.distributions._distribution import Distribution, acts_as
from fnops.distributions._events import sum_over_event
from fnops.distributions._family import Family
from fnops.distributions._pairs import Registry, check_sharded_alike, unwrap_pair
from fnops.distributions._parameters import promote_families
from fnops.distributions.combinators._expanded import for_each_copy, without_copies
from fnops.distributions.combinators._transformed_kl import have_same_links, transformed_kl
from fnops.distributions.models._joint import Joint
from fnops.distributions.models._scores import sum_over_parts
from fnops.distributions.multivariate._multivariate_normal import VectorNormal

F = TypeVar("F", bound=Callable)
_RULES = Registry("register_kl")


class NoClosedFormError(NotImplementedError, TypeError, ValueError):
    """Code for PyTorch or distrax catches the first base class, and code for fnops the others."""


@allows_scalar_transfers
def kl_divergence(p: Any, q: Any) -> Array:
    """The expectation under `p` of `p.log_prob(x) - q.log_prob(x)`, in closed form.

    It exists between the multivariate normals, and for two of one family other than Logistic,
    StudentT, HalfStudentT, BetaBinomial, DirichletMultinomial and RelaxedOneHotCategorical. It
    passes through `expand`, `Independent`, `Sharded`, a `Joint` without parents, and two
    `Transformed` with equal bijectors. Their first `Affine` links may differ if the base is Normal,
    MultivariateNormalDiag, Laplace or Cauchy. A gradient in any other parameter of a bijector
    raises, unless both were built from one bijector. Families with a `total_count` need equal
    counts, and two NegativeBinomial2 equal concentrations.

    Raises:
        NotImplementedError: For any other pair, unless `register_kl` has added it.

    Examples:
        >>> from fnops.distributions import Normal, kl_divergence
        >>> print(f"{kl_divergence(Normal(1e-4, 1.0), Normal(0.0, 1.0)):.3e}")
        5.000e-09
    """
    with error_context("kl_divergence"):
        return _kl(p, q)


def register_kl(p_class: type, q_class: type) -> Callable[[F], F]:
    """Decorates a function of `(p, q)` that `kl_divergence` is to use for two classes.

    Examples:
        >>> from fnops.distributions import Distribution, Poisson, kl_divergence, register_kl
        >>> class Sure(Distribution):
        ...     value: float
        >>> @register_kl(Sure, Poisson)
        ... def sure_from_poisson(p, q):
        ...     return -q.log_prob(p.value)
        >>> print(kl_divergence(Sure(0), Poisson(2.0)))
        2.0
    """
    return _RULES.register(p_class, q_class)


def _kl(p: Any, q: Any) -> Array:
    if rule := _RULES.find(p, q):
        return rule(p, q)
    if without_copies(p) is not p or without_copies(q) is not q:
        return for_each_copy(_kl(without_copies(p), without_copies(q)), p, q)
    check_sharded_alike(p, q)
    if acts_as(p, Joint) and acts_as(q, Joint):
        parts = [*p.parts.values(), *q.parts.values()]
        is_plain = not (p.observed or q.observed) and all(
            isinstance(d, Distribution) for d in parts
        )
        if is_plain and p.parts.keys() == q.parts.keys():
            return sum_over_parts({name: _kl(d, q.parts[name]) for name, d in p.parts.items()})
    elif isinstance(p, Distribution) and isinstance(q, Distribution):
        _check_same_event_shape(p, q)
        if pair := unwrap_pair(p, q):
            (p_base, ndims, mesh_axes), (q_base, _, _) = pair
            return sum_over_event(_kl(p_base, q_base), ndims, mesh_axes)
        if _have_closed_form(p, q):
            return _family_kl(p, q)
        if have_same_links(p, q):
            return transformed_kl(p, q, _kl)
    raise NoClosedFormError(
        f"kl_divergence: no closed form is known for {type(p).__name__} and {type(q).__name__}; "
        "add one with `register_kl`, or average `log_prob_ratio(p, x, q, x)` over draws from `p`"
    )


def _check_same_event_shape(p: Distribution, q: Distribution) -> None:
    if not (p._has_parts or q._has_parts) and p.event_shape != q.event_shape:
        raise ArgumentError(
            f"`p` ({type(p).__name__}) has the event shape {p.event_shape} and `q` "
            f"({type(q).__name__}) {q.event_shape}; pass distributions of one shape"
        )


def _have_closed_form(p: Any, q: Any) -> bool:
    if acts_as(p, VectorNormal) and acts_as(q, VectorNormal):
        return True
    same_family = acts_as(p, Family) and type(p).log_prob is type(q).log_prob
    return same_family and type(p)._kl is not Family._kl


@jax.jit
def _family_kl(p: Any, q: Any) -> Array:
    def kl(p: Family, q: Family) -> Array:
        return p._nan_if_invalid(q._nan_if_invalid(p._kl(q)))

    def output_like(p: Family, q: Family) -> Array:
        return p._batch_zeros() + q._batch_zeros()

    (p, q), _ = promote_families([p, q], [])
    return with_auto_axes(kl, output_like, p, q)
