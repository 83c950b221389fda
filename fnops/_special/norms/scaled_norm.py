"""Entrywise norms of any order, with values and derivatives that hold at any magnitude."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import ArrayLike, DTypeLike

from fnops._core.arguments import scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import as_real
from fnops._core.shapes import is_larger
from fnops._core.values import is_subnormal, masked, nan_unless
from fnops._special.magnitudes import floor_pow2, log_ratio, phase, pow2_reciprocal, pow2_scale
from fnops._special.norms._cpu import plain_first
from fnops._special.norms._gpu import in_one_pass
from fnops._special.norms.branchless import without_branches
from fnops._special.norms.reduction import Reduction
from fnops._special.quotients import safe_reciprocal
from fnops._special.squares import scaled_square
from fnops._tuning.choice import tuned

Order = Any  # "1", "2" or "inf", which have code of their own, or any other order as a number.
_NAMED = {1: "1", 2: "2", math.inf: "inf"}
_LARGE = 2**16  # Entries from which a second pass over them is worth avoiding.


class ScaledNorm(NamedTuple):
    """A norm, also as `scaled / scale`: two numbers that are in range even if it is not."""

    value: Array
    scaled: Array
    scale: Array  # A constant power of two.

    def unit(self, x: Array) -> Array:
        """`x` over the norm. 0 stays 0, with gradient 0."""
        return x * self.scale.astype(x.dtype) * safe_reciprocal(self.scaled).astype(x.dtype)

    def clip(self, x: Array, limit: Array) -> Array:
        """`x`, scaled down by what takes the norm to `limit`, if it is above."""
        over = ~(self.value <= limit)  # NaN spreads.
        factor = jnp.where(over, masked(over, limit) * safe_reciprocal(self.scaled), 1)
        return x * jnp.where(over, self.scale, 1).astype(x.dtype) * factor.astype(x.dtype)

    def times(self, factor: Array) -> Array:
        """`factor` times the norm, which is finite wherever that product is."""
        return factor * self.scaled * pow2_reciprocal(self.scale)

    def plus(self, amount: Array) -> "ScaledNorm":
        """The norm plus an `amount` that is not negative."""
        scale = jnp.where(amount > self.value, pow2_reciprocal(floor_pow2(amount)), self.scale)
        scaled = self.scaled * (scale * pow2_reciprocal(self.scale)) + amount * scale
        return ScaledNorm(self.value + amount, scaled, scale)


def as_order(name: str, value: Any) -> Order:
    """Prepares the `ord` argument of an op."""
    if isinstance(value, Tracer):
        return value
    if not isinstance(value, int | float | np.number | np.ndarray | Array) or np.ndim(value):
        raise ArgumentTypeError(
            f"`{name}` must be a number, got {value!r}; norms are entrywise, so Frobenius's is 2"
        )
    value = jax.device_get(value) if isinstance(value, Array) else as_real(name, value)
    if not float(value) > 0:
        raise ArgumentError(f"`{name}` must be above 0, got {value}; pass 1, 2, jnp.inf or another")
    return _NAMED.get(float(value), float(value))


def scaled_norm(
    arrays: Sequence[Array], reduction: Reduction, order: Order = "2", *, per_leaf: bool = False
) -> ScaledNorm:
    """The norm of `arrays`, which are at least float32 and equally precise. Gradient 0 at 0.

    `per_leaf` changes only speed. It is for a caller that measures each of many arrays alone.
    """
    p = None
    if not isinstance(order, str):
        order, p = "p", scalar("ord", order, arrays[0].real.dtype)
        p = jnp.minimum(nan_unless(p > 0, p, "a norm's `ord` must be above 0"), 1e15)
    norm = _scaled_norm(order, reduction, per_leaf, list(arrays), p)
    return norm._replace(scale=lax.stop_gradient(norm.scale))


def l2_norm(x: Array, axes: tuple[int, ...]) -> Array:
    """The Euclidean norm of one array along `axes`, which are dropped."""
    return scaled_norm([x], Reduction(axes)).value.squeeze(axes)


def unit_vector(x: Array, axes: tuple[int, ...], order: Order = "2") -> Array:
    """`x` over its norm along `axes`. 0 stays 0, with gradient 0."""
    return scaled_norm([x], Reduction(axes), order).unit(x)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1, 2))
def _scaled_norm(
    kind: str, reduction: Reduction, per_leaf: bool, arrays: list[Array], p: Any
) -> ScaledNorm:
    def plain(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
        return _scaled(kind, reduction, arrays, p)

    method = plain
    if kind == "2" and per_leaf:
        method = tuned(plain, cpu=without_branches, gpu=without_branches)
    elif kind == "2" and is_larger(sum(math.prod(x.shape) for x in arrays), _LARGE):
        method = tuned(plain, cpu=plain_first, gpu=in_one_pass)
    scaled, scale = method(reduction, arrays)
    value = scaled * pow2_reciprocal(scale) if per_leaf else scaled / scale
    zero = is_subnormal(value)  # As on a CPU. The gradient of `unit_vector` would overflow.
    return ScaledNorm(value, jnp.where(zero, 0, scaled), jnp.where(zero, 1, scale))


def _scaled(kind: str, reduction: Reduction, arrays: list[Array], p: Any) -> tuple[Array, Array]:
    """`scaled` and `scale`, from a pass for the largest entry and one for the sum."""
    peak = reduction.max(map(jnp.abs, arrays))
    scale = pow2_scale(peak)
    if kind == "1":
        return reduction.sum(jnp.abs(x) * scale for x in arrays), scale
    if kind == "2":
        return jnp.sqrt(reduction.sum(scaled_square(x, scale) for x in arrays)), scale
    nans = reduction.sum(masked(jnp.isnan(x), jnp.abs(x)) for x in arrays)
    if kind == "inf":
        return peak * scale + nans, scale
    total = _power_sum(reduction, arrays, p)[0]
    return peak * scale * total ** (1 / p) + nans, scale


def _power_sum(reduction: Reduction, arrays: list[Array], p: Array) -> tuple[Array, list[Array]]:
    """The sum of `(|x| / peak)**p`, at least 1, and `log(|x| / peak)` with 0 where `x` is."""
    peak = reduction.max(map(jnp.abs, arrays))
    peak = jnp.where(peak == 0, 1, jnp.minimum(peak, jnp.finfo(peak.dtype).max))
    logs = [
        log_ratio(jnp.where(x == 0, peak, jnp.minimum(jnp.abs(x), jnp.finfo(peak.dtype).max)), peak)
        for x in arrays
    ]
    total = reduction.sum(
        masked(x != 0, jnp.exp(p * log)) for x, log in zip(arrays, logs, strict=True)
    )
    return jnp.where(total == 0, 1, total), logs


@_scaled_norm.defjvp
def _scaled_norm_jvp(
    kind: str, reduction: Reduction, per_leaf: bool, primals: tuple, tangents: tuple
) -> tuple[ScaledNorm, ScaledNorm]:
    (arrays, p), (moves, dp) = primals, tangents
    norm, through_order = _scaled_norm(kind, reduction, per_leaf, arrays, p), 0
    if kind == "1":
        slopes = list(map(phase, arrays))
    elif kind == "2":
        slopes = [
            jnp.where(jnp.isinf(x), jnp.sign(x.real).astype(x.dtype), norm.unit(x)) for x in arrays
        ]
    elif kind == "inf":
        peak = reduction.max(map(jnp.abs, arrays))
        ties = reduction.sum((jnp.abs(x) == peak).astype(peak.dtype) for x in arrays)
        slopes = [masked(jnp.abs(x) == peak, phase(x)) / ties.astype(x.dtype) for x in arrays]
    else:
        slopes, per_order = _power_slopes(reduction, arrays, p, norm)
        through_order = dp * masked(norm.value < jnp.inf, norm.value) * per_order
    tangent = reduction.sum((s.conj() * dx).real for s, dx in zip(slopes, moves, strict=True))
    tangent += through_order
    return norm, ScaledNorm(tangent, tangent * norm.scale, jnp.zeros_like(norm.scale))


def _power_slopes(
    reduction: Reduction, arrays: list[Array], p: Array, norm: ScaledNorm
) -> tuple[list[Array], Array]:
    """The norm's derivative in each entry, and that of its logarithm in `p`."""
    total, logs = _power_sum(reduction, arrays, p)
    pairs, log_total = list(zip(arrays, logs, strict=True)), jnp.log(total)
    slopes = [
        phase(x) * jnp.exp((p - 1) * (log - log_total / p)).astype(x.dtype)
        + masked((x == 0) & (p == 2), norm.unit(x))  # Only this order curves at a zero entry.
        for x, log in pairs
    ]
    mean_log = reduction.sum(jnp.exp(p * log) * log for _, log in pairs) / total
    return slopes, (mean_log - log_total / p) / p


def clip_limit(name: str, max_norm: ArrayLike, dtype: DTypeLike) -> Array:
    limit = scalar("max_norm", max_norm, dtype)
    return nan_unless(limit >= 0, limit, f"{name}: `max_norm` must not be negative")
