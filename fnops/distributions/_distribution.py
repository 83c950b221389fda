"""What every distribution offers."""

from collections.abc import Callable, Hashable, Sequence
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

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A parent's shortcut would go round the subclass's own `sample` or `log_prob`.
        if vars(cls).keys() & {"sample", "log_prob"} and "sample_and_log_prob" not in vars(cls):
            cls.sample_and_log_prob = Distribution.sample_and_log_prob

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

    def sample_and_log_prob(self, key: Array, sample_shape: SampleShape = ()) -> tuple[Any, Array]:
        """The draws of `sample`, and their log-probs.

        A `Transformed` scores its draws before the bijector, so the log-probs and their gradients
        are right even where the bijector saturates, as `Tanh` does in a squashed policy.
        """
        x = self.sample(key, sample_shape)
        return x, self.log_prob(x)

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

    def _with_entries(self, change: Callable[[Any], Any]) -> "Distribution | None":
        """If this only regroups or mixes other distributions, a copy with those changed."""
        return None

    @property
    def _is_smooth_scalar(self) -> bool:
        """Whether it is known to be scalar and continuous, with a `cdf` and no gap."""
        return False

    def _lacks(self, name: str) -> NoReturn:
        basic = name in ("batch_shape", "log_prob", "sample")
        lack = "must define" if basic else "has no closed form for"
        raise NotImplementedError(f"{type(self).__name__} {lack} `{name}`")


def is_ours(d: Distribution) -> bool:
    """Whether `d` is of one of this package's classes, and not of a user's subclass."""
    return type(d).__module__.startswith("fnops.")
