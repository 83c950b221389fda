"""Bijectors made of others."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen
from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.shapes import pad_rank
from fnops.bijectors._bijector import Bijector, aligned, checked_bijector, in_dtype_of


class Inverse(Bijector):
    """A bijector run backwards.

    Examples:
        >>> print(fnops.bijectors.Inverse(fnops.bijectors.Exp()).forward(1.0))
        0.0
    """

    bijector: Bijector

    def __init__(self, bijector: Bijector) -> None:
        with error_context("Inverse"):
            self._set(bijector=checked_bijector("bijector", bijector))

    def forward(self, x: ArrayLike) -> Array:
        return self.bijector.inverse(x)

    def inverse(self, y: ArrayLike) -> Array:
        return self.bijector.forward(y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return self.bijector.inverse_log_det_jacobian(x)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return self.bijector.forward_log_det_jacobian(y)

    def _links(self) -> list[Bijector]:
        links = self.bijector._links()[::-1]
        return [link.bijector if isinstance(link, Inverse) else Inverse(link) for link in links]

    def _increases(self) -> Array | bool:
        return self.bijector._increases()

    def _domain(self) -> tuple[float, float]:
        return self.bijector._range()


class Chain(Bijector):
    """Bijectors in turn, the last one first: `Chain([f, g]).forward(x)` is `f(g(x))`.

    Examples:
        >>> from fnops.bijectors import Affine, Chain, Exp
        >>> print(Chain([Affine(1.0, 2.0), Exp()]).forward(0.0))
        3.0
    """

    bijectors: tuple[Bijector, ...]

    def __init__(self, bijectors: Sequence[Bijector]) -> None:
        with error_context("Chain"):
            if not isinstance(bijectors, list | tuple):
                raise ArgumentTypeError(f"`bijectors` is {type(bijectors).__name__}; pass a list")
            checked = (checked_bijector(f"bijectors[{i}]", b) for i, b in enumerate(bijectors))
            links = tuple(checked)
        self._set(bijectors=pad_rank(links, max(map(jnp.ndim, jax.tree.leaves(links)), default=0)))

    def forward(self, x: ArrayLike) -> Array:
        return in_dtype_of(_walk(self, "x", x)[0], x)

    def inverse(self, y: ArrayLike) -> Array:
        return in_dtype_of(_walk(Inverse(self), "y", y)[0], y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return _walk(self, "x", x)[1]

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return _walk(Inverse(self), "y", y)[1]

    def _links(self) -> list[Bijector]:
        return [link for bijector in self.bijectors[::-1] for link in bijector._links()]


def wide_input(name: str, x: ArrayLike) -> Array:
    """`x` in at least float32, so that no link rounds. A Python number stays weakly typed."""
    x = parameter(name, x)
    return widen(x) if x.dtype.itemsize < 4 else x


def _walk(bijector: Bijector, name: str, x: ArrayLike) -> tuple[Array, Array]:
    """The result of `forward`, and its log-det."""
    with error_context("Chain"):
        x = wide_input(name, x)
    total = jnp.zeros_like(x)
    for link in bijector._links():
        total = jnp.add(*aligned(total, link.forward_log_det_jacobian(x)))
        x = link.forward(x)
    return x, total
