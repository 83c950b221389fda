"""The improper prior, whose density is the same all over its support."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.node import STATIC
from fnops._core.shapes import broadcast_shape
from fnops._core.values import nan_unless
from fnops.constraints import Constraint
from fnops.constraints._constraint import BuiltIn, Entrywise
from fnops.distributions._arguments import checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._unconstraining import log_det_onto_support


class ImproperError(NotImplementedError, TypeError, ValueError):
    """Code for NumPyro catches the first base class, and code for fnops the others."""


class Flat(Distribution):
    """An improper prior: `log_prob` is 0 on `support` and -inf elsewhere, and sampling raises.

    It is what Stan gives a parameter that has no prior. Unlike `Uniform` it does not divide by an
    interval's width, which matters if the bounds depend on other parts of a model.

    Args:
        support: A constraint, from `fnops.constraints`.
        event_shape: The shape of a value. Axes of the support's bounds before these are the batch.

    Examples:
        >>> increasing = fnops.distributions.Flat(fnops.constraints.ordered, (2,))
        >>> print(increasing.log_prob([[1.0, 2.0], [2.0, 1.0]]))
        [  0. -inf]
    """

    constraint: Constraint
    shape: Shape = dataclasses.field(metadata=STATIC)

    def __init__(self, support: Constraint, event_shape: SampleShape = ()) -> None:
        with error_context("Flat"):
            if not isinstance(support, Constraint):
                raise ArgumentTypeError(
                    f"`support` is {support!r}; pass a constraint, such as `constraints.positive` "
                    "or `constraints.interval(0., 1.)`"
                )
            shape = checked_sample_shape(event_shape, "event_shape")
            if len(shape) < support.event_ndims:
                raise ArgumentError(
                    f"`event_shape` is {shape}, but the values in {support!r} have rank "
                    f"{support.event_ndims}; pass their shape, such as {(3,) * support.event_ndims}"
                )
            while isinstance(support, Entrywise):
                support = support.constraint
            self._set(constraint=support, shape=shape)
            batch_shape = self.batch_shape
        if isinstance(support, BuiltIn):  # With every axis in place, `vmap` lines up its own.
            rank = len(batch_shape) + len(shape) - support.event_ndims
            padded = jax.tree.map(lambda x: jnp.expand_dims(x, range(rank - x.ndim)), support)
            self._set(constraint=padded)

    @property
    def batch_shape(self) -> Shape:
        if not isinstance(self.constraint, BuiltIn):
            return ()
        entries = self.shape[: len(self.shape) - self.constraint.event_ndims]
        bounds = {name: jnp.shape(x) for name, x in vars(self.constraint).items()}
        shape = broadcast_shape(event_shape=entries, **bounds)
        if shape[len(shape) - len(entries) :] != entries:
            raise ArgumentError(f"`event_shape` is {self.shape}, but the bounds have {shape}")
        return shape[: len(shape) - len(entries)]

    @property
    def event_shape(self) -> Shape:
        return self.shape

    def log_prob(self, x: ArrayLike) -> Array:
        with error_context("Flat.log_prob"):
            x = parameter("x", checked_event(x, self.shape))
        is_inside = jnp.asarray(self.support.contains(x))
        has_nan = jnp.isnan(x).any(range(-len(self.shape), 0))
        has_nan, is_inside = jnp.broadcast_arrays(has_nan, is_inside)
        log_prob = jnp.where(is_inside, 0, -jnp.inf).astype(widen(x).dtype)
        return nan_unless(~has_nan, log_prob, "Flat: `x` is NaN")

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        raise ImproperError(
            "Flat is improper, and so has no draws; give a model its value with `given=`, or start "
            "a sampler from `model.unconstrained().init(key)`"
        )

    def _support_constraint(self) -> Constraint:
        return self.constraint._over_event(len(self.shape) - self.constraint.event_ndims)

    def _unconstrained_log_prob(self, u: Array) -> Array:
        return log_det_onto_support(self, u)

    @property
    def _is_discrete(self) -> bool:
        return self.constraint._holds_integers
