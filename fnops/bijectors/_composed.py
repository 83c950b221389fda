"""Bijectors made of others."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.promotion import at_least_float32, promote
from fnops._core.shapes import pad_rank
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._elementwise import restore_half_precision


class Inverse(Bijector):
    """A bijector run backwards.

    Examples:
        >>> print(fnops.bijectors.Inverse(fnops.bijectors.Exp()).forward(1.0))
        0.0
    """

    bijector: Bijector

    def __init__(self, bijector: Bijector) -> None:
        with error_context("Inverse"):
            self._set(bijector=Bijector._check_is_bijector("bijector", bijector))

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

    def _forward_increases(self) -> Array | bool:
        return self.bijector._forward_increases()

    def _inverse_range(self) -> tuple[float, float]:
        return self.bijector._forward_range()

    def _loses_digits(self) -> bool:
        return self.bijector._loses_digits()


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
            for i, bijector in enumerate(bijectors):
                Bijector._check_is_bijector(f"bijectors[{i}]", bijector)
        rank = max(map(jnp.ndim, jax.tree.leaves(bijectors)), default=0)
        self._set(bijectors=pad_rank(tuple(bijectors), rank))

    def forward(self, x: ArrayLike) -> Array:
        return restore_half_precision(_forward_and_log_det(self, "x", x)[0], x)

    def inverse(self, y: ArrayLike) -> Array:
        return restore_half_precision(_forward_and_log_det(Inverse(self), "y", y)[0], y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return _forward_and_log_det(self, "x", x)[1]

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return _forward_and_log_det(Inverse(self), "y", y)[1]

    def _links(self) -> list[Bijector]:
        return [link for bijector in self.bijectors[::-1] for link in bijector._links()]


def _forward_and_log_det(bijector: Bijector, name: str, x: ArrayLike) -> tuple[Array, Array]:
    """Runs the links in turn. Half precision is widened first, so that it is rounded only once."""
    with error_context("Chain"):
        x = at_least_float32(name, x)
    log_det = jnp.zeros_like(x)
    for link in bijector._links():
        log_det = jnp.add(*promote(log_det, link.forward_log_det_jacobian(x)))
        x = link.forward(x)
    return x, log_det
