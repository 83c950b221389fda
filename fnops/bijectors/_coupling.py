"""Coupling layers (Dinh, Sohl-Dickstein and Bengio, arXiv:1605.08803)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, real, widen
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.node import STATIC, Node
from fnops._core.promotion import promote
from fnops._core.values import masked
from fnops.bijectors._bijector import Bijector, InverseStep, Shape, finite_events
from fnops.bijectors._elementwise import restore_half_precision
from fnops.bijectors._paths import forward_path, inverse_path, is_bounded

# Takes the inner bijector, an event and the mask. It gives new entries, and terms to sum over them.
_Step = Callable[[Bijector, Array, Array], tuple[Array, ...]]


class MaskedCoupling(Bijector):
    """Keeps the entries where `mask` is True, and transforms the others in a way that they set.

    The others go through `bijector(conditioner(where(mask, x, 0)))`. `event_ndims` is the mask's
    rank.

    Args:
        conditioner: A function of one event, which is mapped over any batch. If it is a pytree,
            such as an equinox module or a `jax.tree_util.Partial`, its arrays are leaves of the
            coupling, and so get gradients.
        bijector: Makes an elementwise bijector of the conditioner's result. Its parameters
            broadcast to the whole event, and those of the kept entries go unused.

    Examples:
        >>> from fnops.bijectors import Affine, MaskedCoupling
        >>> shear = MaskedCoupling([True, False], jnp.sum, lambda total: Affine(total, 2.0))
        >>> print(shear.forward([3.0, 1.0]))
        [3. 5.]
    """

    _mask: "Array | _Constant"
    conditioner: Callable[[Array], Any]
    bijector: Callable[[Any], Bijector]

    def __init__(
        self,
        mask: ArrayLike,
        conditioner: Callable[[Array], Any],
        bijector: Callable[[Any], Bijector],
    ) -> None:
        with error_context("MaskedCoupling"):
            for name, function in ("conditioner", conditioner), ("bijector", bijector):
                if not callable(function):
                    raise ArgumentTypeError(
                        f"`{name}` is {type(function).__name__}; pass a function, as in "
                        "`MaskedCoupling(mask, network, lambda shift: Affine(shift, 1.))`"
                    )
            self._set(
                _mask=_stored_mask(mask), conditioner=_hold(conditioner), bijector=_hold(bijector)
            )

    @property
    def mask(self) -> Array:
        """Which entries are kept."""
        if not isinstance(self._mask, _Constant):
            return self._mask
        shape, data = self._mask.value
        return jnp.asarray(np.frombuffer(data, bool).reshape(shape))

    @property
    def event_ndims(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return len(self._mask_shape())

    def forward(self, x: ArrayLike) -> Array:
        return restore_half_precision(self._couple("forward", _forward, "x", x)[0], x)

    def inverse(self, y: ArrayLike) -> Array:
        return restore_half_precision(self._couple("inverse", _inverse, "y", y)[0], y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return self._couple("forward_log_det_jacobian", _forward, "x", x)[1]

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return self._couple("inverse_log_det_jacobian", _inverse, "y", y)[1]

    def _forward_with_log_det(self, x: Array) -> tuple[Array, Array]:
        return self._couple("forward", _forward, "x", x)

    def _inverse_with_log_det(self, y: Array) -> tuple[Array, Array]:
        return self._couple("inverse", _inverse, "y", y)

    def _forward_inside(self, x: Array) -> tuple[Array, Array]:
        return self._couple("forward", _forward_inside, "x", x)

    def _inverse_if_inside(self, y: Array) -> InverseStep:
        y, is_infinite = finite_events(y, self.event_ndims)
        x, log_det, penalty = self._couple("inverse", _inverse_if_inside, "y", y)
        return InverseStep(y, x, log_det, is_infinite | (penalty < 0))

    def _forward_shape(self, shape: Shape) -> Shape:
        own = self._mask_shape()
        if len(shape) < len(own) or not _broadcasts_to(own, shape[-len(own) :]):
            raise ArgumentError(
                f"`mask` has shape {own} and the value {shape}; pass a value whose shape ends in "
                "the mask's"
            )
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._forward_shape(shape)

    def _mask_shape(self) -> Shape:
        return self._mask.value[0] if isinstance(self._mask, _Constant) else jnp.shape(self._mask)

    def _couple(self, method: str, step: _Step, name: str, x: ArrayLike) -> Any:
        """Runs `step` on each event, and sums its terms over the entries that are not kept."""
        conditioner, make_bijector = _release((self.conditioner, self.bijector))

        def couple(x: Array) -> tuple[Array, ...]:
            mask = jnp.broadcast_to(self.mask, x.shape)
            inner = _checked_inner(make_bijector(conditioner(masked(mask, x))), x.shape)
            y, *terms = step(inner, x, mask)
            return jnp.where(mask, *promote(x, y)), *(masked(~mask, term).sum() for term in terms)

        with error_context(f"MaskedCoupling.{method}"):
            x = widen(parameter(name, x))
            mapped = couple
            for _ in self._forward_shape(x.shape)[: -self.event_ndims]:
                mapped = jax.vmap(mapped)
            return mapped(x)


# In the steps, a kept entry is replaced by one that cannot overflow or be out of range. Its result
# is dropped, but its derivative could still make a NaN.


def _forward(inner: Bijector, x: Array, mask: Array) -> tuple[Array, ...]:
    return inner._forward_with_log_det(jnp.where(mask, 0.5, x))


def _forward_inside(inner: Bijector, x: Array, mask: Array) -> tuple[Array, ...]:
    path = forward_path(inner._links(), jnp.where(mask, 0.5, x))
    return path.result, path.log_det(0)


def _inverse(inner: Bijector, y: Array, mask: Array) -> tuple[Array, ...]:
    if not any(is_bounded(link._forward_range()) for link in inner._links()):
        return inner._inverse_with_log_det(jnp.where(mask, 0.5, y))
    in_range = forward_path(lax.stop_gradient(inner)._links(), jnp.full_like(y, 0.5)).result
    return inner._inverse_with_log_det(jnp.where(mask, *promote(in_range, y)))


def _inverse_if_inside(inner: Bijector, y: Array, mask: Array) -> tuple[Array, ...]:
    path = inverse_path(inner._links(), jnp.where(mask, 0.5, y))
    return path.base_value, path.log_det(0), path.range_penalty(0)


def _checked_inner(inner: Any, event_shape: Shape) -> Bijector:
    inner = Bijector._check_is_bijector("bijector(...)", inner)
    if inner.event_ndims:
        raise ArgumentError(
            f"`bijector` made a {type(inner).__name__}, which mixes entries; make it elementwise"
        )
    for shape in inner._broadcast_parameters():
        if not _broadcasts_to(shape, event_shape):
            raise ArgumentError(
                f"`bijector` has parameters for entries of shape {shape}, but the event has shape "
                f"{event_shape}; let `conditioner` take one event, and give some for every entry"
            )
    return inner


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    sizes = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, other) for size, other in sizes)


class _Constant(Node):
    """Holds what is no array in the treedef, so that `jit` and `grad` can take the coupling."""

    value: Any = dataclasses.field(metadata=STATIC)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)


def _hold(tree: Any) -> Any:
    def hold(x: Any) -> Any:
        return x if isinstance(x, Array | np.ndarray | np.floating | float) else _Constant(x)

    return jax.tree.map(hold, tree)


def _release(tree: Any) -> Any:
    def is_held(x: Any) -> bool:
        return isinstance(x, _Constant)

    def is_whole(x: Any) -> bool:  # A coupling inside the conditioner keeps its own constants.
        return is_held(x) or isinstance(x, MaskedCoupling)

    return jax.tree.map(lambda x: x.value if is_held(x) else x, tree, is_leaf=is_whole)


def _stored_mask(mask: Any) -> "Array | _Constant":
    """A known mask is no leaf, since `grad` refuses bools and an optimizer must not move it."""
    is_traced = any(isinstance(x, Tracer) for x in jax.tree.leaves(mask))
    mask = real("mask", mask) if is_traced else np.asarray(mask)
    if mask.dtype != bool:
        raise ArgumentTypeError(f"`mask` has dtype {mask.dtype}; pass bools, True for what is kept")
    if not mask.ndim:
        raise ArgumentError("`mask` has shape (); give it the shape of one event")
    return mask if isinstance(mask, Array) else _Constant((mask.shape, mask.tobytes()))
