"""What `kl_divergence` and `log_prob_ratio` share: registered rules, and unwrapping."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from fnops._core.errors import ArgumentError
from fnops.distributions._distribution import Distribution, acts_as, classes_sharing_log_prob
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._sharded import Sharded
from fnops.distributions.continuous._normal import Normal
from fnops.distributions.multivariate._multivariate_normal_diag import MultivariateNormalDiag

F = TypeVar("F", bound=Callable)


class Registry:
    """Users' rules, by pair of classes. A subclass inherits them unless it changes `log_prob`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rules: dict[tuple[type, type], Callable] = {}

    def register(self, p_class: type, q_class: type) -> Callable[[F], F]:
        if not (isinstance(p_class, type) and isinstance(q_class, type)):
            raise TypeError(f"{self._name}: got {p_class!r} and {q_class!r}; pass two classes")

        def decorate(rule: F) -> F:
            self._rules[p_class, q_class] = rule
            return rule

        return decorate

    def find(self, p: Any, q: Any) -> Callable | None:
        pairs = ((a, b) for a in classes_sharing_log_prob(p) for b in classes_sharing_log_prob(q))
        return next((self._rules[pair] for pair in pairs if pair in self._rules), None)


class Unwrapped(NamedTuple):
    """A distribution whose log-prob is that of `base`, summed over some last axes and mesh axes."""

    base: Any
    ndims: int = 0
    mesh_axes: tuple[Hashable, ...] = ()


def unwrap(d: Any) -> Unwrapped:
    """Takes off `Independent` and `Sharded`. A diagonal normal is an `Independent` of `Normal`."""
    if acts_as(d, Independent):
        inner = unwrap(d.distribution)
        return inner._replace(ndims=inner.ndims + d.event_ndims)
    if acts_as(d, Sharded):
        inner = unwrap(d.distribution)
        return inner._replace(mesh_axes=inner.mesh_axes + d.axis_name)
    if acts_as(d, MultivariateNormalDiag):
        return Unwrapped(Normal(d.loc, d.scale_diag), 1)
    return Unwrapped(d)


def unwrap_pair(p: Any, q: Any) -> tuple[Unwrapped, Unwrapped] | None:
    """Unwraps both. It gives None if neither has a wrapper, or if they sum over different axes."""
    a, b = unwrap(p), unwrap(q)
    same_axes = a.ndims == b.ndims and set(a.mesh_axes) == set(b.mesh_axes)
    return (a, b) if same_axes and (a.base is not p or b.base is not q) else None


def check_sharded_alike(p: Any, q: Any) -> None:
    p_axes, q_axes = (d._mesh_axes if isinstance(d, Distribution) else () for d in (p, q))
    if set(p_axes) != set(q_axes):
        raise ArgumentError(
            f"`p` is sharded over {p_axes} and `q` over {q_axes}; wrap both in `Sharded` with the "
            "same axes"
        )
