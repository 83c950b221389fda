"""What every distribution offers."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

from jax import Array
from jax.typing import ArrayLike

from fnops._core.node import Node

Shape = tuple[int, ...]
SampleShape = int | Sequence[int]


class Distribution(Node):
    """The base of all distributions. A subclass becomes a frozen dataclass and a pytree.

    To write your own, declare its parameters as fields, and define `log_prob` and whichever other
    methods you need. A field with `metadata={"static": True}` is not a leaf.

    Examples:
        >>> class Rayleigh(fnops.distributions.Distribution):
        ...     scale: jax.Array
        ...
        ...     def log_prob(self, x):
        ...         return jnp.log(x / self.scale**2) - (x / self.scale) ** 2 / 2
        >>> print(jax.grad(lambda d: d.log_prob(2.0))(Rayleigh(1.0)).scale)
        2.0
    """

    @property
    def batch_shape(self) -> Shape:
        """The shape of the array of distributions that this object stands for."""
        self._lacks("batch_shape")

    @property
    def event_shape(self) -> Any:
        """The shape of one draw from one distribution."""
        return ()

    def log_prob(self, x: Any) -> Array:
        """The log-density or log-mass of `x`, whose leading axes broadcast with `batch_shape`."""
        self._lacks("log_prob")

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Any:
        """Draws of shape `(*sample_shape, *batch_shape, *event_shape)`."""
        self._lacks("sample")

    def mean(self) -> Array:
        """The expected value, or NaN where there is none."""
        self._lacks("mean")

    def variance(self) -> Array:
        """The variance of each entry of the event."""
        self._lacks("variance")

    def mode(self) -> Array:
        """The likeliest value."""
        self._lacks("mode")

    def entropy(self) -> Array:
        """The expectation of `-log_prob`, in nats."""
        self._lacks("entropy")

    def cdf(self, x: ArrayLike) -> Array:
        """The probability of a draw of at most `x`."""
        self._lacks("cdf")

    @property
    def _is_discrete(self) -> bool:
        return False

    @property
    def _has_parts(self) -> bool:
        """Whether values are dicts."""
        return False

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        """The named axes over which the event is split."""
        return ()

    def _lacks(self, name: str) -> NoReturn:
        basic = name in ("batch_shape", "log_prob", "sample")
        lack = "must define" if basic else "has no closed form for"
        raise NotImplementedError(f"{type(self).__name__} {lack} `{name}`")
