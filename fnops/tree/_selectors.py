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
            return jax.tree.unflatten(jax.tree.structure(params), self._select(paths(params)))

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
        return _Matching(_checked_patterns(patterns), strict)


def exclude(*patterns: str, strict: bool = True) -> Selector:
    """Selects the leaves that `include` would not.

    Examples:
        >>> fnops.tree.exclude("bias").mask({"kernel": 1.0, "bias": 0.0})
        {'bias': False, 'kernel': True}
    """
    with error_context("exclude"):
        return ~_Matching(_checked_patterns(patterns), strict)


def _checked_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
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


# Pickled selectors hold the names and fields of the three classes below.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Matching(Selector):
    patterns: tuple[str, ...]
    strict: bool

    def _select(self, leaf_paths: list[str]) -> list[bool]:
        selected = set()
        for pattern in self.patterns:
            matches = {path for path in leaf_paths if re.search(pattern, path)}
            if self.strict and leaf_paths and not matches:
                raise ArgumentError(
                    f"the pattern {pattern!r} matches no leaf; correct it or pass `strict=False`. "
                    f"The paths are {format_paths(leaf_paths)}"
                )
            selected |= matches
        return [path in selected for path in leaf_paths]

    def __repr__(self) -> str:
        arguments = [*map(repr, self.patterns), *([] if self.strict else ["strict=False"])]
        return f"include({', '.join(arguments)})"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Not(Selector):
    inner: Selector

    def _select(self, leaf_paths: list[str]) -> list[bool]:
        return [not selected for selected in self.inner._select(leaf_paths)]

    def __repr__(self) -> str:
        return f"~{self.inner!r}"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Pair(Selector):
    left: Selector
    symbol: str
    right: Selector

    def _select(self, leaf_paths: list[str]) -> list[bool]:
        pairs = zip(self.left._select(leaf_paths), self.right._select(leaf_paths), strict=True)
        return list(map(all if self.symbol == "&" else any, pairs))

    def __repr__(self) -> str:
        return f"({self.left!r} {self.symbol} {self.right!r})"
