"""The distribution of Lewandowski, Kurowicka and Joe (J. Multivar. Anal. 100, 2009).

The rows of the Cholesky factor are independent. Row `k`, from 0, has `k` entries `w` left of the
diagonal, with the density `(1 - |w|**2)**(b - 1)` up to a constant. So the square of its diagonal
entry is Beta(b, k / 2), where `b = concentration + (dimension - 1 - k) / 2`.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fnops import constraints
from fnops._core.arguments import checked_count
from fnops._core.errors import ArgumentTypeError
from fnops._core.node import STATIC
from fnops._core.op import op
from fnops._core.shapes import pad_rank
from fnops._core.values import is_positive, masked
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.hyperbolic import log_cosh
from fnops._special.logs import is_zero, log_quotient, safe_log
from fnops._special.magnitudes import safe_divisor
from fnops._special.series import by_precision
from fnops._special.stirling import lgamma_difference, lgamma_half_step, log_minus_digamma
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_sampling import clip_positive, relative_log_gamma, scaled_exp
from fnops.distributions._noise import normal
from fnops.distributions.multivariate._dirichlet import Dirichlet
from fnops.distributions.multivariate._shares import apply_unconstrained, is_not_whole, widen_shares


class LKJCholesky(Family):
    """The Cholesky factor `L` of a correlation matrix `L @ L.T`, of `dimension` rows.

    That matrix has a density proportional to `det(L @ L.T)**(concentration - 1)`. So 1 makes all
    correlation matrices equally likely, and more favours weak correlations. `dimension` is a Python
    int. The statistics are those of `L`, and the mode is NaN unless `concentration` is above 1.

    Examples:
        >>> factor = fnops.distributions.LKJCholesky(3, 2.0).sample(jax.random.key(0))
        >>> print(jnp.diag(factor @ factor.T).round(4))
        [1. 1. 1.]
    """

    dimension: int = dataclasses.field(metadata=STATIC)
    concentration: Array  # pyright: ignore[reportGeneralTypeIssues]

    _requirements = "`concentration` must be finite and above 0"
    _masks_support = True
    _pads_scalars = True

    def __init__(self, dimension: int, concentration: ArrayLike) -> None:
        self._set_parameters(dimension=dimension, concentration=concentration)

    def log_prob(self, x: ArrayLike) -> Array:
        return lkj_cholesky_log_prob(x, self.dimension, self.concentration)

    def _log_density(self, x: Array) -> Array:
        terms = multiply_no_nan(self._rows()[0] - 1, _log_squared_diagonal(x))
        value = terms.sum(-1) + self._log_normalizer()
        # The density has no limit where one zero drives it up and another drives it down.
        value = jnp.where(self._outside(x) | jnp.isnan(value), -jnp.inf, value)
        return jnp.where(jnp.isnan(x).any((-2, -1)), x.sum((-2, -1)), value)

    def _partials(self, x: Array) -> Partials:
        power = _with_first_row(2 * (self._rows()[0] - 1), 0)
        diagonal, rest, total = _row_squares(x)
        pole = jnp.where(power > 0, jnp.inf, -jnp.inf).astype(x.dtype)
        on_diagonal = power * rest / total * safe_reciprocal(diagonal)
        on_diagonal = jnp.where(is_zero(diagonal) & (power != 0), pole, on_diagonal)
        below = -(power / total)[..., None] * jnp.tril(x, -1)
        return {
            "x": jnp.where(self._eye(), on_diagonal[..., None], below),
            "concentration": (_log_squared_diagonal(x) - self._mean_log_squares()).sum(-1),
        }

    def _unconstrained_log_prob(self, u: Array) -> Array:
        size = math.comb(self.dimension, 2)
        return apply_unconstrained(LKJCholesky._log_density_of_reals, self, u, size)

    def _log_density_of_reals(self, u: Array) -> Array:
        # `tanh(u)` holds the partial correlations, which are independent, symmetric Betas.
        columns = np.tril_indices(self.dimension, -1)[1]
        steps = pad_rank(jnp.asarray(self.dimension - 2 - columns, u.dtype), u.ndim)
        powers = 2 * self.concentration[..., None] + steps
        return self._log_normalizer() - (powers * log_cosh(u)).sum(-1)

    @property
    def event_shape(self) -> Shape:
        return self.dimension, self.dimension

    def _prepare_value(self, x: ArrayLike) -> ArrayLike:
        return widen_shares(x, squared=True)

    def _set_checked(self, parameters: Mapping[str, Any]) -> None:
        if isinstance(dimension := parameters["dimension"], jax.Array):
            raise ArgumentTypeError("`dimension` is a JAX array; pass a Python int")
        self._set(dimension=checked_count("dimension", dimension, 1))
        super()._set_checked({"concentration": parameters["concentration"]})

    @property
    def _parameters(self) -> dict[str, Array]:
        return {"concentration": self.concentration}

    def _valid(self) -> Array:
        return is_positive(self.concentration)

    def _outside(self, x: Array) -> Array:
        diagonal, _, total = _row_squares(x)
        is_upper = (jnp.abs(jnp.triu(x, 1)) > 0).any(-1)
        return (is_not_whole(total) | (diagonal < 0) | is_upper).any(-1)

    def _support_constraint(self) -> constraints.Constraint:
        return constraints.corr_cholesky

    def _sample(self, key: Array, shape: Shape) -> Array:
        # A row is the direction of `k` normal draws and the root of twice a Gamma(b) draw.
        normal_key, gamma_key = jax.random.split(key)
        b, _ = self._rows()
        logs = relative_log_gamma(gamma_key, b, (*shape, self.dimension - 1))
        diagonal = _with_first_row(scaled_exp(math.sqrt(2) * jnp.sqrt(b), logs / 2), 1)
        below = jnp.tril(normal(normal_key, shape + self.event_shape, self._dtype), -1)
        rows = jnp.where(self._eye(), diagonal[..., None], below)
        rows /= safe_divisor(jnp.abs(rows).max(-1, keepdims=True))
        rows /= jnp.sqrt(jnp.square(rows).sum(-1, keepdims=True))
        return jnp.where(self._eye(), clip_positive(rows), rows)

    def _mean(self) -> Array:
        b, half = self._rows()
        diagonal = jnp.sqrt(b / (b + half)) * jnp.exp(_half_step_difference(b, half))
        return jnp.where(self._eye(), _with_first_row(diagonal, 1)[..., None], 0)

    def _variance(self) -> Array:
        b, half = self._rows()
        diagonal = -b / (b + half) * jnp.expm1(2 * _half_step_difference(b, half))
        below = _with_first_row(0.5 / (b + half), 0)[..., None]
        return jnp.tril(jnp.where(self._eye(), _with_first_row(diagonal, 0)[..., None], below))

    def _mode(self) -> Array:
        is_defined = (self._rows()[0] > 1).all(-1)[..., None, None]
        return jnp.where(is_defined, self._eye().astype(self._dtype), jnp.nan)

    def _entropy(self) -> Array:
        return -((self._rows()[0] - 1) * self._mean_log_squares()).sum(-1) - self._log_normalizer()

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if self.dimension != other.dimension:
            return None
        (b, half), (other_b, _) = self._rows(), other._rows()
        gap = (self.concentration - other.concentration)[..., None]
        terms = (
            gap * (_log_squared_diagonal(x) + log_quotient(other_b + half, other_b, half)),
            (other_b - 1) * _log_squared_diagonal_change(x, y),
            lgamma_difference(b + half, other_b + half, gap) - lgamma_difference(b, other_b, gap),
        )
        return [term.sum(-1) for term in terms]

    def _kl(self, other: Self) -> Array:
        # The rows differ only in their diagonals.
        p, q = (Dirichlet(jnp.stack(d._rows(), -1)) for d in (self, other))
        return p._kl(q).sum(-1)

    def _rows(self) -> tuple[Array, Array]:
        """`b` and `k / 2` for each row but the first, along a last axis."""
        concentration = self.concentration[..., None]
        k = pad_rank(jnp.arange(1, self.dimension, dtype=self._dtype), concentration.ndim)
        b = concentration + (self.dimension - 1 - k) / 2
        return b, jnp.broadcast_to(k / 2, b.shape)

    def _log_normalizer(self) -> Array:
        """The sum of `lgamma(b + k / 2) - lgamma(b) - k / 2 * log(pi)` over the rows."""
        b, half = self._rows()
        return (
            lgamma_difference(b + half, b, half) + half * (safe_log(b) - math.log(math.pi))
        ).sum(-1)

    def _mean_log_squares(self) -> Array:
        """`digamma(b) - digamma(b + k / 2)`, the mean of `_log_squared_diagonal`."""
        b, half = self._rows()
        remainders = log_minus_digamma(b + half) - log_minus_digamma(b)
        return log_quotient(b, b + half, -half) + remainders

    def _eye(self) -> Array:
        return pad_rank(jnp.eye(self.dimension, dtype=bool), self.concentration.ndim + 2)


@op(static=("dimension",))
def lkj_cholesky_log_prob(x: ArrayLike, dimension: int, concentration: ArrayLike) -> Array:
    """The sum of `2 (b - 1) log(x[k, k]) + lgamma(b + k / 2) - lgamma(b) - k / 2 * log(pi)`.

    It runs over the rows `k` from 1 to `dimension - 1`, with `b = concentration + (dimension - 1 -
    k) / 2`. This is the density of the entries below the diagonal. `x` must be lower triangular,
    with a diagonal that is not negative. The squares in each row must sum to 1 within 1e-4, or four
    units in the last place of its dtype if that is more. A row is taken as divided by its exact
    length, so a diagonal that has rounded to 1 costs no digits.

    Examples:
        >>> value = fnops.distributions.lkj_cholesky_log_prob([[1, 0], [0.6, 0.8]], 2, 1.0)
        >>> print(f"{value:.4f}")
        -0.6931
    """
    return LKJCholesky._eval_log_prob(x, dimension=dimension, concentration=concentration)


def _row_squares(x: Array) -> tuple[Array, Array, Array]:
    """Each row's diagonal entry, and its sums of squares without and with that entry."""
    diagonal, rest = jnp.diagonal(x, 0, -2, -1), jnp.square(jnp.tril(x, -1)).sum(-1)
    return diagonal, rest, rest + diagonal * diagonal


