"""The base class of the built-in families, such as `Normal` and `Poisson`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops import constraints
from fnops._core.errors import error_context
from fnops._core.keys import checked_key
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import unify_varying
from fnops._special.log_space import LogTails, tails_of_cdf
from fnops.distributions._arguments import checked_event, checked_sample_shape
from fnops.distributions._cdf import extended_cdf, extended_quantile, extended_tails
from fnops.distributions._distribution import SampleShape, Shape, is_built_in
from fnops.distributions._log_prob import log_prob_with_partials
from fnops.distributions._parameters import (
    Parameterized,
    apply_per_event,
    batch_like,
    promote_families,
)
from fnops.distributions._quantiles import search

Partials = Mapping[str, Array]


class Family(Parameterized):
    """A distribution with closed-form formulas. `continuous/_exponential.py` is the one to copy.

    A subclass gives the formulas. This class adds jit, argument checks, broadcasting, dtypes, -inf
    outside the support and NaN for invalid parameters. So a formula sees arrays of one float dtype
    and one rank (or scalars), and may return anything where the parameters are invalid.

    Every subclass defines:
        Fields: One for each parameter, which `__init__` passes to `_set_parameters`.
        log_prob: It calls the family's `@op` function, which calls `_eval_log_prob`.
        _log_density, _partials: The formula and its first derivatives. A family that JAX can
            differentiate precisely may override `_log_prob` instead, as `Categorical` does.
        _valid, _requirements: Which parameters are valid, as a mask and in words.
        _sample: The sampler.

    It defines these where they apply:
        _bounds: The ends of the support. If that is no interval, override `_outside` and
            `_support_constraint`.
        _mean, _variance, _mode, _entropy, _cdf, _kl, _ratio_terms: The closed forms that exist.
        _log_cdf, _log_survival: They go with `_cdf`. If they share their work, define `_tails`.
        _quantile: The inverse of the CDF, if it has a closed form.
        _integer_valued: True for a discrete family.
        _parameter_ndims, event_shape: For parameters or events that are vectors.

    The rest is for speed and for extreme values, and a new family can ignore it:
        _handles_infinity: True if `_log_density` makes no NaN of an infinite `x`.
        _masks_support: True if `_log_density` itself returns -inf outside the support.
        _safe_value: Override it if `_partials` or `_cdf` is not finite at 0.5, or 0 for counts.
        _scales_with_x, _width: The fields in the unit of `x`, which let `cdf` avoid underflow.
    """

    _integer_valued: ClassVar[bool] = False
    _handles_infinity: ClassVar[bool] = False
    _masks_support: ClassVar[bool] = False
    _scales_with_x: ClassVar[tuple[str, ...]] = ()

    # The formulas that a subclass gives.

    def _log_density(self, x: Array) -> Array:
        """The log-density or log-mass within the support. It is never differentiated."""
        raise NotImplementedError

    def _partials(self, x: Array) -> Partials:
        """The derivatives of `_log_density`, under the key "x" and the name of each field.

        JAX differentiates this method for the second derivatives. On the edge of the support it
        gives the one-sided limits, which may be infinite. `safe_reciprocal(0)` is 0, and so is
        wrong for those.
        """
        raise NotImplementedError

    def _sample(self, key: Array, shape: Shape) -> Array:
        """Draws of shape `shape + event_shape`. `shape` already includes the batch axes."""
        raise NotImplementedError

    def _bounds(self) -> tuple[ArrayLike | None, ArrayLike | None]:
        """The lowest and the highest value of the support, or None where it is unbounded."""
        return None, None

    def _mean(self) -> ArrayLike:
        self._raise_not_implemented("mean")

    def _variance(self) -> ArrayLike:
        self._raise_not_implemented("variance")

    def _mode(self) -> ArrayLike:
        self._raise_not_implemented("mode")

    def _entropy(self) -> ArrayLike:
        self._raise_not_implemented("entropy")

    def _cdf(self, x: Array) -> Array:
        """The CDF between the bounds."""
        self._raise_not_implemented("cdf")

    def _log_cdf(self, x: Array) -> Array:
        """The log of the CDF between the bounds, precise near 0 and where the CDF underflows."""
        return self._tails(x).lower

    def _log_survival(self, x: Array) -> Array:
        """The same for 1 minus the CDF."""
        return self._tails(x).upper

    def _tails(self, x: Array) -> LogTails:
        """`_log_cdf` and `_log_survival` together."""
        if type(self)._log_cdf is Family._log_cdf:
            return tails_of_cdf(self._cdf(x))
        return LogTails(self._log_cdf(x), self._log_survival(x))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        """The least value whose CDF reaches a probability, of which these are the finite logs.

        The log nearer to 0 may have rounded to it. JAX differentiates this method, and a count
        comes back as a float. The default is a numerical search.
        """
        shape = jnp.broadcast_shapes(self.batch_shape, log_cdf.shape)
        return search(self, LogTails(log_cdf, log_survival), shape)

    def _kl(self, other: Any) -> Array:
        """`kl_divergence(self, other)`, where `other` is of the same family."""
        raise NotImplementedError

    def _ratio_terms(self, x: Array, other: Any, y: Array) -> list[Array] | None:
        """Terms that add up to `log_prob_ratio(self, x, other, y)`, or None to subtract log-probs.

        Each term must be small when the two sides are close, so that nothing large cancels.
        """
        return None

    # Defaults that few subclasses override.

    def _log_prob(self, x: Array) -> Array:
        """`_log_density`, with -inf outside the support and `_partials` as its derivatives."""
        return log_prob_with_partials(*unify_varying((self, x)))

    def _prepare_value(self, x: ArrayLike) -> ArrayLike:
        """`x`, after any step that needs its dtype from before promotion."""
        return x

    def _outside(self, x: Array) -> Array:
        """Where `x` is outside the support. It is False for NaN, so that NaN propagates."""
        return self._outside_bounds(x)

    def _outside_bounds(self, x: Array) -> Array:
        (low, high), largest = self._bounds(), jnp.finfo(x.dtype).max
        if low is None:
            outside = jnp.abs(x) > largest
        else:
            outside = (x < low) | (x > (largest if high is None else high))
        return outside | (jnp.floor(x) < x) if self._integer_valued else outside

    def _support_constraint(self) -> constraints.Constraint:
        low, high = self._bounds()
        if low is None:
            return constraints.real._over_event(len(self.event_shape))
        if high is None and isinstance(low, float) and low == 0:
            return constraints.nonnegative_integer if self._integer_valued else constraints.positive
        between = constraints.integer_interval if self._integer_valued else constraints.interval
        return between(low, jnp.inf if high is None else high)

    def _safe_value(self) -> ArrayLike:
        """What the formulas get in place of an `x` outside the support."""
        return 0 if self._integer_valued else 0.5

    def _width(self) -> Array:
        """How wide the distribution is, in the unit of `x`. It goes with `_scales_with_x`."""
        return vars(self)["scale"]

    # The public methods, built from the formulas.

    @classmethod
    def _eval_log_prob(cls, x: ArrayLike, **parameters: ArrayLike | None) -> Array:
        """The body of a family's `@op` function."""
        family = object.__new__(cls)
        family._set_checked(parameters)
        return apply_per_event(cls._log_prob, family, family._prepare_value(x))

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
        return self._call_with_cdf("cdf", _cdf, x)

    def log_cdf(self, x: ArrayLike) -> Array:
        return self._call_with_cdf("log_cdf", _log_tail, x, 0)

    def log_survival(self, x: ArrayLike) -> Array:
        return self._call_with_cdf("log_survival", _log_tail, x, 1)

    def _log_tails(self, x: Array) -> LogTails:
        return self._call_with_cdf("cdf", _log_tails, x)

    def _inverse_tails(self, log_cdf: Array, log_survival: Array) -> Array:
        return self._call_with_cdf("icdf", _inverse_tails, log_cdf, log_survival)

    def _call_with_cdf(self, name: str, function: Callable, x: ArrayLike, *rest: Any) -> Any:
        if not self._has_cdf:
            self._raise_not_implemented(name)
        with error_context(f"{type(self).__name__}.{name}"):
            return function(self, checked_event(x, ()), *rest)

    @property
    def _is_discrete(self) -> bool:
        return self._integer_valued

    @property
    def _is_smooth_scalar(self) -> bool:
        return is_built_in(self) and not self._integer_valued and self._has_cdf

    @property
    def _has_cdf(self) -> bool:
        return type(self)._cdf is not Family._cdf

    @property
    def _has_ratio(self) -> bool:
        return type(self)._ratio_terms is not Family._ratio_terms


