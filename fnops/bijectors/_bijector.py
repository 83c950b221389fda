"""The base class of all bijectors."""

import itertools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import widen_alike
from fnops._core.errors import ArgumentTypeError
from fnops._core.node import Node
from fnops._core.promotion import promote
from fnops._core.shapes import same_rank

Shape = tuple[int, ...]


class Bijector(Node):
    """The base of all bijectors. A subclass becomes a frozen dataclass and a pytree.

    To write your own, declare its parameters as fields, and define `forward`, `inverse` and
    `forward_log_det_jacobian`. It must act on each entry alone, and reach every real number.

    Examples:
        >>> class Sinh(fnops.bijectors.Bijector):
        ...     forward, inverse = staticmethod(jnp.sinh), staticmethod(jnp.arcsinh)
        ...
        ...     def forward_log_det_jacobian(self, x):
        ...         return jnp.log(jnp.cosh(x))
        >>> print(f"{Sinh().inverse_log_det_jacobian(1.0):.4f}")
        -0.3466
    """

    event_ndims: ClassVar[Any] = 0

    def forward(self, x: ArrayLike) -> Array:
        """`y = f(x)`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `forward`")

    def inverse(self, y: ArrayLike) -> Array:
        """The `x` for which `f(x) = y`, or NaN if there is none."""
        raise NotImplementedError(f"{type(self).__name__} does not define `inverse`")

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        """`log |dy / dx|` for each entry."""
        name = type(self).__name__
        raise NotImplementedError(f"{name} does not define `forward_log_det_jacobian`")

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        """`log |dx / dy|` for each entry."""
        return -self.forward_log_det_jacobian(self.inverse(y))

    # The methods below are private to fnops, whose distributions also call them. Their names are
    # long so that the fields and helpers of a user's subclass do not hide them.

    @staticmethod
    def _check_is_bijector(name: str, value: Any) -> "Bijector":
        """Returns the argument `name`, or raises if it is not a bijector."""
        if not isinstance(value, Bijector):
            got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
            raise ArgumentTypeError(f"`{name}` is {got}; pass a bijector such as `Exp()`")
        return value

    def _output_ndims(self) -> int:
        """`event_ndims`, for the result of `forward`. `CorrCholesky` makes a vector a matrix."""
        return self.event_ndims

    def _links(self) -> list["Bijector"]:
        """The steps of `forward`, in the order in which they apply. A link is never a `Chain`."""
        return [self]

    def _differences_along_inverse(
        self, xs: list[Array], other: "Bijector", ys: list[Array]
    ) -> tuple[Array, Array]:
        """The differences of two bijectors' inverse log-dets, and of their inverses.

        They are taken link by link, so a large term that both share does not round a small one.
        `xs` holds the input of each of this bijector's inverse links, and then the last one's
        output. `ys` holds the same for `other`.
        """
        p_links, q_links = self._links()[::-1], other._links()[::-1]
        gap = jnp.subtract(*promote(xs[0], ys[0]))
        log_det = jnp.zeros_like(gap)
        for i, (p, q) in enumerate(itertools.zip_longest(p_links, q_links, fillvalue=_Identity())):
            x, y = xs[min(i, len(p_links))], ys[min(i, len(q_links))]
            cls: Any = type(p) if type(p) is type(q) else Bijector
            log_det = jnp.add(*promote(log_det, cls._inverse_log_det_difference(p, x, q, y)))
            gap = cls._inverse_difference(p, x, q, y, gap)
        return log_det, gap

    # The rest describe one link. The defaults suit any bijector that reaches every real number.

    def _forward_range(self) -> tuple[float, float]:
        """The open interval in which the results of `forward` lie."""
        return -jnp.inf, jnp.inf

    def _inverse_range(self) -> tuple[float, float]:
        """The open interval in which the results of `inverse` lie."""
        return -jnp.inf, jnp.inf

    def _forward_increases(self) -> Array | bool:
        return jax.jvp(self.forward, (jnp.array(0.5),), (jnp.array(1.0),))[1] > 0

    def _log_of_forward(self) -> list["Bijector"] | None:
        """Links that compute `log(forward(x))` without underflow, if there are any."""
        return None

    def _loses_digits(self) -> bool:
        """Whether this link stands for two others, and is the less precise at ordinary values."""
        return False

    def _inverse_log_det_difference(self, x: Array, other: Any, y: Array) -> Array:
        """`self.inverse_log_det_jacobian(x) - other.inverse_log_det_jacobian(y)`.

        A subclass may assume that `other` is of its own type.
        """
        log_dets = self.inverse_log_det_jacobian(x), other.inverse_log_det_jacobian(y)
        return jnp.subtract(*same_rank(*widen_alike(*log_dets)))

    def _inverse_difference(self, x: Array, other: Any, y: Array, gap: Array) -> Array:
        """`self.inverse(x) - other.inverse(y)`, where `gap` is `x - y` before they were rounded."""
        return jnp.subtract(*promote(self.inverse(x), other.inverse(y)))


class _Identity(Bijector):
    """Pads the shorter of two lists of links."""

    def inverse(self, y: ArrayLike) -> Array:
        return jnp.asarray(y)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return jnp.zeros_like(y)