def _log_squared_diagonal(x: Array) -> Array:
    """`log(x[k, k]**2)` for each row but the first, once that has the length 1."""
    diagonal, rest, total = (part[..., 1:] for part in _row_squares(x))
    is_near_one = rest < total / 2
    far = jnp.where(is_zero(diagonal), -jnp.inf, 2 * safe_log(jnp.abs(diagonal)) - safe_log(total))
    return jnp.where(is_near_one, jnp.log1p(-masked(is_near_one, rest / total)), far)


def _log_squared_diagonal_change(x: Array, y: Array) -> Array:
    """`_log_squared_diagonal` at `x` minus that at `y`, with an error that shrinks with `x - y`."""
    (ours, _, our_total), (theirs, rest, total) = _row_squares(x), _row_squares(y)
    changes = (x - y) * (x + y)
    gap = jnp.diagonal(changes, 0, -2, -1) * rest - jnp.tril(changes, -1).sum(-1) * theirs * theirs
    return log_quotient(ours * ours * total, theirs * theirs * our_total, gap)[..., 1:]


def _with_first_row(values: Array, first: float) -> Array:
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(1, 0)], constant_values=first)


def _half_step_difference(b: Array, gap: Array) -> Array:
    """`lgamma_half_step(b) - lgamma_half_step(b + gap)`, by its series where the two cancel."""
    threshold = by_precision(b, 16, 600)
    u, v = (1 / jnp.where(b > threshold, c, threshold) for c in (b, b + gap))
    series = -gap * u * v / 8 * (1 - (u * u + u * v + v * v) / 24)
    return jnp.where(b > threshold, series, lgamma_half_step(b) - lgamma_half_step(b + gap))
