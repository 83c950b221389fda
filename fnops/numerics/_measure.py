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

from fnops._core.arguments import scalar
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import as_real
from fnops._core.rules import custom_jvp
from fnops._core.shapes import is_larger
from fnops._core.values import is_subnormal, masked, nan_unless
from fnops._tuning.choice import tuned
from fnops.numerics._cpu.norms import plain_first
from fnops.numerics._euclidean import without_branches
from fnops.numerics._extent import Extent
from fnops.numerics._gpu.norms import in_one_pass
from fnops.numerics._magnitudes import inverse_power, log_ratio, phase, power_below, shrink_for
from fnops.numerics._quotients import reciprocal
from fnops.numerics._squares import scaled_square

Order = Any  # "1", "2" or "inf", which have code of their own, or any other order as a number.
_NAMED = {1: "1", 2: "2", math.inf: "inf"}
_LARGE = 2**16  # Entries from which a second pass over them is worth avoiding.


class Norm(NamedTuple):
    """A norm, also as `reduced / shrink`: two numbers that are in range even if it is not."""

    value: Array
    reduced: Array
    shrink: Array  # A constant power of two.

    def unit(self, x: Array) -> Array:
        """`x` over the norm. 0 stays 0, with gradient 0."""
        return x * self.shrink.astype(x.dtype) * reciprocal(self.reduced).astype(x.dtype)

    def clip(self, x: Array, limit: Array) -> Array:
        """`x`, scaled down by what takes the norm to `limit`, if it is above."""
        over = ~(self.value <= limit)  # NaN spreads.
        factor = jnp.where(over, masked(over, limit) * reciprocal(self.reduced), 1)
        return x * jnp.where(over, self.shrink, 1).astype(x.dtype) * factor.astype(x.dtype)

    def times(self, factor: Array) -> Array:
        """`factor` times the norm, which is finite wherever that product is."""
        return factor * self.reduced * inverse_power(self.shrink)

    def plus(self, amount: Array) -> "Norm":
        """The norm plus an `amount` that is not negative."""
        shrink = jnp.where(amount > self.value, inverse_power(power_below(amount)), self.shrink)
        reduced = self.reduced * (shrink * inverse_power(self.shrink)) + amount * shrink
        return Norm(self.value + amount, reduced, shrink)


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


def measure(
    arrays: Sequence[Array], extent: Extent, order: Order = "2", *, per_leaf: bool = False
) -> Norm:
    """The norm of `arrays`, which are at least float32 and equally precise. Gradient 0 at 0.

    `per_leaf` changes only speed. It is for a caller that measures each of many arrays alone.
    """
    p = None
    if not isinstance(order, str):
        order, p = "p", scalar("ord", order, arrays[0].real.dtype)
        p = jnp.minimum(nan_unless(p > 0, p, "a norm's `ord` must be above 0"), 1e15)
    norm = _measure(order, extent, per_leaf, list(arrays), p)
    return norm._replace(shrink=lax.stop_gradient(norm.shrink))


def length(x: Array, axes: tuple[int, ...]) -> Array:
    """The Euclidean norm of one array along `axes`, which are dropped."""
    return measure([x], Extent(axes)).value.squeeze(axes)


def unit(x: Array, axes: tuple[int, ...], order: Order = "2") -> Array:
    """`x` over its norm along `axes`. 0 stays 0, with gradient 0."""
    return measure([x], Extent(axes), order).unit(x)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1, 2))
def _measure(kind: str, extent: Extent, per_leaf: bool, arrays: list[Array], p: Any) -> Norm:
    def plain(extent: Extent, arrays: list[Array]) -> tuple[Array, Array]:
        return _scaled(kind, extent, arrays, p)

    method = plain
    if kind == "2" and per_leaf:
        method = tuned(plain, cpu=without_branches, gpu=without_branches)
    elif kind == "2" and is_larger(sum(math.prod(x.shape) for x in arrays), _LARGE):
        method = tuned(plain, cpu=plain_first, gpu=in_one_pass)
    reduced, shrink = method(extent, arrays)
    value = reduced * inverse_power(shrink) if per_leaf else reduced / shrink
    zero = is_subnormal(value)  # As on a CPU. The gradient of `unit` would overflow.
    return Norm(value, jnp.where(zero, 0, reduced), jnp.where(zero, 1, shrink))


