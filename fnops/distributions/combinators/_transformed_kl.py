"""The KL divergence between two `Transformed`: a bijector that both share does not change it."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.nondifferentiable import nondifferentiable_zeros
from fnops._core.dtypes import widen_alike
from fnops._core.promotion import promote
from fnops._core.shapes import pad_rank, same_rank
from fnops._core.values import nan_unless
from fnops._special.arithmetic import safe_reciprocal
from fnops.bijectors import Affine, Inverse, RationalQuadraticSpline
from fnops.distributions._distribution import Distribution, acts_as
from fnops.distributions._events import add_log_probs, sum_over_event
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._sharded import Sharded
from fnops.distributions.combinators._transformed import Transformed
from fnops.distributions.continuous._cauchy import Cauchy
from fnops.distributions.continuous._laplace import Laplace
from fnops.distributions.continuous._normal import Normal
from fnops.distributions.multivariate._multivariate_normal_diag import MultivariateNormalDiag

_UNEQUAL = "kl_divergence: two Transformed have a closed form only if their bijectors are equal"
_NO_GRADIENT = (
    "kl_divergence: two Transformed have no closed form for the gradient in their bijectors' "
    "parameters; if they share the bijector, pass `p.distribution` and `q.distribution`, and "
    "otherwise average over `p.sample_and_log_prob`"
)


def transformed_kl(p: Any, q: Any, kl: Callable[[Any, Any], Array]) -> Array:
    """`kl` of the two bases, or NaN where the bijectors' parameters differ.

    Leading `Affine` links may differ if the base of `p` can absorb them.
    """
    arrays = [x for x in jax.tree.leaves((p, q)) if isinstance(x, Array)]
    dtype = widen_alike(*arrays, jnp.asarray(0.0))[0].dtype
    links = p.bijector._links(), q.bijector._links()
    p_links, q_links = jax.tree.map(lambda x: jnp.asarray(x, dtype), links)
    base, absorbed = _absorb_affine_links(p.distribution, p_links, q_links)

    parameters = jax.tree.leaves(p_links[absorbed:]), jax.tree.leaves(q_links[absorbed:])
    originals = _original_parameters(p, absorbed), _original_parameters(q, absorbed)
    steps = zip(*parameters, *originals, _event_ranks(p, absorbed), strict=True)
    equal, gradient_guards = jnp.ones(jnp.broadcast_shapes(p.batch_shape, q.batch_shape), bool), []
    for a, b, original_a, original_b, rank in steps:
        a, b = pad_rank(promote(a, b), rank)
        equal = jnp.logical_and(*same_rank(equal, (a == b).all(range(-rank, 0))))
        # A parameter that both share has gradient 0. For two separate ones it is not known.
        if original_a is not original_b:
            zeros = nondifferentiable_zeros(a - b, _NO_GRADIENT)
            gradient_guards.append(sum_over_event(zeros, rank, p._mesh_axes))
    divergence = add_log_probs([kl(base, q.distribution), *gradient_guards])
    equal, divergence = same_rank(equal, divergence)
    return nan_unless(equal, divergence, _UNEQUAL)


def have_same_links(p: Any, q: Any) -> bool:
    """Whether both are `Transformed` by links of the same types and sizes."""
    if not (acts_as(p, Transformed) and acts_as(q, Transformed)):
        return False
    structures = [jax.tree.structure(d.bijector._links()) for d in (p, q)]
    return structures[0] == structures[1] and _own_shapes(p) == _own_shapes(q)


class _Broadcasts:
    """Marks a leaf that broadcasts with the value, and has `extra` more axes."""

    def __init__(self, _: Array, extra: int) -> None:
        self.extra = extra


def _marked_leaves(d: Transformed, start: int) -> list[Any]:
    return jax.tree.leaves(d.bijector._map_broadcast_leaves(_Broadcasts)._links()[start:])


def _event_ranks(d: Transformed, start: int) -> list[int]:
    """For each leaf of the links from `start` on, how many last axes are not batch axes."""
    rank, leaves = len(d.distribution.event_shape), _marked_leaves(d, start)
    return [rank + x.extra if isinstance(x, _Broadcasts) else jnp.ndim(x) for x in leaves]


def _own_shapes(d: Transformed) -> list[tuple[int, ...]]:
    """The sizes that do not broadcast: those of a conditioner's weights, and a spline's bins."""
    weights = [jnp.shape(x) for x in _marked_leaves(d, 0) if not isinstance(x, _Broadcasts)]
    links = [link.bijector if type(link) is Inverse else link for link in d.bijector._links()]
    return weights + [b.params.shape[-1:] for b in links if type(b) is RationalQuadraticSpline]


def _original_parameters(d: Transformed, start: int) -> list[Any]:
    """The parameters of the links from `start` on, as the very objects that the user passed."""
    return jax.tree.leaves(vars(d).get("_as_given", d.bijector)._links()[start:])


def _absorb_affine_links(base: Any, p_links: list, q_links: list) -> tuple[Distribution, int]:
    """Moves the difference between the leading `Affine` links into `base`, and counts them."""
    count = len(list(itertools.takewhile(lambda link: type(link) is Affine, p_links)))
    if count and (image := _affine_image(base, *_relative_map(p_links[:count], q_links[:count]))):
        return image, count
    return base, 0


def _relative_map(p_links: list[Affine], q_links: list[Affine]) -> tuple[Array, Array]:
    """The shift and scale of `p_links` and then the inverse of `q_links`: 0 and 1 if they agree."""
    shift, scale = 0.0, 1.0
    for p, q in reversed(promote(*zip(p_links, q_links, strict=True))):
        shift = (shift + (scale * p.shift - q.shift)) * safe_reciprocal(q.scale)
        scale = scale * p.scale / q.scale
    return jnp.asarray(shift), jnp.asarray(scale)


def _affine_image(d: Any, shift: Array, scale: Array) -> Distribution | None:
    """The distribution of `shift + scale * x`, if that stays in the family of `d`."""
    if type(d) in (Independent, Sharded):
        inner = _affine_image(d.distribution, shift, scale)
        return inner and d._replace(distribution=inner)
    if type(d) in (Normal, Laplace, Cauchy, MultivariateNormalDiag):
        loc, own_scale, shift, scale = promote(*jax.tree.leaves(d), shift, scale)
        return type(d)(shift + scale * loc, jnp.abs(scale) * own_scale)
    return None
