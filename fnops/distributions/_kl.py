"""Kullback-Leibler divergences."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.nondifferentiable import nondifferentiable_zeros
from fnops._core.dtypes import widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.shapes import same_rank
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import nan_unless
from fnops._sharding.explicit import with_auto_axes
from fnops._special.quotients import safe_reciprocal
from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import aligned
from fnops.distributions._distribution import Distribution
from fnops.distributions._events import added, summed
from fnops.distributions._family import Family, prepared
from fnops.distributions._pairs import Rules, check_sharded_alike, is_built_in, peeled
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._joint import Joint, total_of
from fnops.distributions.combinators._sharded import Sharded
from fnops.distributions.combinators._transformed import Transformed
from fnops.distributions.continuous._cauchy import Cauchy
from fnops.distributions.continuous._laplace import Laplace
from fnops.distributions.continuous._normal import Normal
from fnops.distributions.multivariate._multivariate_normal import MultivariateNormal
from fnops.distributions.multivariate._multivariate_normal_diag import MultivariateNormalDiag

F = TypeVar("F", bound=Callable)
_RULES = Rules("register_kl")

_NO_GRADIENT = (
    "kl_divergence: two Transformed have no closed form for the gradient in their bijectors' "
    "parameters; if they share the bijector, pass `p.distribution` and `q.distribution`, and "
    "otherwise average over `p.sample_and_log_prob`"
)


class NoClosedFormError(NotImplementedError, TypeError, ValueError):
    """Code written for PyTorch or distrax catches the first, and that for our ops the others."""


@allows_scalar_transfers
def kl_divergence(p: Any, q: Any) -> Array:
    """The expectation under `p` of `p.log_prob(x) - q.log_prob(x)`, in closed form.

    It exists for two of one family other than Logistic and StudentT, and between the multivariate
    normals. It passes through `Independent`, `Sharded`, a `Joint` without parents, and two
    `Transformed` with equal bijectors. Their first `Affine` links may differ if the base is Normal,
    MultivariateNormalDiag, Laplace or Cauchy. A gradient in any other parameter of a bijector
    raises, unless both were built from one bijector. Families with a `total_count` need equal
    counts.

    Raises:
        NotImplementedError: For any other pair, unless `register_kl` has added it.

    Examples:
        >>> from fnops.distributions import Normal, kl_divergence
        >>> print(f"{kl_divergence(Normal(1e-4, 1.0), Normal(0.0, 1.0)):.3e}")
        5.000e-09
    """
    with error_context("kl_divergence"):
        return _divergence(p, q)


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


def _divergence(p: Any, q: Any) -> Array:
    if rule := _RULES.find(p, q):
        return rule(p, q)
    check_sharded_alike(p, q)
    if is_built_in(p, Joint) and is_built_in(q, Joint):
        parts = [*p.parts.values(), *q.parts.values()]
        if p.parts.keys() == q.parts.keys() and all(isinstance(d, Distribution) for d in parts):
            return total_of({name: _divergence(d, q.parts[name]) for name, d in p.parts.items()})
    elif isinstance(p, Distribution) and isinstance(q, Distribution):
        if not (p._has_parts or q._has_parts) and p.event_shape != q.event_shape:
            raise ArgumentError(
                f"`p` ({type(p).__name__}) has the event shape {p.event_shape} and `q` "
                f"({type(q).__name__}) {q.event_shape}; pass distributions of one shape"
            )
        if pair := peeled(p, q):
            (p_entries, ndims, mesh_axes), (q_entries, _, _) = pair
            return summed(_divergence(p_entries, q_entries), ndims, mesh_axes)
        if _have_a_formula(p, q):
            return _of_family(p, q)
        if _transformed_alike(p, q):
            return _of_transformed(p, q)
    raise NoClosedFormError(
        f"kl_divergence: no closed form is known for {type(p).__name__} and {type(q).__name__}; "
        "add one with `register_kl`, or average `log_prob_ratio(p, x, q, x)` over draws from `p`"
    )


def _have_a_formula(p: Any, q: Any) -> bool:
    if is_built_in(p, MultivariateNormal) and is_built_in(q, MultivariateNormal):
        return True
    same = is_built_in(p, Family) and type(p).log_prob is type(q).log_prob
    return same and type(p)._kl is not Family._kl


@jax.jit
def _of_family(p: Any, q: Any) -> Array:
    (p, q), _ = prepared([p, q], [])
    return with_auto_axes(
        lambda p, q: p._checked(q._checked(p._kl(q))), lambda p, q: p._zeros() + q._zeros(), p, q
    )


def _transformed_alike(p: Any, q: Any) -> bool:
    if not (is_built_in(p, Transformed) and is_built_in(q, Transformed)):
        return False
    return jax.tree.structure(p.bijector._links()) == jax.tree.structure(q.bijector._links())


def _of_transformed(p: Any, q: Any) -> Array:
    """A bijector that both share changes nothing. Their first `Affine` links may differ."""
    arrays = [x for x in jax.tree.leaves((p, q)) if isinstance(x, Array)]
    dtype = widen_alike(*arrays, jnp.asarray(0.0))[0].dtype
    base, links = p.distribution, (p.bijector._links(), q.bijector._links())
    ours, theirs = jax.tree.map(lambda x: jnp.asarray(x, dtype), links)
    count = len(list(itertools.takewhile(lambda link: type(link) is Affine, ours)))
    if count and (moved := _affine_image(base, *_relative(ours[:count], theirs[:count]))):
        base = moved
    else:
        count = 0
    shape, rank = jnp.broadcast_shapes(p._shape(), q._shape()), len(p.event_shape)
    equal, zeros = jnp.ones(shape, bool), []
    leaves = [jax.tree.leaves(links[count:]) for links in (ours, theirs)]
    given = [jax.tree.leaves(vars(d).get("_as_given", d.bijector)._links()[count:]) for d in (p, q)]
    for a, b, given_a, given_b in zip(*leaves, *given, strict=True):
        a, b = (jnp.broadcast_to(x, shape) for x in aligned(a, b))
        equal &= a == b
        if given_a is not given_b:
            zeros.append(summed(nondifferentiable_zeros(a - b, _NO_GRADIENT), rank, p._mesh_axes))
    equal = equal.all(range(len(shape) - rank, len(shape)))
    message = "kl_divergence: two Transformed have a closed form only if their bijectors are equal"
    equal, divergence = same_rank(equal, added([_divergence(base, q.distribution), *zeros]))
    return nan_unless(equal, divergence, message)


def _relative(ours: list[Affine], theirs: list[Affine]) -> tuple[Array, Array]:
    """The shift and scale of `ours` followed by the inverse of `theirs`: 0 and 1 if they agree."""
    shift, scale = 0.0, 1.0
    for p, q in reversed(aligned(*zip(ours, theirs, strict=True))):
        shift = (shift + (scale * p.shift - q.shift)) * safe_reciprocal(q.scale)
        scale = scale * p.scale / q.scale
    return jnp.asarray(shift), jnp.asarray(scale)


def _affine_image(d: Any, shift: Array, scale: Array) -> Distribution | None:
    """The distribution of `shift + scale * x`, if that stays in the family of `d`."""
    if type(d) in (Independent, Sharded):
        inner = _affine_image(d.distribution, shift, scale)
        return inner and d._replace(distribution=inner)
    if type(d) in (Normal, Laplace, Cauchy, MultivariateNormalDiag):
        loc, width, shift, scale = aligned(*jax.tree.leaves(d), shift, scale)
        return type(d)(shift + scale * loc, jnp.abs(scale) * width)
    return None
