"""The base class of the built-in maps onto a set of vectors or matrices."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, wide_dtype, widen
from fnops._core.errors import ArgumentError, error_context
from fnops._core.promotion import promote
from fnops._core.values import nan_unless
from fnops._sharding.explicit import with_auto_axes
from fnops._special.logs import log_quotient
from fnops.bijectors._bijector import Bijector, InverseStep, Shape
from fnops.bijectors._elementwise import restore_half_precision


class OntoSet(Bijector):
    """A map without parameters, from all real vectors onto a set such as the simplex.

    A subclass defines the first three public methods under their names with an underscore. Those
    run under `jit`, and see at least float32. It describes the set by `_margins` and `_is_off`.
    """

    event_ndims: ClassVar = 1
    # What `checkify` says that `y` must be.
    _requirements: ClassVar[str]

    def forward(self, x: ArrayLike) -> Array:
        return restore_half_precision(self._call("forward", x), x)

    def inverse(self, y: ArrayLike) -> Array:
        return restore_half_precision(self._call("inverse", y), y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return self._call("forward_log_det_jacobian", x)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return self._call("inverse_log_det_jacobian", y)

    def _forward(self, x: Array) -> Array:
        raise NotImplementedError

    def _inverse(self, y: Array) -> Array:
        raise NotImplementedError

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        raise NotImplementedError

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -self._forward_log_det_jacobian(self._inverse(y))

    def _forward_off_edge(self, x: Array) -> Array:
        """`_forward`, moved just inside the set where it would round to an edge."""
        raise NotImplementedError

    def _margins(self, y: Array) -> Array:
        """A vector for each event, whose entries are above 0 inside the set and 0 on its edge."""
        raise NotImplementedError

    def _is_off(self, y: Array) -> Array | bool:
        """Where an event breaks an equation of the set. `y` has the dtype in which it came."""
        return False

    def _forward_shape(self, shape: Shape) -> Shape:
        return checked_vector_shape("x", shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return checked_vector_shape("y", shape)

    def _inverse_with_log_det(self, y: Array) -> tuple[Array, Array]:
        # Half precision is passed on as it is, since it sets the tolerance of `_is_off`.
        return self._call("inverse", y), self.inverse_log_det_jacobian(y)

    def _forward_inside(self, x: Array) -> tuple[Array, Array]:
        return self._call("forward_off_edge", x), self.forward_log_det_jacobian(x)

    def _inverse_if_inside(self, y: Array) -> InverseStep:
        self._inverse_shape(y.shape)
        return _inverse_if_inside(self, y)

    def _inverse_log_det_difference(self, x: Array, other: Any, y: Array) -> Array:
        """This holds where the forward log-det is the sum of the margins' logs."""
        x, y = promote(self._nan_if_outside(x), self._nan_if_outside(y))
        return log_quotient(*jnp.broadcast_arrays(self._margins(y), self._margins(x))).sum(-1)

    def _nan_if_outside(self, y: Array) -> Array:
        outside = (self._margins(widen(y)) < 0).any(-1) | self._is_off(y)
        valid = jnp.expand_dims(~outside, range(outside.ndim, y.ndim))
        return nan_unless(valid, widen(y), f"{type(self).__name__}: `y` must {self._requirements}")

    def _call(self, method: str, value: ArrayLike) -> Array:
        is_inverse = method.startswith("inverse")
        with error_context(f"{type(self).__name__}.{method}"):
            value = parameter("y" if is_inverse else "x", value)
            (self._inverse_shape if is_inverse else self._forward_shape)(value.shape)
        return _apply(self, method, value)


def checked_vector_shape(name: str, shape: Shape) -> Shape:
    if not shape:
        raise ArgumentError(f"`{name}` has shape (); pass a vector, or a batch of them")
    return shape


@functools.partial(jax.jit, static_argnums=1)
def _apply(b: OntoSet, method: str, value: Array) -> Array:
    formula: Callable[[Array], Array] = getattr(b, f"_{method}")
    if not method.startswith("inverse"):
        return with_auto_axes(formula, _batch_like(1), widen(value))
    like = _batch_like(b._output_ndims())
    return with_auto_axes(lambda y: formula(b._nan_if_outside(y)), like, value)


@jax.jit
def _inverse_if_inside(b: OntoSet, y: Array) -> InverseStep:
    event_axes = range(y.ndim - b._output_ndims(), y.ndim)

    def invert(y: Array) -> InverseStep:
        outside = (b._margins(widen(y)) <= 0).any(-1) | jnp.isinf(y).any(event_axes) | b._is_off(y)
        centre = b._forward(jnp.zeros(b._inverse_shape(y.shape)[-1:], wide_dtype(y.dtype)))
        centre = jnp.broadcast_to(centre.astype(y.dtype), y.shape)
        y = jnp.where(jnp.expand_dims(outside, event_axes), centre, y)
        return InverseStep(y, b._inverse(widen(y)), b._inverse_log_det_jacobian(widen(y)), outside)

    return with_auto_axes(invert, lambda y: InverseStep(*[y.sum(event_axes)] * 4), y)


def _batch_like(ndims: int) -> Callable[[Array], Array]:
    return lambda x: x.sum(range(x.ndim - ndims, x.ndim))
