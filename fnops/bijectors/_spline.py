"""Monotonic rational-quadratic splines (Durkan et al., "Neural Spline Flows", arXiv:1906.04032)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.shapes import broadcast_shape, pad_rank
from fnops._core.values import masked, nan_unless
from fnops._sharding.explicit import with_auto_axes
from fnops._special.logistic import softplus
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._elementwise import restore_half_precision

_MIN_SIZE = 1e-4  # Of a bin.
_MIN_SLOPE = 1e-4  # At a knot.


class RationalQuadraticSpline(Bijector):
    """An increasing spline of each entry, which takes `[low, high]` onto itself.

    Beyond either end it goes on as a straight line. Parameters of 0 give the identity.

    Args:
        params: Unconstrained reals, with a last axis of `3 * bins + 1`: the logits of the bins'
            widths, those of their heights, and the slopes at the knots before a softplus. The
            leading axes broadcast with `x`, as `low` and `high` do.

    Examples:
        >>> params = jnp.zeros(7).at[2].set(jnp.log(3))
        >>> spline = fnops.bijectors.RationalQuadraticSpline(params, 0.0, 1.0)
        >>> print(spline.forward([0.5, 2.0]).round(2))
        [0.75 2.  ]
    """

    params: Array
    low: Array
    high: Array

    def __init__(self, params: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        with error_context("RationalQuadraticSpline"):
            params = parameter("params", params)
            if not params.ndim or params.shape[-1] < 4 or params.shape[-1] % 3 != 1:
                raise ArgumentError(
                    f"`params` has shape {params.shape}; give it a last axis of 3 * bins + 1, such "
                    "as 25 for 8 bins"
                )
            self._set(params=params, low=parameter("low", low), high=parameter("high", high))
            rank = len(broadcast_shape(**self._named_shapes()))
        self._set(**vars(self._padded_to_rank(rank)))

    def forward(self, x: ArrayLike) -> Array:
        return restore_half_precision(self._call("forward", _forward, "x", x)[0], x)

    def inverse(self, y: ArrayLike) -> Array:
        return restore_half_precision(self._call("inverse", _inverse, "y", y)[0], y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return self._call("forward_log_det_jacobian", _forward, "x", x)[1]

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return self._call("inverse_log_det_jacobian", _inverse, "y", y)[1]

    def _forward_with_log_det(self, x: Array) -> tuple[Array, Array]:
        return self._call("forward", _forward, "x", x)

    def _inverse_with_log_det(self, y: Array) -> tuple[Array, Array]:
        return self._call("inverse", _inverse, "y", y)

    def _shares_work_with_log_det(self) -> bool:
        return True

    def _forward_increases(self) -> bool:
        return True

    def _map_broadcast_leaves(self, function: Callable[[Any, int], Any], extra: int = 0) -> Self:
        params = function(self.params, extra + 1)
        return self._replace(
            params=params, low=function(self.low, extra), high=function(self.high, extra)
        )

    def _named_shapes(self) -> dict[str, tuple[int, ...]]:
        bounds = {"low": jnp.shape(self.low), "high": jnp.shape(self.high)}
        return {"params[..., 0]": jnp.shape(self.params)[:-1], **bounds}

    def _call(
        self, method: str, formula: Callable, name: str, value: ArrayLike
    ) -> tuple[Array, Array]:
        with error_context(f"RationalQuadraticSpline.{method}"):
            value = parameter(name, value)
            rank = len(broadcast_shape(**self._named_shapes(), **{name: value.shape}))
        return _apply(formula, rank, self.params, self.low, self.high, value)


class _Bin(NamedTuple):
    """The knots on either side of a value, measured from `low`, and the slopes at them."""

    left: Array
    right: Array
    bottom: Array
    top: Array
    left_slope: Array
    right_slope: Array

    @property
    def mean_slope(self) -> Array:
        return (self.top - self.bottom) / (self.right - self.left)

    def height_and_slope(self, z: Array, rest: Array) -> tuple[Array, Array]:
        """The paper's equations 4 and 5, at the fraction `z` of the width. `rest` is `1 - z`.

        They are regrouped so that no term is negative.
        """
        s, d0, d1 = self.mean_slope, self.left_slope, self.right_slope
        below, above = z * (s * z + d0 * rest), rest * (s * rest + d1 * z)
        total = below + above
        slope = jnp.square(s / total) * (d1 * z * z + 2 * s * z * rest + d0 * rest * rest)
        return self.bottom + (self.top - self.bottom) * (below / total), slope


def _forward(params: Array, span: Array, x: Array) -> tuple[Array, Array]:
    """The spline from 0 to `span`, and its log-det."""
    inside = _clip(x, span)
    b = _find_bin(params, span, inside, axis=0)
    width = b.right - b.left
    y, slope = b.height_and_slope((inside - b.left) / width, (b.right - inside) / width)
    return y + slope * (x - inside), jnp.log(slope)


def _inverse(params: Array, span: Array, y: Array) -> tuple[Array, Array]:
    inside = _clip(y, span)
    b = _find_bin(params, span, inside, axis=1)
    height, s = b.top - b.bottom, b.mean_slope
    below, above = (inside - b.bottom) / height, (b.top - inside) / height
    # The odds `r = z / (1 - z)` solve `above s r**2 + tilt r - below s = 0`. Unlike the quadratic
    # in `z`, this has a discriminant that does not cancel. The root has a spelling for each sign.
    tilt = above * b.left_slope - below * b.right_slope
    size = jnp.where(tilt < 0, -tilt, tilt) + jnp.sqrt(tilt * tilt + 4 * (below * s) * (above * s))
    z, rest = jnp.where(tilt < 0, size, 2 * below * s), jnp.where(tilt < 0, 2 * above * s, size)
    z, rest = z / (z + rest), rest / (z + rest)
    _, slope = b.height_and_slope(z, rest)
    return b.left + (b.right - b.left) * z + (y - inside) / slope, -jnp.log(slope)


def _clip(x: Array, span: Array) -> Array:
    """Unlike `jnp.clip`, this gives `x` all of the gradient at an end."""
    return jnp.where(x < 0, 0, jnp.where(x > span, span, x))


def _find_bin(params: Array, span: Array, value: Array, axis: int) -> _Bin:
    """The bin that holds `value`, which is an `x` for `axis` 0 and a `y` for 1."""
    bins = params.shape[-1] // 3
    knots = _knots(params[..., :bins], span), _knots(params[..., bins : 2 * bins], span)
    index = (value[..., None] >= knots[axis][..., 1:-1]).sum(-1, jnp.int32, keepdims=True)
    place = lax.broadcasted_iota(jnp.int32, (1,) * value.ndim + (bins + 1,), value.ndim)
    left, right, bottom, top, *raw_slopes = (
        masked(place == index + side, x).sum(-1)
        for x in (*knots, params[..., 2 * bins :])
        for side in (0, 1)
    )
    offset = math.log(math.expm1(1 - _MIN_SLOPE))  # This makes a slope of 1 of a parameter of 0.
    return _Bin(left, right, bottom, top, *(softplus(x + offset) + _MIN_SLOPE for x in raw_slopes))


def _knots(logits: Array, span: Array) -> Array:
    """The edges of the bins, from exactly 0 to exactly `span`."""
    bins, span = logits.shape[-1], span[..., None]
    # On a wide range a bin must outlast the rounding of its edges. On a narrow one all must fit.
    least = jnp.clip(_MIN_SIZE / span, 2e-6, 0.5 / bins)
    shares = least + (1 - bins * least) * jax.nn.softmax(logits)
    first = jnp.zeros_like(shares[..., :1])
    return span * jnp.concatenate([first, jnp.cumsum(shares[..., :-1], -1), first + 1], -1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply(formula: Callable, rank: int, *arrays: Array) -> tuple[Array, Array]:
    def evaluate(params: Array, low: Array, high: Array, x: Array) -> tuple[Array, Array]:
        message = "RationalQuadraticSpline: `low` must be below `high`, and both must be finite"
        span = nan_unless((low < high) & jnp.isfinite(high - low), high - low, message)
        y, log_det = formula(params, span, x - low)
        return low + y, log_det

    def output_like(params: Array, low: Array, high: Array, x: Array) -> tuple[Array, ...]:
        return (params.sum(-1) + low + high + x,) * 2

    params, *rest = widen_alike(*arrays)
    return with_auto_axes(evaluate, output_like, pad_rank(params, rank + 1), *pad_rank(rest, rank))
