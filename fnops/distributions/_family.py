"""What the families share: argument checks, dtypes, supports, and derivatives written by hand.

A family defines the methods that start with an underscore. They see parameters of one float dtype
and one rank, and may return anything where those are invalid.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from fnops._compat.checkify_effect import check_under_checkify
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import parameter, widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.keys import checked_key
from fnops._core.shapes import broadcast_shape, pad_rank
from fnops._core.values import masked, nan_unless
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import unify_varying
from fnops._special.products import scale_tangent
from fnops.distributions._arguments import checked_event, checked_sample_shape
from fnops.distributions._cdf import cdf_of
from fnops.distributions._distribution import Distribution, SampleShape, Shape, is_ours

Partials = Mapping[str, Array]


class Family(Distribution):
    """A distribution whose fields are arrays, or None for a form that is not in use."""

    _needs: ClassVar[str]  # What valid parameters are.
    _own_axes: ClassVar[Mapping[str, int]] = {}  # How many last axes of a field are not batch.
    _counts: ClassVar[bool] = False
    _takes_infinity: ClassVar[bool] = (
        False  # Whether `_log_density` makes no NaN of an infinite `x`.
    )
    _lengths: ClassVar[tuple[str, ...]] = ()  # The fields that have the unit of `x`.

    def _keep(self, **parameters: ArrayLike | None) -> None:
        """The body of `__init__`."""
        with error_context(type(self).__name__):
            self._check(parameters)
        rank = len(self.batch_shape)
        for name, x in self._parameters.items():
            self._set(**{name: pad_rank(x, rank + self._own_axes.get(name, 0))})

    @classmethod
    def _evaluate(cls, x: ArrayLike, **parameters: ArrayLike | None) -> Array:
        """The body of the family's jitted function."""
        family = object.__new__(cls)
        family._check(parameters)
        return family._at(x, cls._log_prob)

    @property
    def batch_shape(self) -> Shape:
        return broadcast_shape(**{name: self._batch_of(name) for name in self._parameters})

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with error_context(f"{type(self).__name__}.sample"):
            return _sample(self, checked_key(key), checked_sample_shape(sample_shape))

    def mean(self) -> Array:
        return _statistic(self, "_mean", self.event_shape)

    def variance(self) -> Array:
        return _statistic(self, "_variance", self.event_shape)

    def mode(self) -> Array:
        return _statistic(self, "_mode", self.event_shape)

    def entropy(self) -> Array:
        return _statistic(self, "_entropy", ())

    def cdf(self, x: ArrayLike) -> Array:
        if type(self)._cdf is Family._cdf:
            self._lacks("cdf")
        with error_context(f"{type(self).__name__}.cdf"):
            return cdf_of(self, checked_event(x, ()))

    # What a family defines.

    def _valid(self) -> Array:
        raise NotImplementedError

    def _bounds(self) -> tuple[ArrayLike | None, ArrayLike | None]:
        """The least and the greatest value, where there is one."""
        return None, None

    def _log_density(self, x: Array) -> Array:
        """`_value` within the support."""
        raise NotImplementedError

    def _partials(self, x: Array) -> Partials:
        """The derivatives of `_log_density` in "x" and in each field."""
        raise NotImplementedError

    def _sample(self, key: Array, shape: Shape) -> Array:
        """Draws of `shape`, which has the parameters' rank, followed by the event's shape."""
        raise NotImplementedError

    def _mean(self) -> ArrayLike:
        self._lacks("mean")

    def _variance(self) -> ArrayLike:
        self._lacks("variance")

    def _mode(self) -> ArrayLike:
        self._lacks("mode")

    def _entropy(self) -> ArrayLike:
        self._lacks("entropy")

    def _cdf(self, x: Array) -> Array:
        """`cdf` between the bounds."""
        self._lacks("cdf")

    def _ratio_terms(self, x: Array, other: Any, y: Array) -> list[Array] | None:
        """Terms that add up to `log_prob_ratio`, and that are small if the change is."""
        return None

    def _kl(self, other: Any) -> Array:
        raise NotImplementedError

    # What a family may replace.

    def _outside(self, x: Array) -> Array:
        """Where `x` is not in the support. NaN is not outside, and so comes through."""
        (low, high), largest = self._bounds(), jnp.finfo(x.dtype).max
        outside = (
            jnp.abs(x) > largest
            if low is None
            else (x < low) | (x > (largest if high is None else high))
        )
        return outside | (jnp.floor(x) < x) if self._counts else outside

    def _spread(self) -> Array:
        """A length of which the others are multiples, if there are `_lengths`."""
        return vars(self)["scale"]

    def _stand_in(self) -> ArrayLike:
        """A value at which `_partials` and `_cdf` are finite."""
        return 0 if self._counts else 0.5

    def _value(self, x: Array) -> Array:
        """`log_prob` for valid parameters. It is never differentiated."""
        outside = self._outside(x)
        x = x if self._takes_infinity else jnp.where(outside, self._stand_in(), x)
        return jnp.where(outside, -jnp.inf, self._log_density(x))

    def _log_prob(self, x: Array) -> Array:
        """`log_prob` with its derivatives, for valid parameters."""
        return _with_partials(*unify_varying((self, x)))

    def _check(self, parameters: Mapping[str, ArrayLike | None]) -> None:
        if "logits" in parameters:
            given = [name for name in ("logits", "probs") if parameters[name] is not None]
            if len(given) != 1:
                found = "both" if given else "neither"
                raise ArgumentError(f"got {found} of `logits` and `probs`; pass exactly one")
        for name, value in parameters.items():
            unused = value is None and name in ("logits", "probs")
            self._set(**{name: None if unused else parameter(name, value)})
        self._check_event()
        self.batch_shape  # noqa: B018

    def _check_event(self) -> None:
        for name, value in self._parameters.items():
            if name in self._own_axes and not (value.ndim and value.shape[-1]):
                raise ArgumentError(
                    f"`{name}` has shape {value.shape}; give it a last axis, of classes"
                )

    # The shared machinery.

    @property
    def _is_discrete(self) -> bool:
        return self._counts

    @property
    def _has_ratio(self) -> bool:
        return type(self)._ratio_terms is not Family._ratio_terms

    @property
    def _parameters(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def _dtype(self) -> Any:
        return next(iter(self._parameters.values())).dtype

    @property
    def _is_smooth_scalar(self) -> bool:
        return is_ours(self) and not self._counts and type(self)._cdf is not Family._cdf

    def _batch_of(self, name: str) -> Shape:
        shape = jnp.shape(getattr(self, name))
        return shape[: max(len(shape) - self._own_axes.get(name, 0), 0)]

    def _ranked(self, rank: int) -> Self:
        """A copy whose parameters, other than scalars, have `rank` batch axes."""
        ranked = {
            name: jnp.expand_dims(x, range(rank - len(self._batch_of(name)))) if x.ndim else x
            for name, x in self._parameters.items()
        }
        return self._replace(**ranked)

    def _zeros(self) -> Array:
        """An array with the batch's shape and sharding."""
        zeros = (
            jnp.zeros_like(x).sum(range(len(self._batch_of(name)), x.ndim))
            for name, x in self._parameters.items()
        )
        return functools.reduce(operator.add, zeros)

    def _checked(self, value: Array) -> Array:
        """`value`, with NaN where the parameters are invalid, or -1 if it holds integers."""
        valid, message = self._valid(), f"{type(self).__name__}: {self._needs}"
        message += " (a subnormal number counts as 0)" * ("above 0" in self._needs)
        if valid.ndim:
            valid = jnp.expand_dims(valid, range(valid.ndim, value.ndim))
        if jnp.issubdtype(value.dtype, jnp.integer):
            too_many = f"{type(self).__name__}: counts must stay below 2**31 - 1, to fit in int32"
            valid = check_under_checkify(valid, message)
            valid &= check_under_checkify((value < 2**31 - 1) | ~valid, too_many)
            return jnp.where(valid, value, -1).astype(jnp.int32)
        return nan_unless(valid, value, message)

    def _at(self, x: ArrayLike, function: Callable[[Self, Array], Array]) -> Array:
        """`function` of the prepared parameters and `x`, which gives one number per event."""
        (family,), (x,) = prepared([self], [x])
        return with_auto_axes(lambda d, x: d._checked(function(d, x)), batch_like, family, x)


def prepared(
    families: list[Any], values: list[Any], rank: int = 0
) -> tuple[list[Any], list[Array]]:
    """Families, and a value of each or none, in one dtype and with one number of batch axes."""
    values = [checked_event(x, d.event_shape) for d, x in zip(families, values, strict=False)]
    shapes = [
        x.shape[: x.ndim - len(d.event_shape)] for d, x in zip(families, values, strict=False)
    ]
    names = ("batch_shape",) if len(families) == 1 else ("p.batch_shape", "q.batch_shape")
    named = dict(zip(names, (d.batch_shape for d in families), strict=True))
    rank = max(rank, len(broadcast_shape(**dict(zip("xy", shapes, strict=False)), **named)))
    leaves, structure = jax.tree.flatten((families, values))
    families, values = structure.unflatten(widen_alike(*map(jnp.asarray, leaves)))
    pairs = zip(values, shapes, strict=True)
    values = [jnp.expand_dims(x, range(rank - len(s))) if x.ndim else x for x, s in pairs]
    return [d._ranked(rank) for d in families], values


def batch_like(family: Family, x: Array) -> Array:
    """An array with the shape and sharding of `family.log_prob(x)`."""
    return family._zeros() + x.sum(range(x.ndim - len(family.event_shape), x.ndim))


@custom_jvp
def _with_partials(family: Family, x: Array) -> Array:
    return family._value(x)


@functools.partial(_with_partials.defjvp, symbolic_zeros=True)
def _with_partials_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (family, x), (dfamily, dx) = primals, tangents
    value, outside = _with_partials(family, x), family._outside(x)
    own_axes = {"x": len(family.event_shape), **family._own_axes}

    def inside(name: str) -> Array:
        extra = range(outside.ndim, outside.ndim + own_axes.get(name, 0))
        return jnp.expand_dims(~outside, extra) if outside.ndim else ~outside

    slopes = family._partials(jnp.where(inside("x"), x, family._stand_in()))
    total = jnp.zeros_like(value)
    for name, tangent in {"x": dx, **dfamily._parameters}.items():
        if not isinstance(tangent, SymbolicZero):
            change = scale_tangent(masked(inside(name), slopes[name]), tangent)
            total += change.sum(-1) if own_axes.get(name) else change
    return value, total


@functools.partial(jax.jit, static_argnums=(1, 2))
def _statistic(family: Family, name: str, event_shape: Shape) -> Array:
    (family,), _ = prepared([family], [])

    def compute(family: Family) -> Array:
        value = jnp.asarray(getattr(family, name)())
        dtype = jnp.int32 if name == "_mode" and family._counts else family._dtype
        return family._checked(
            jnp.broadcast_to(value.astype(dtype), family.batch_shape + event_shape)
        )

    return with_auto_axes(compute, Family._zeros, family)


@functools.partial(jax.jit, static_argnums=2)
def _sample(family: Family, key: Array, sample_shape: Shape) -> Array:
    shape = sample_shape + family.batch_shape
    (family,), _ = prepared([family], [], len(shape))
    return with_auto_axes(
        lambda d, key: d._checked(d._sample(key, shape)), lambda d, _: d._zeros(), family, key
    )


@jax.jit
def evaluated(family: Family, x: ArrayLike) -> Array:
    """`log_prob`, for a family that has no jitted function of its own."""
    return family._at(x, type(family)._log_prob)
