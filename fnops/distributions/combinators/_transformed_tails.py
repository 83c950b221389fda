"""The CDF of a `Transformed`, its logs and its inverse. A decreasing bijector swaps the tails."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.shapes import same_rank
from fnops._core.values import masked
from fnops.bijectors._paths import InversePath, all_increase, forward_to_ends, inverse_path
from fnops.distributions.combinators._simplify import simplify

if TYPE_CHECKING:
    from fnops.distributions.combinators._transformed import Transformed


def cdf(d: "Transformed", path: InversePath) -> Array:
    _check_is_elementwise(d, "cdf")
    x = _base_value(d, path)
    value = d.distribution.cdf(x)
    if (increases := all_increase(path.links)) is not True:
        log_tail = d.distribution.log_survival(x)
        # On the support's edge the log has no slope to give, but the difference has.
        is_small = (value > 0.5) & (log_tail > -jnp.inf)
        survival = jnp.where(is_small, jnp.exp(log_tail), 1 - value)
        value = jnp.where(*same_rank(jnp.asarray(increases), value, survival))
    return _beyond_range(path, value, below=0, above=1)


def log_cdf(d: "Transformed", path: InversePath) -> Array:
    _check_is_elementwise(d, "log_cdf")
    return _beyond_range(path, _log_tail(d, path, is_lower=True), below=-jnp.inf, above=0)


def log_survival(d: "Transformed", path: InversePath) -> Array:
    _check_is_elementwise(d, "log_survival")
    return _beyond_range(path, _log_tail(d, path, is_lower=False), below=0, above=-jnp.inf)


def quantile(d: "Transformed", lower: Array, upper: Array) -> Array:
    """The value at which the logs of the two tails are `lower` and `upper`."""
    _check_is_elementwise(d, "icdf")
    base, links = simplify(d.distribution, d.bijector._links())
    if (increases := all_increase(links)) is not True:
        increases, lower, upper = same_rank(jnp.asarray(increases), lower, upper)
        lower, upper = jnp.where(increases, lower, upper), jnp.where(increases, upper, lower)
    return forward_to_ends(links, base._inverse_tails(lower, upper))


def _check_is_elementwise(d: "Transformed", name: str) -> None:
    if d.bijector.event_ndims:
        d._raise_not_implemented(name)


def _log_tail(d: "Transformed", path: InversePath, *, is_lower: bool) -> Array:
    x, base = _base_value(d, path), d.distribution
    if (increases := all_increase(path.links)) is True:
        return base.log_cdf(x) if is_lower else base.log_survival(x)
    return jnp.where(*same_rank(jnp.asarray(increases) == is_lower, *base._log_tails(x)))


def _base_value(d: "Transformed", path: InversePath) -> Array:
    x = path.base_value
    if not (d.distribution._is_smooth_scalar and jax.tree.leaves(path.links)):
        return x
    # An infinite density on the support's edge would make NaN of the links' gradients.
    is_pole = lax.stop_gradient(d.distribution).log_prob(lax.stop_gradient(x)) == jnp.inf
    constant_links = lax.stop_gradient(path.links[::-1])
    return jnp.where(
        *same_rank(is_pole, inverse_path(constant_links, path.values[0]).base_value, x)
    )


def _beyond_range(path: InversePath, value: Array, *, below: float, above: float) -> Array:
    """`value` inside the bijector's range, and the limits outside it."""
    side, value = same_rank(path.side, value)
    limit = jnp.where(side > 0, above, below).astype(value.dtype)
    # The product keeps the NaN of invalid parameters outside the range too.
    return jnp.where(side == 0, value, limit + 0 * masked(~jnp.isinf(value), value))
