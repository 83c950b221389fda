"""The base class of all distributions."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

from jax import Array
from jax.typing import ArrayLike

from fnops._core.node import Node
from fnops._special.log_space import LogTails, tails_of_cdf
from fnops.constraints import Constraint
from fnops.distributions._quantiles import checked_icdf, numerical_inverse

Shape = tuple[int, ...]
SampleShape = int | Sequence[int]

# A subclass that overrides a method on the right gets the default of the one on the left.
_DERIVED_FROM = {
    "log_cdf": ("cdf",),
    "log_survival": ("cdf",),
    "icdf": ("cdf",),
    "_log_tails": ("cdf", "log_cdf", "log_survival"),
    "_inverse_tails": ("cdf", "log_cdf", "log_survival"),
}


class _Support:
    """Gives `support`. Unlike a property, it lets a user's subclass have a field of that name."""

    def __get__(self, d: Any, cls: type | None = None) -> Constraint:
        if d is None:
            raise AttributeError("`support` belongs to an instance")
        return d._support_constraint()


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

    support = _Support()
    """The set in which values lie, as a constraint from `fnops.constraints`."""

    def __init_subclass__(cls) -> None:
        # A field that is named like one of these methods must not take it for its default.
        for name in inspect.get_annotations(cls).keys() & {*_DERIVED_FROM, "expand"} - {*vars(cls)}:
            setattr(cls, name, dataclasses.field())
        super().__init_subclass__()
        # An inherited `sample_and_log_prob` would bypass the subclass's `sample` or `log_prob`.
        if vars(cls).keys() & {"sample", "log_prob"} and "sample_and_log_prob" not in vars(cls):
            cls.sample_and_log_prob = Distribution.sample_and_log_prob
        for name, sources in _DERIVED_FROM.items():
            if min(_depth(cls, source) for source in sources) < _depth(cls, name):
                setattr(cls, name, vars(Distribution)[name])

    @property
    def batch_shape(self) -> Shape:
        """The shape of the array of distributions that this object stands for."""
        self._raise_not_implemented("batch_shape")

    @property
    def event_shape(self) -> Any:
        """The shape of one draw from one distribution."""
        return ()

    def log_prob(self, x: Any) -> Array:
        """The log-density or log-mass of `x`, whose leading axes broadcast with `batch_shape`."""
        self._raise_not_implemented("log_prob")

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Any:
        """Draws of shape `(*sample_shape, *batch_shape, *event_shape)`."""
        self._raise_not_implemented("sample")

    def sample_and_log_prob(self, key: Array, sample_shape: SampleShape = ()) -> tuple[Any, Array]:
        """The draws of `sample`, and their log-probs.

        A `Transformed` scores its draws before the bijector, so the log-probs and their gradients
        are right even where the bijector saturates, as `Tanh` does in a squashed policy.
        """
        x = self.sample(key, sample_shape)
        return x, self.log_prob(x)

    def mean(self) -> Array:
        """The expected value, or NaN where there is none."""
        self._raise_not_implemented("mean")

    def variance(self) -> Array:
        """The variance of each entry of the event."""
        self._raise_not_implemented("variance")

    def mode(self) -> Array:
        """The likeliest value."""
        self._raise_not_implemented("mode")

    def entropy(self) -> Array:
        """The expectation of `-log_prob`, in nats."""
        self._raise_not_implemented("entropy")

    def cdf(self, x: ArrayLike) -> Array:
        """The probability of a draw of at most `x`."""
        self._raise_not_implemented("cdf")

    def log_cdf(self, x: ArrayLike) -> Array:
        """`log(cdf(x))`, with all its digits in both tails."""
        return tails_of_cdf(self.cdf(x)).lower

    def log_survival(self, x: ArrayLike) -> Array:
        """`log(1 - cdf(x))`, with all its digits in both tails."""
        return tails_of_cdf(self.cdf(x)).upper

    def icdf(self, q: ArrayLike) -> Array:
        """The least `x` whose `cdf` is at least `q`, and the support's ends at 0 and 1.

        It is a float even for counts, so that it can be infinite, or NaN for an invalid `q`.
        """
        return checked_icdf(self, q)

    def expand(self, batch_shape: SampleShape) -> "Distribution":
        """Independent copies, in a batch to which this one's broadcasts.

        Wrap the result in `Independent` to make the copies one event.
        """
        from fnops.distributions.combinators._expanded import Expanded  # It is a subclass.

        return Expanded(self, batch_shape)

    # The combinators ask the questions below. The defaults suit a user's subclass.

    def _support_constraint(self) -> Constraint:
        self._raise_not_implemented("support")

    def _log_tails(self, x: Array) -> LogTails:
        """`log_cdf` and `log_survival`. Override it if the two share their work."""
        return LogTails(self.log_cdf(x), self.log_survival(x))

    def _inverse_tails(self, log_cdf: Array, log_survival: Array) -> Array:
        """`icdf`, from both logs of a probability. They have one shape, and each is precise."""
        return numerical_inverse(self, LogTails(log_cdf, log_survival))

    def _unconstrained_log_prob(self, u: Array) -> Array | None:
        """The log-density of `u`, where `support.bijector().forward(u)` is the value.

        None leaves it to `unconstrained_log_prob`, whose plain change of variables loses its digits
        where the value rounds to an edge at which the density is 0 or infinite.
        """
        return None

    @property
    def _is_discrete(self) -> bool:
        return False

    @property
    def _has_parts(self) -> bool:
        """Whether values are dicts, as those of a `Joint` are."""
        return False

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        """The named axes over which the event is split."""
        return ()

    @property
    def _is_smooth_scalar(self) -> bool:
        """Whether it is known to be scalar and continuous, with a `cdf` and a connected support."""
        return False

    def _map_components(self, function: Callable[[Any], Any]) -> "Distribution | None":
        """A copy with `function` applied to the distributions that this one regroups or mixes.

        Any other distribution gives None.
        """
        return None

    def _raise_not_implemented(self, name: str) -> NoReturn:
        """Raises the error for a method that this class does not have."""
        required = name in ("batch_shape", "log_prob", "sample", "support")
        problem = "must define" if required else "has no closed form for"
        raise NotImplementedError(f"{type(self).__name__} {problem} `{name}`")


def is_built_in(d: Distribution) -> bool:
    """Whether `d` is of a built-in class. A user's subclass may have changed any method."""
    return _is_defined_here(type(d))


def acts_as(d: Any, cls: type) -> bool:
    """Whether `d` is an instance of `cls` with a built-in `log_prob`, so that closed forms hold."""
    return isinstance(d, cls) and any(map(_is_defined_here, classes_sharing_log_prob(d)))


def classes_sharing_log_prob(d: Any) -> list[type]:
    """The class of `d`, and those of its bases that have the same `log_prob`."""
    log_prob = getattr(type(d), "log_prob", None)
    return [cls for cls in type(d).__mro__ if getattr(cls, "log_prob", None) is log_prob]


def _depth(cls: type, name: str) -> int:
    """How far up the bases of `cls` the attribute is defined."""
    return next(i for i, base in enumerate(cls.__mro__) if name in vars(base))


def _is_defined_here(cls: type) -> bool:
    """Whether `cls` is defined in this package, whatever its name and that of the file are."""
    package, dot, _ = __name__.rpartition(".")
    return cls.__module__.startswith(package + dot)
