"""A family's parameters: their checks, shapes and dtypes."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._compat.checkify_effect import check_under_checkify
from fnops._core.dtypes import parameter, widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.shapes import broadcast_shape, pad_rank
from fnops._core.values import nan_unless
from fnops._sharding.explicit import with_auto_axes
from fnops.distributions._arguments import checked_event
from fnops.distributions._distribution import Distribution, Shape

MAX_INT32 = 2**31 - 1  # A sampler returns this for a count that int32 cannot hold.


class Parameterized(Distribution):
    """A distribution whose fields are arrays. Of `logits` and `probs`, the unused one is None."""

    # The message that `checkify` gives for invalid parameters.
    _requirements: ClassVar[str]
    # For each field that is a vector or a matrix, the number of its axes after the batch axes.
    _parameter_ndims: ClassVar[Mapping[str, int]] = {}
    # True if the formulas need a scalar parameter at the rank of the others.
    _pads_scalars: ClassVar[bool] = False

    def _valid(self) -> Array:
        """Where in the batch the parameters are valid."""
        raise NotImplementedError

    def _set_parameters(self, **parameters: ArrayLike | None) -> None:
        """The body of `__init__`: checks the parameters, and stores them at one batch rank."""
        with error_context(type(self).__name__):
            self._set_checked(parameters)
        rank = len(self.batch_shape)
        for name, x in self._parameters.items():
            self._set(**{name: pad_rank(x, rank + self._parameter_ndims.get(name, 0))})

    def _set_checked(self, parameters: Mapping[str, ArrayLike | None]) -> None:
        """Stores the parameters as arrays, and raises if their types or shapes are wrong."""
        if "logits" in parameters:
            given = [name for name in ("logits", "probs") if parameters[name] is not None]
            if len(given) != 1:
                which = "both" if given else "neither"
                raise ArgumentError(f"got {which} of `logits` and `probs`; pass exactly one")
        for name, value in parameters.items():
            unused = value is None and name in ("logits", "probs")
            self._set(**{name: None if unused else parameter(name, value)})
        self._check_event_axes()
        _ = self.batch_shape  # This raises if the shapes do not broadcast.

    def _check_event_axes(self) -> None:
        for name, value in self._parameters.items():
            if name in self._parameter_ndims and not (value.ndim and value.shape[-1]):
                raise ArgumentError(
                    f"`{name}` has shape {value.shape}; give it a last axis, of classes"
                )

    def _nan_if_invalid(self, value: Array) -> Array:
        """`value`, with NaN where the parameters are invalid, or -1 if it holds integers."""
        valid, message = self._valid(), f"{type(self).__name__}: {self._requirements}"
        if "above 0" in self._requirements:
            message += " (a subnormal number counts as 0)"
        if valid.ndim:
            valid = jnp.expand_dims(valid, range(valid.ndim, value.ndim))
        if not jnp.issubdtype(value.dtype, jnp.integer):
            return nan_unless(valid, value, message)
        overflow = f"{type(self).__name__}: counts must stay below 2**31 - 1, to fit in int32"
        valid = check_under_checkify(valid, message)
        valid &= check_under_checkify((value < MAX_INT32) | ~valid, overflow)
        return jnp.where(valid, value, -1).astype(jnp.int32)

    @property
    def batch_shape(self) -> Shape:
        return broadcast_shape(**{name: self._batch_shape_of(name) for name in self._parameters})

    @property
    def _parameters(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def _dtype(self) -> Any:
        return next(iter(self._parameters.values())).dtype

    def _batch_shape_of(self, name: str) -> Shape:
        shape = jnp.shape(getattr(self, name))
        return shape[: max(len(shape) - self._parameter_ndims.get(name, 0), 0)]

    def _pad_batch_rank(self, rank: int) -> Self:
        """A copy whose parameters, other than scalars, have `rank` batch axes."""
        padded = {
            name: pad_rank(x, rank + self._parameter_ndims.get(name, 0))
            if self._pads_scalars
            else _pad_unless_scalar(x, rank - len(self._batch_shape_of(name)))
            for name, x in self._parameters.items()
        }
        return self._replace(**padded)

    def _batch_zeros(self) -> Array:
        """An array with the batch's shape and sharding."""
        zeros = (
            jnp.zeros_like(x).sum(range(len(self._batch_shape_of(name)), x.ndim))
            for name, x in self._parameters.items()
        )
        return functools.reduce(operator.add, zeros)


P = TypeVar("P", bound=Parameterized)


def apply_per_event(formula: Callable[[P, Array], Array], family: P, x: ArrayLike) -> Array:
    """`formula(family, x)` in one dtype and rank, with NaN where the parameters are invalid."""
    (family,), (x,) = promote_families([family], [x])
    return with_auto_axes(lambda d, x: d._nan_if_invalid(formula(d, x)), batch_like, family, x)


def promote_families(
    families: list[Any], values: list[Any], rank: int = 0
) -> tuple[list[Any], list[Array]]:
    """Promotes one or two families and their values to one dtype and one batch rank.

    `values` holds a value for each family, or is empty. The batch rank is at least `rank`.
    """
    values = [checked_event(x, d.event_shape) for d, x in zip(families, values, strict=False)]
    value_batches = [
        x.shape[: x.ndim - len(d.event_shape)] for d, x in zip(families, values, strict=False)
    ]
    # An error message calls the shapes by these names.
    names = ("batch_shape",) if len(families) == 1 else ("p.batch_shape", "q.batch_shape")
    shapes = dict(zip("xy", value_batches, strict=False))
    shapes |= {name: d.batch_shape for name, d in zip(names, families, strict=True)}
    rank = max(rank, len(broadcast_shape(**shapes)))

    leaves, structure = jax.tree.flatten((families, values))
    families, values = structure.unflatten(widen_alike(*map(jnp.asarray, leaves)))
    values = [
        _pad_unless_scalar(x, rank - len(batch))
        for x, batch in zip(values, value_batches, strict=True)
    ]
    return [d._pad_batch_rank(rank) for d in families], values


def batch_like(family: Parameterized, x: Array) -> Array:
    """An array with the shape and sharding of `family.log_prob(x)`."""
    return family._batch_zeros() + x.sum(range(x.ndim - len(family.event_shape), x.ndim))


def _pad_unless_scalar(x: Array, leading_axes: int) -> Array:
    return jnp.expand_dims(x, range(leading_axes)) if x.ndim else x
