"""What functions of two distributions share: a table of rules, and regrouping."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from fnops._core.errors import ArgumentError
from fnops.distributions._distribution import Distribution
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._sharded import Sharded
from fnops.distributions.continuous._normal import Normal
from fnops.distributions.multivariate._multivariate_normal_diag import MultivariateNormalDiag

F = TypeVar("F", bound=Callable)


class Rules:
    """Functions by pair of classes. A subclass inherits them unless it changes `log_prob`."""

    def __init__(self, name: str) -> None:
        self._name, self._rules = name, {}

    def register(self, p_class: type, q_class: type) -> Callable[[F], F]:
        if not (isinstance(p_class, type) and isinstance(q_class, type)):
            raise TypeError(f"{self._name}: got {p_class!r} and {q_class!r}; pass two classes")

        def decorate(rule: F) -> F:
            self._rules[p_class, q_class] = rule
            return rule

        return decorate

    def find(self, p: Any, q: Any) -> Callable | None:
        pairs = ((a, b) for a in _lineage(type(p)) for b in _lineage(type(q)))
        return next((self._rules[pair] for pair in pairs if pair in self._rules), None)


class Peeled(NamedTuple):
    """A distribution as its entries, and the axes over which their log-probs are summed."""

    entries: Any
    ndims: int = 0
    mesh_axes: tuple[Hashable, ...] = ()


def peeled(p: Any, q: Any) -> tuple[Peeled, Peeled] | None:
    """Both without their wrappers, if they have any and those sum alike."""
    ours, theirs = peel(p), peel(q)
    alike = ours.ndims == theirs.ndims and set(ours.mesh_axes) == set(theirs.mesh_axes)
    return (ours, theirs) if alike and (ours.entries is not p or theirs.entries is not q) else None


def is_built_in(d: Any, kind: type) -> bool:
    """Whether `d` is of the class `kind`, with the `log_prob` that this package gave it."""
    return isinstance(d, kind) and type(d).log_prob.__module__.startswith("fnops.")


def check_sharded_alike(p: Any, q: Any) -> None:
    ours, theirs = (d._mesh_axes if isinstance(d, Distribution) else () for d in (p, q))
    if set(ours) != set(theirs):
        raise ArgumentError(
            f"`p` is sharded over {ours} and `q` over {theirs}; wrap both in `Sharded` with the "
            "same axes"
        )


def peel(d: Any) -> Peeled:
    if is_built_in(d, Independent):
        inner = peel(d.distribution)
        return inner._replace(ndims=inner.ndims + d.event_ndims)
    if is_built_in(d, Sharded):
        inner = peel(d.distribution)
        return inner._replace(mesh_axes=inner.mesh_axes + d.axis_name)
    if is_built_in(d, MultivariateNormalDiag):
        return Peeled(Normal(d.loc, d.scale_diag), 1)
    return Peeled(d)


def _lineage(cls: type) -> list[type]:
    own = getattr(cls, "log_prob", None)
    return [base for base in cls.__mro__ if getattr(base, "log_prob", None) is own]
