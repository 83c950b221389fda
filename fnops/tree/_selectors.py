"""Choosing leaves by their paths."""

import dataclasses
import re

import jax

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.trees.masks import PathSelector
from fnops._core.trees.paths import PyTree, format_paths, paths


class Selector(PathSelector):
    """A rule that chooses leaves by path. Make one with `include` or `exclude`.

    Selectors combine with `&`, `|` and `~`, and may be passed through `jit`. They are not
    callable, because `optax.inject_hyperparams` would take a callable for a schedule.

    Examples:
        >>> params = {"body": {"kernel": 1.0, "bias": 0.0}, "head": {"kernel": 2.0}}
        >>> (fnops.tree.include("kernel") & ~fnops.tree.include("^head")).mask(params)
        {'body': {'bias': False, 'kernel': True}, 'head': {'kernel': False}}
    """

    def mask(self, params: PyTree) -> PyTree:
        """A tree like `params` with a bool for each leaf. Pass this method to optax as a mask."""
        with error_context("Selector.mask"):
            return jax.tree.unflatten(jax.tree.structure(params), self._choose(paths(params)))

    def __and__(self, other: "Selector") -> "Selector":
        return _Pair(self, "&", other) if isinstance(other, Selector) else NotImplemented

    def __or__(self, other: "Selector") -> "Selector":
        return _Pair(self, "|", other) if isinstance(other, Selector) else NotImplemented

    def __invert__(self) -> "Selector":
        return _Not(self)

    def __bool__(self) -> bool:
        raise TypeError("a Selector has no truth value; use &, | and ~ for `and`, `or` and `not`")


def include(*patterns: str, strict: bool = True) -> Selector:
    """Selects the leaves in whose path any of the regular expressions is found.

    Args:
        *patterns: Searched for anywhere in each of `paths(params)`; anchor them with `^` and `$`.
        strict: Whether a pattern that matches no leaf of a non-empty tree is an error. Turn this
            off under `optax.partition`, where each optimizer sees only a part of the tree.

    Examples:
        >>> fnops.tree.include("kernel$").mask({"kernel": 1.0, "bias": 0.0})
        {'bias': False, 'kernel': True}
    """
    with error_context("include"):
        return _Matching(_checked(patterns), strict)


def exclude(*patterns: str, strict: bool = True) -> Selector:
    """Selects the leaves that `include` would not.

    Examples:
        >>> fnops.tree.exclude("bias").mask({"kernel": 1.0, "bias": 0.0})
        {'bias': False, 'kernel': True}
    """
    with error_context("exclude"):
        return ~_Matching(_checked(patterns), strict)


def _checked(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if not isinstance(pattern, str | re.Pattern):
            raise ArgumentTypeError(
                f"`patterns` holds {pattern!r}; pass each regular expression as its own string"
            )
        try:
            re.compile(pattern)
        except re.error as error:
            raise ArgumentError(
                f"`patterns` holds {pattern!r}, which is not a regular expression ({error}); "
                "write .* for any text"
            ) from None
    return patterns


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Matching(Selector):
    patterns: tuple[str, ...]
    strict: bool

    def _choose(self, names: list[str]) -> list[bool]:
        chosen = set()
        for pattern in self.patterns:
            found = {name for name in names if re.search(pattern, name)}
            if self.strict and names and not found:
                raise ArgumentError(
                    f"the pattern {pattern!r} matches no leaf; correct it or pass `strict=False`. "
                    f"The paths are {format_paths(names)}"
                )
            chosen |= found
        return [name in chosen for name in names]

    def __repr__(self) -> str:
        arguments = [*map(repr, self.patterns), *([] if self.strict else ["strict=False"])]
        return f"include({', '.join(arguments)})"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Not(Selector):
    inner: Selector

    def _choose(self, names: list[str]) -> list[bool]:
        return [not chosen for chosen in self.inner._choose(names)]

    def __repr__(self) -> str:
        return f"~{self.inner!r}"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Pair(Selector):
    left: Selector
    symbol: str
    right: Selector

    def _choose(self, names: list[str]) -> list[bool]:
        pairs = zip(self.left._choose(names), self.right._choose(names), strict=True)
        return list(map(all if self.symbol == "&" else any, pairs))

    def __repr__(self) -> str:
        return f"({self.left!r} {self.symbol} {self.right!r})"
