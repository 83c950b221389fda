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
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.magnitudes import floor_pow2, pow2_reciprocal
from fnops._special.norms._cpu import norm_with_fallback
from fnops._special.norms._gpu import one_pass_norm
from fnops._special.norms.formulas import norm_gradients, p_norm_gradients, plain_norm
from fnops._special.norms.per_leaf import leaf_norm
from fnops._special.norms.reduction import Reduction
from fnops._tuning.choice import tuned

Order = Any  # "1", "2" or "inf", which have code of their own, or any other order as a number.
_NAMED_ORDERS = {1: "1", 2: "2", math.inf: "inf"}
_LARGE_SIZE = 2**16  # Above this many entries, a second pass over them is worth avoiding.


class ScaledNorm(NamedTuple):
    """A norm `value`, and also `scaled / scale`. Those two are in range even if `value` is not."""

    value: Array
    scaled: Array
    scale: Array  # A constant power of two.

    def unit(self, x: Array) -> Array:
        """`x` over the norm. 0 stays 0, with gradient 0."""
        return x * self.scale.astype(x.dtype) * safe_reciprocal(self.scaled).astype(x.dtype)

    def clip(self, x: Array, limit: Array) -> Array:
        """`x * min(1, limit / norm)`."""
        scale, factor = self.clip_factors(limit)
        return x * scale.astype(x.dtype) * factor.astype(x.dtype)

    def clip_factors(self, limit: Array) -> tuple[Array, Array]:
        """Two numbers to multiply by in turn. Their product may be out of range."""
        over = ~(self.value <= limit)  # A NaN norm counts as over, so that it spreads.
        factor = jnp.where(over, masked(over, limit) * safe_reciprocal(self.scaled), 1)
        return jnp.where(over, self.scale, 1), factor

    def times(self, factor: Array) -> Array:
        """`factor` times the norm, which is finite wherever that product is."""
        return factor * self.scaled * pow2_reciprocal(self.scale)

    def plus(self, amount: Array) -> "ScaledNorm":
        """The norm plus an `amount` that is not negative."""
        scale = jnp.where(amount > self.value, pow2_reciprocal(floor_pow2(amount)), self.scale)
        scaled = self.scaled * (scale * pow2_reciprocal(self.scale)) + amount * scale
        return ScaledNorm(self.value + amount, scaled, scale)


def scaled_norm(
    arrays: Sequence[Array], reduction: Reduction, order: Order = "2", *, per_leaf: bool = False
) -> ScaledNorm:
    """The norm of `arrays`, which are at least float32 and equally precise. Gradient 0 at 0.

    `per_leaf` changes only speed. Set it when taking a separate norm of each of many arrays.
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
    return _NAMED_ORDERS.get(float(value), float(value))


def clip_limit(name: str, max_norm: ArrayLike, dtype: DTypeLike) -> Array:
    """The `max_norm` argument of the op called `name`, or NaN if it is negative."""
    limit = scalar("max_norm", max_norm, dtype)
    return nan_unless(limit >= 0, limit, f"{name}: `max_norm` must not be negative")


@functools.partial(custom_jvp, nondiff_argnums=(0, 1, 2))
def _scaled_norm(
    kind: str, reduction: Reduction, per_leaf: bool, arrays: list[Array], p: Array | None
) -> ScaledNorm:
    compute = functools.partial(plain_norm, kind=kind, p=p)
    if kind == "2" and per_leaf:
        compute = tuned(compute, cpu=leaf_norm, gpu=leaf_norm)
    elif kind == "2" and is_larger(sum(math.prod(x.shape) for x in arrays), _LARGE_SIZE):
        compute = tuned(compute, cpu=norm_with_fallback, gpu=one_pass_norm)
    scaled, scale = compute(reduction, arrays)
    value = scaled * pow2_reciprocal(scale) if per_leaf else scaled / scale
    # A subnormal norm counts as 0, as on a CPU. The gradient of `unit_vector` would overflow.
    is_zero = is_subnormal(value)
    return ScaledNorm(value, jnp.where(is_zero, 0, scaled), jnp.where(is_zero, 1, scale))


@_scaled_norm.defjvp
def _scaled_norm_jvp(
    kind: str, reduction: Reduction, per_leaf: bool, primals: tuple, tangents: tuple
) -> tuple[ScaledNorm, ScaledNorm]:
    (arrays, p), (array_tangents, dp) = primals, tangents
    norm = _scaled_norm(kind, reduction, per_leaf, arrays, p)
    if kind == "p":
        grads, dlog_norm_dp = p_norm_gradients(reduction, arrays, p=p, unit=norm.unit)
        order_term = dp * masked(norm.value < jnp.inf, norm.value) * dlog_norm_dp
    else:
        grads, order_term = norm_gradients(reduction, arrays, kind=kind, unit=norm.unit), 0
    pairs = zip(grads, array_tangents, strict=True)
    tangent = reduction.sum((grad.conj() * dx).real for grad, dx in pairs) + order_term
    return norm, ScaledNorm(tangent, tangent * norm.scale, jnp.zeros_like(norm.scale))