@jax.jit
def jitted_log_prob(family: Family, x: ArrayLike) -> Array:
    """`log_prob`, for a private family that has no `@op` function."""
    return apply_per_event(type(family)._log_prob, family, x)


@jax.jit
def _cdf(family: Family, x: Array) -> Array:
    return apply_per_event(extended_cdf, family, x)


@functools.partial(jax.jit, static_argnums=2)
def _log_tail(family: Family, x: Array, index: int) -> Array:
    return apply_per_event(lambda d, x: extended_tails(d, x)[index], family, x)


@jax.jit
def _log_tails(family: Family, x: Array) -> LogTails:
    (family,), (x,) = promote_families([family], [x])
    return with_auto_axes(
        lambda d, x: LogTails(*map(d._nan_if_invalid, extended_tails(d, x))),
        lambda d, x: LogTails(*[batch_like(d, x)] * 2),
        family,
        x,
    )


@jax.jit
def _inverse_tails(family: Family, log_cdf: Array, log_survival: Array) -> Array:
    (family, _), tails = promote_families([family, family], [log_cdf, log_survival])
    return with_auto_axes(
        lambda d, tails: d._nan_if_invalid(extended_quantile(d, tails)),
        lambda d, tails: batch_like(d, tails.lower),
        family,
        LogTails(*tails),
    )


@functools.partial(jax.jit, static_argnums=2)
def _sample(family: Family, key: Array, sample_shape: Shape) -> Array:
    shape = sample_shape + family.batch_shape
    (family,), _ = promote_families([family], [], len(shape))
    return with_auto_axes(
        lambda d, key: d._nan_if_invalid(d._sample(key, shape)),
        lambda d, _: d._batch_zeros(),
        family,
        key,
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _statistic(family: Family, method: str, event_shape: Shape) -> Array:
    (family,), _ = promote_families([family], [])

    def compute(d: Family) -> Array:
        dtype = jnp.int32 if method == "_mode" and d._integer_valued else d._dtype
        value = jnp.asarray(getattr(d, method)()).astype(dtype)
        return d._nan_if_invalid(jnp.broadcast_to(value, d.batch_shape + event_shape))

    return with_auto_axes(compute, Family._batch_zeros, family)
