"""The ordered logistic distribution."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.shapes import pad_rank
from fnops._core.values import masked
from fnops._special.exact import double_difference
from fnops._special.log_space import LogTails, log1mexp
from fnops._special.logistic import sigmoid, softplus
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family
from fnops.distributions._noise import uniform
from fnops.distributions.discrete._categorical import Categorical


class OrderedLogistic(Family):
    """The number of `cutpoints` that lie below a draw from `Logistic(loc, 1)`.

    K - 1 increasing cutpoints, along the last axis, give the classes from 0 to K - 1.

    Examples:
        >>> print(fnops.distributions.OrderedLogistic(1.0, [-2.0, 1.0, 3.0]).cdf(1))
        0.5
    """

    loc: Array
    cutpoints: Array

    _requirements = "`loc` must be finite, and `cutpoints` finite and strictly increasing"
    _parameter_ndims: ClassVar = {"cutpoints": 1}
    _integer_valued = True

    def __init__(self, loc: ArrayLike, cutpoints: ArrayLike) -> None:
        self._set_parameters(loc=loc, cutpoints=cutpoints)

    def log_prob(self, x: ArrayLike) -> Array:
        return ordered_logistic_log_prob(x, self.loc, self.cutpoints)

    def _log_prob(self, x: Array) -> Array:
        # JAX differentiates this precisely, so it needs no `_partials`. A NaN in `x` propagates.
        x = lax.stop_gradient(x)
        low, high = self._cutpoint(x - 1), self._cutpoint(x)
        value = _log_mass_between(self.loc, low, high, *self._has_cutpoints(x))
        return jnp.where(self._outside(x), -jnp.inf, value + masked(jnp.isnan(x), x))

    def _check_event_axes(self) -> None:
        if not (self.cutpoints.ndim and self.cutpoints.shape[-1]):
            raise ArgumentError(
                f"`cutpoints` has shape {self.cutpoints.shape}; give it a last axis, with one "
                "entry fewer than there are classes"
            )

    def _valid(self) -> Array:
        c = self.cutpoints
        is_ordered = jnp.isfinite(c).all(-1) & (c[..., 1:] > c[..., :-1]).all(-1)
        return jnp.isfinite(self.loc) & is_ordered

    def _bounds(self) -> tuple[float, float]:
        return 0.0, float(self.cutpoints.shape[-1])

    def _sample(self, key: Array, shape: Shape) -> Array:
        u = uniform(key, shape, self._dtype)
        return self._quantile(u.log(), u.flipped().log()).astype(jnp.int32)

    def _mean(self) -> Array:
        return sigmoid(-self._offsets()).sum(-1)

    def _variance(self) -> Array:
        return self._as_categorical()._variance()

    def _mode(self) -> Array:
        return self._as_categorical()._mode()

    def _entropy(self) -> Array:
        return self._as_categorical()._entropy()

    def _cdf(self, x: Array) -> Array:
        return sigmoid(self._cutpoint(x) - self.loc) + 0 * x  # `0 * x` propagates NaN.

    def _tails(self, x: Array) -> LogTails:
        logit = self._cutpoint(x) - self.loc + 0 * x
        return LogTails(-softplus(-logit), -softplus(logit))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        logit = log_cdf - log_survival
        offsets = self._offsets()
        rank = max(offsets.ndim, logit.ndim + 1)
        is_below = pad_rank(offsets, rank) < pad_rank(logit[..., None], rank)
        return is_below.sum(-1).astype(logit.dtype)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if self._bounds() != other._bounds():
            return None
        low, old_low = self._cutpoint(y - 1), other._cutpoint(y - 1)
        high, old_high = self._cutpoint(y), other._cutpoint(y)
        loc, old_loc, (has_low, has_high) = self.loc, other.loc, other._has_cutpoints(y)

        def log_change(exists: Array, weight: Array, step: Array) -> Array:
            """How a factor `1 + exp(z)` or `1 - exp(z)` of the mass changes as `z` takes `step`."""
            change = masked(exists, weight * jnp.expm1(step))
            is_small = (x == y) & (jnp.abs(change) < 0.5) & (jnp.abs(step) < 1)
            return jnp.where(is_small, jnp.log1p(change), jnp.nan)

        step = double_difference
        return [
            -log_change(has_low, sigmoid(old_low - old_loc), step(low, loc, old_low, old_loc)),
            -log_change(has_high, sigmoid(old_loc - old_high), step(loc, high, old_loc, old_high)),
            log_change(
                has_low & has_high,
                -1 / jnp.expm1(old_high - old_low),
                step(low, high, old_low, old_high),
            ),
        ]

    def _kl(self, other: Self) -> Array:
        return self._as_categorical()._kl(other._as_categorical())

    def _cutpoint(self, index: Array) -> Array:
        """`cutpoints[..., index]`, with `index` clipped to those that exist."""
        ids = jnp.clip(index.astype(jnp.int32), 0, self.cutpoints.shape[-1] - 1)
        ids = jnp.expand_dims(ids, range(ids.ndim, self.cutpoints.ndim))
        return jnp.take_along_axis(self.cutpoints, ids, -1, mode="promise_in_bounds")[..., 0]

    def _has_cutpoints(self, x: Array) -> tuple[Array, Array]:
        """Whether class `x` has a cutpoint below it, and one above it."""
        return x > 0, x < self.cutpoints.shape[-1]

    def _offsets(self) -> Array:
        return self.cutpoints - pad_rank(self.loc[..., None], self.cutpoints.ndim)

    def _as_categorical(self) -> Categorical:
        c, rank = self.cutpoints, self.cutpoints.ndim
        low, high = jnp.concatenate([c[..., :1], c], -1), jnp.concatenate([c, c[..., -1:]], -1)
        classes, loc = pad_rank((jnp.arange(c.shape[-1] + 1), self.loc[..., None]), rank)
        return Categorical(logits=_log_mass_between(loc, low, high, *self._has_cutpoints(classes)))


@op()
def ordered_logistic_log_prob(x: ArrayLike, loc: ArrayLike, cutpoints: ArrayLike) -> Array:
    """`log(sigmoid(c[x] - loc) - sigmoid(c[x - 1] - loc))`, for classes `x` from 0 to K - 1.

    `c` is the last axis of `cutpoints`, which has K - 1 increasing entries. The first class has
    -inf below it, and the last has inf above it.

    Examples:
        >>> value = fnops.distributions.ordered_logistic_log_prob(1, 1e4, [0.0, 1e-9])
        >>> print(f"{value:.1f}")
        -10020.7
    """
    return OrderedLogistic._eval_log_prob(x, loc=loc, cutpoints=cutpoints)


def _log_mass_between(
    loc: Array, low: Array, high: Array, has_low: Array, has_high: Array
) -> Array:
    """Writes `sigmoid(b) - sigmoid(a)` as `sigmoid(b) * sigmoid(-a) * (1 - exp(a - b))`."""
    has_both = has_low & has_high
    from_width = masked(has_both, log1mexp(jnp.where(has_both, low - high, -1)))
    return (
        from_width - masked(has_low, softplus(low - loc)) - masked(has_high, softplus(loc - high))
    )
