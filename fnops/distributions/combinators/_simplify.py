"""Rewrites a bijector's links so that they pass through fewer values that can round to an end.

`Exp` followed by `Inverse(Exp())` underflows at -200, though together they are the identity.
"""

import functools
from collections.abc import Hashable

from jax import Array

from fnops.bijectors import Bijector, Exp, Inverse, Sigmoid, Softplus, Tanh
from fnops.bijectors._events import OntoSet
from fnops.distributions._distribution import Distribution, Shape
from fnops.distributions._quantiles import support_if_known
from fnops.distributions._unconstraining import unconstrained_log_prob
from fnops.distributions.combinators._log_space import in_log_space


def simplify(base: Distribution, links: list[Bijector]) -> tuple[Distribution, list[Bijector]]:
    """A base and links that make the same distribution, with fewer bounded values on the way.

    The log of a Gamma, for one, is a family of its own, whose draws and log-probs never underflow.
    """
    from fnops.distributions.combinators._transformed import Transformed  # It imports this file.

    while links and unconstrains(links[0]) and type(base) is Transformed:
        base, links = base.distribution, base.bijector._links() + links
    if links and unconstrains(links[0]):
        # Inside a mixture or an `Independent`, the first link meets the families themselves.
        apply_first_link = functools.partial(Transformed, bijector=links[0])
        if (pushed_down := base._map_components(apply_first_link)) is not None:
            base, links = pushed_down, links[1:]
        elif log_space := in_log_space(base):
            unconstrained, constrain = log_space
            if fuse_pair(constrain, links[0]) is not None:
                base, links = unconstrained, [constrain, *links]
    return base, fuse_links(links)


def unconstrained_base(base: Distribution, link: Bijector) -> Distribution | None:
    """`base` after `link`, if that undoes its support's map, as `Inverse(Simplex())` may."""
    if not (type(link) is Inverse and isinstance(link.bijector, OntoSet)):
        return None
    if (support := support_if_known(base)) is None or support._holds_integers:
        return None
    undoes = list(map(type, support.bijector()._links())) == [type(link.bijector)]
    return _Unconstrained(base, link) if undoes else None


class _Unconstrained(Distribution):
    """Scores the unconstrained values of `distribution`, to which `link` takes its draws."""

    distribution: Distribution
    link: Bijector

    def log_prob(self, x: Array) -> Array:
        return unconstrained_log_prob(self.distribution, x)

    @property
    def batch_shape(self) -> Shape:
        return self.distribution.batch_shape

    @property
    def event_shape(self) -> Shape:
        return self.link._forward_shape(self.distribution.event_shape)

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes


def unconstrains(link: Bijector) -> bool:
    """Whether `link` is the inverse of a built-in map onto a bounded range, as `log` is."""
    return type(link) is Inverse and type(link.bijector) in (Exp, Softplus, Sigmoid, Tanh)


def fuse_pair(first: Bijector, second: Bijector) -> list[Bijector] | None:
    """Links that do what `first` and then `second` do, with no bounded value in between."""
    if not (isinstance(second, Inverse) and unconstrains(second)):
        return None
    inverted = second.bijector
    if type(first) is type(inverted):
        return []
    if type(first) not in (Exp, Softplus, Sigmoid) or type(inverted) not in (Exp, Softplus):
        return None
    # The two meet at the logarithm of the bounded value.
    to_log, from_log = first._log_of_forward() or [], inverted._log_of_forward() or []
    return [*to_log, *map(Inverse, reversed(from_log))]


def fuse_links(links: list[Bijector]) -> list[Bijector]:
    """Applies `fuse_pair` to neighbours, from the first link to the last."""
    fused: list[Bijector] = []
    for link in links:
        if fused and (replacement := fuse_pair(fused[-1], link)) is not None:
            fused[-1:] = replacement
        else:
            fused.append(link)
    return fused
