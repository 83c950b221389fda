"""The base class of all bijectors."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import widen_alike
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.node import Node
from fnops._core.promotion import at_least_float32, promote
from fnops._core.shapes import broadcast_shape, pad_rank, same_rank

Shape = tuple[int, ...]
# An open interval. Its ends are arrays if they are parameters, and may then prove infinite.
Range = tuple[Any, Any]


class InverseStep(NamedTuple):
    """One step back through a link over events."""

    y: Array  # Where it was out of range, something for which the other results are finite.
    x: Array
    log_det: Array
    outside: Array


class Bijector(Node):
    """The base of all bijectors. A subclass becomes a frozen dataclass and a pytree.

    To write your own, declare its parameters as fields, and define `forward`, `inverse` and
    `forward_log_det_jacobian`. It must reach every real value. By default it acts on each entry
    alone, and its fields broadcast with `x`. If it mixes the entries of a vector, set
    `event_ndims = 1` and return one log-det for each vector. Its fields may then have any shape.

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
        """`log |det(dy / dx)|` for each event, which by default is one entry."""
        name = type(self).__name__
        raise NotImplementedError(f"{name} does not define `forward_log_det_jacobian`")

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        """`log |det(dx / dy)|` for each event."""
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

    def _forward_shape(self, shape: Shape) -> Shape:
        """The shape of `forward(x)`, for an `x` of this shape."""
        if self.event_ndims:
            return _traced_shape(self, "forward", "inverse", shape)
        parameters = enumerate(self._broadcast_parameters())
        shapes = {f"bijector's parameter {i}": own for i, own in parameters}
        return broadcast_shape(distribution=shape, **shapes)

    def _inverse_shape(self, shape: Shape) -> Shape:
        """The shape of `inverse(y)`, for a `y` of this shape."""
        if self.event_ndims:
            return _traced_shape(self, "inverse", "forward", shape)
        return self._forward_shape(shape)

    def _map_broadcast_leaves(self, function: Callable[[Any, int], Any], extra: int = 0) -> Self:
        """A copy with `function(leaf, extra)` for each leaf whose batch axes are those of `x`.

        `extra` is how many more event axes the leaf has than `x`, as a spline's `params` have one.
        Other leaves, such as a conditioner's weights, stay as they are.
        """
        if self.event_ndims:
            return self

        def is_inner(x: Any) -> bool:
            return isinstance(x, Bijector) and x is not self

        def apply(x: Any) -> Any:
            return x._map_broadcast_leaves(function, extra) if is_inner(x) else function(x, extra)

        return jax.tree.map(apply, self, is_leaf=is_inner)

    def _broadcast_parameters(self) -> list[Shape]:
        """The shapes of those leaves, without their extra axes."""
        shapes = []

        def record(x: Any, extra: int) -> Any:
            shapes.append(jnp.shape(x)[: max(jnp.ndim(x) - extra, 0)] + (1,) * -extra)
            return x

        self._map_broadcast_leaves(record)
        return shapes

    def _padded_to_rank(self, rank: int) -> Self:
        """Gives those leaves the axes of an `x` of this rank, so that `vmap` lines them up."""
        return self._map_broadcast_leaves(lambda x, extra: pad_rank(x, rank + extra))

    # The rest describe one link. The defaults suit any bijector that reaches every real value.
    # Results are at least float32.

    def _forward_with_log_det(self, x: Array) -> tuple[Array, Array]:
        x = at_least_float32("x", x)
        y = jnp.asarray(self.forward(x))
        return y, _one_per_event(self, self.forward_log_det_jacobian(x), y, self._output_ndims())

    def _inverse_with_log_det(self, y: Array) -> tuple[Array, Array]:
        y = at_least_float32("y", y)
        x = jnp.asarray(self.inverse(y))
        return x, _one_per_event(self, self.inverse_log_det_jacobian(y), x, self.event_ndims)

    def _shares_work_with_log_det(self) -> bool:
        """Whether the two methods above cost much less than their parts do separately."""
        return False

    def _forward_inside(self, x: Array) -> tuple[Array, Array]:
        """For a link over events: `_forward_with_log_det`, kept off the edge of the range."""
        return self._forward_with_log_det(x)

    def _inverse_if_inside(self, y: Array) -> InverseStep:
        """For a link over events: `_inverse_with_log_det`, and which events are out of range."""
        y, outside = finite_events(y, self._output_ndims())
        return InverseStep(y, *self._inverse_with_log_det(y), outside)

    def _forward_range(self) -> Range:
        """For an elementwise link: the interval in which the results of `forward` lie."""
        return -jnp.inf, jnp.inf

    def _inverse_range(self) -> Range:
        """The same for `inverse`."""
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


def finite_events(y: Array, ndims: int) -> tuple[Array, Array]:
    """`y` with 0.5 in place of each infinity, and which events had one."""
    y = at_least_float32("y", y)
    return jnp.where(jnp.isinf(y), 0.5, y), jnp.isinf(y).any(range(y.ndim - ndims, y.ndim))


def _one_per_event(link: Bijector, log_det: ArrayLike, result: Array, ndims: int) -> Array:
    """Broadcasts a log-det, since a user's may be a constant."""
    log_det, shape = jnp.asarray(log_det), result.shape[: result.ndim - ndims]
    if ndims and log_det.ndim > len(shape):
        raise ValueError(
            f"{type(link).__name__}: its log-det has shape {log_det.shape} for events in a batch "
            f"of shape {shape}; sum it over the last `event_ndims` axes"
        )
    return jnp.broadcast_to(log_det, jnp.broadcast_shapes(log_det.shape, shape))


def _traced_shape(link: Bijector, method: str, opposite: str, shape: Shape) -> Shape:
    """The shape of the result of a user's link over events, which may resize the event."""

    def trace(name: str, shape: Shape) -> Shape:
        like = jax.ShapeDtypeStruct(shape, jnp.result_type(float), weak_type=True)
        return jax.eval_shape(lambda x: getattr(link, name)(x), like).shape

    result = trace(method, shape)
    if len(result) != len(shape) and len(trace(opposite, result)) != len(result):
        raise ArgumentError(
            f"{type(link).__name__}.{method} takes shape {shape} to {result}; keep the number of "
            "axes in an event"
        )
    return result
