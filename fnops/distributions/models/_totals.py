"""A faster `log_prob` for a part whose value is one event, which is all that a sampler asks for.

`log_prob` guards the gradient of each entry. Once the entries are summed, an impossible one makes
the whole gradient 0 and an invalid one makes it NaN, so a single test of the sum will do.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import unify_varying
from fnops._special.normal_tails import LOG_SQRT_2PI
from fnops._tuning.hints import keep_fused
from fnops.distributions._cpu import divide
from fnops.distributions._distribution import is_built_in
from fnops.distributions._family import Family, Partials
from fnops.distributions._log_prob import masked_log_density
from fnops.distributions._parameters import batch_like, promote_families
from fnops.distributions.combinators._expanded import Expanded
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.continuous._normal import Normal


def family_of_entries(part: Any, x: Any) -> Family | None:
    """The scalar family whose log-probs at `x` add up to that of `part`, if there is one."""
    family = part
    while type(family) in (Independent, Expanded):
        family = family.distribution
    if not (isinstance(family, Family) and is_built_in(family)) or family._parameter_ndims:
        return None
    is_one_event = part.batch_shape == () and jnp.shape(x) == part.event_shape and jnp.size(x) > 0
    return family if is_one_event and type(family)._log_prob is Family._log_prob else None


@jax.jit
def total_log_prob(family: Family, x: Array) -> Array:
    """`family.log_prob(x).sum()`, for an `x` to whose shape the parameters broadcast."""
    (family,), (x,) = promote_families([family], [x])
    return with_auto_axes(
        lambda d, x: _total(*unify_varying((d, x))), lambda d, x: batch_like(d, x).sum(), family, x
    )


@custom_jvp
def _total(family: Family, x: Array) -> Array:
    if isinstance(family, Normal):
        return _normal_total(family, x)
    # Without the hint, a CPU would take the last factor into the sum, and store its broadcast.
    return keep_fused(family._nan_if_invalid(masked_log_density(family, x))).sum()


@functools.partial(_total.defjvp, symbolic_zeros=True)
def _total_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (family, x), (dfamily, dx) = primals, tangents
    total = _total(family, x)
    if isinstance(family, Normal):
        partials = _normal_partials(family, x)
    else:
        partials = {n: jnp.broadcast_to(p, x.shape) for n, p in family._partials(x).items()}
    terms = [
        (tangent * masked(total != -jnp.inf, partials[name])).sum()
        for name, tangent in {"x": dx, **dfamily._parameters}.items()
        if not isinstance(tangent, SymbolicZero)
    ]
    one_or_nan = 1 + masked(jnp.isnan(total), total)
    return total, one_or_nan * sum(terms, jnp.zeros_like(total))


# A normal's value, and its derivative in `scale`, come from one sum of squares.


def _normal_total(d: Normal, x: Array) -> Array:
    _, squares, count = _normal_statistics(d, x)
    return -(squares / 2 + count * (jnp.log(d.scale) + LOG_SQRT_2PI)).sum()


def _normal_partials(d: Normal, x: Array) -> Partials:
    z, squares, count = _normal_statistics(d, x)
    inverse = divide(1, d.scale)
    return {"x": -z * inverse, "loc": z * inverse, "scale": (squares - count) * inverse}


def _normal_statistics(d: Normal, x: Array) -> tuple[Array, Array, int]:
    """`z`, and for each scale the sum of `z**2` and the number of its terms."""
    z = keep_fused(d._nan_if_invalid((x - d.loc) / d.scale))
    shared = [i for i in range(x.ndim) if not d.scale.ndim or d.scale.shape[i] == 1]
    return z, (z * z).sum(shared).reshape(d.scale.shape), x.size // d.scale.size