def _scaled(kind: str, extent: Extent, arrays: list[Array], p: Any) -> tuple[Array, Array]:
    """`reduced` and `shrink`, from a pass for the largest entry and one for the sum."""
    peak = extent.peak(map(jnp.abs, arrays))
    shrink = shrink_for(peak)
    if kind == "1":
        return extent.sum(jnp.abs(x) * shrink for x in arrays), shrink
    if kind == "2":
        return jnp.sqrt(extent.sum(scaled_square(x, shrink) for x in arrays)), shrink
    nans = extent.sum(masked(jnp.isnan(x), jnp.abs(x)) for x in arrays)
    if kind == "inf":
        return peak * shrink + nans, shrink
    total = _power_sum(extent, arrays, p)[0]
    return peak * shrink * total ** (1 / p) + nans, shrink


def _power_sum(extent: Extent, arrays: list[Array], p: Array) -> tuple[Array, list[Array]]:
    """The sum of `(|x| / peak)**p`, at least 1, and `log(|x| / peak)` with 0 where `x` is."""
    peak = extent.peak(map(jnp.abs, arrays))
    peak = jnp.where(peak == 0, 1, jnp.minimum(peak, jnp.finfo(peak.dtype).max))
    logs = [
        log_ratio(jnp.where(x == 0, peak, jnp.minimum(jnp.abs(x), jnp.finfo(peak.dtype).max)), peak)
        for x in arrays
    ]
    total = extent.sum(
        masked(x != 0, jnp.exp(p * log)) for x, log in zip(arrays, logs, strict=True)
    )
    return jnp.where(total == 0, 1, total), logs


@_measure.defjvp
def _measure_jvp(
    kind: str, extent: Extent, per_leaf: bool, primals: tuple, tangents: tuple
) -> tuple[Norm, Norm]:
    (arrays, p), (moves, dp) = primals, tangents
    norm, through_order = _measure(kind, extent, per_leaf, arrays, p), 0
    if kind == "1":
        slopes = list(map(phase, arrays))
    elif kind == "2":
        slopes = [
            jnp.where(jnp.isinf(x), jnp.sign(x.real).astype(x.dtype), norm.unit(x)) for x in arrays
        ]
    elif kind == "inf":
        peak = extent.peak(map(jnp.abs, arrays))
        ties = extent.sum((jnp.abs(x) == peak).astype(peak.dtype) for x in arrays)
        slopes = [masked(jnp.abs(x) == peak, phase(x)) / ties.astype(x.dtype) for x in arrays]
    else:
        slopes, per_order = _power_slopes(extent, arrays, p, norm)
        through_order = dp * masked(norm.value < jnp.inf, norm.value) * per_order
    tangent = extent.sum((s.conj() * dx).real for s, dx in zip(slopes, moves, strict=True))
    tangent += through_order
    return norm, Norm(tangent, tangent * norm.shrink, jnp.zeros_like(norm.shrink))


def _power_slopes(
    extent: Extent, arrays: list[Array], p: Array, norm: Norm
) -> tuple[list[Array], Array]:
    """The norm's derivative in each entry, and that of its logarithm in `p`."""
    total, logs = _power_sum(extent, arrays, p)
    pairs, log_total = list(zip(arrays, logs, strict=True)), jnp.log(total)
    slopes = [
        phase(x) * jnp.exp((p - 1) * (log - log_total / p)).astype(x.dtype)
        + masked((x == 0) & (p == 2), norm.unit(x))  # Only this order curves at a zero entry.
        for x, log in pairs
    ]
    mean_log = extent.sum(jnp.exp(p * log) * log for _, log in pairs) / total
    return slopes, (mean_log - log_total / p) / p
