"""Norms of arrays, and the ops built on them. `_special/norms/formulas.py` has the maths."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import Axes, many_axes
from fnops._core.dtypes import inexact, real, widen, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import as_order, clip_limit, scaled_norm, unit_vector


@op(static=("axis", "keepdims"), prepare={"ord": as_order})
def norm(x: ArrayLike, ord: ArrayLike = 2, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """`sum(|x|**ord)**(1 / ord)` over `axis`, or over all axes, in at least float32.

    Unlike `jnp.linalg.norm`, this is entrywise however many axes there are, neither overflows nor
    underflows on the way, and has the gradient 0 at 0.

    Args:
        x: Real or complex.
        ord: Above 0. `jnp.inf` gives the largest magnitude, whose gradient ties share equally.
        axis: An axis, several, or None for all.
        keepdims: Whether those axes stay, with size 1.

    Examples:
        >>> print(f"{fnops.norm([3e20, 4e20]):.1e}", fnops.norm([[3, -4], [0, 0]], 1, axis=1))
        5.0e+20 [7. 0.]
    """
    x = widen(inexact("x", x))
    axes = many_axes("axis", axis, x.shape)
    value = scaled_norm([x], Reduction(axes), ord).value
    return value if keepdims else value.squeeze(axes)


@op(static=("axis",), prepare={"ord": as_order})
def normalize(x: ArrayLike, ord: ArrayLike = 2, *, axis: Axes = -1) -> Array:
    """`x / norm(x, ord, axis=axis)`, in the dtype of `x`. 0 stays 0, with gradient 0.

    PyTorch and TensorFlow put a floor under the norm, and so leave tiny vectors short of length 1.

    Examples:
        >>> print(fnops.normalize([[0.0, 2e-30], [0.0, 0.0]]).round(4).tolist())
        [[0.0, 1.0], [0.0, 0.0]]
    """
    x = inexact("x", x)
    return unit_vector(widen(x), many_axes("axis", axis, x.shape), ord).astype(x.dtype)


@op(static=("axis",))
def clip_by_norm(x: ArrayLike, max_norm: ArrayLike, *, axis: Axes = None) -> Array:
    """`x * min(1, max_norm / norm(x, axis=axis))`, in the dtype of `x`.

    What is within the limit comes back unchanged. The rest keeps its direction even if its norm
    overflows. NaN or an infinity is never hidden: the result then is not finite.

    Examples:
        >>> print(fnops.clip_by_norm(jnp.float16([300, 400]), 1.0))
        [0.6 0.8]
    """
    x = inexact("x", x)
    x_norm = scaled_norm([widen(x)], Reduction(many_axes("axis", axis, x.shape)))
    limit = clip_limit("clip_by_norm", max_norm, x_norm.value.dtype)
    return x_norm.clip(widen(x), limit).astype(x.dtype)


@op(static=("axis",))
def cosine_similarity(a: ArrayLike, b: ArrayLike, *, axis: Axes = -1) -> Array:
    """`sum(a * b) / (|a| * |b|)` over `axis`: from -1 to 1, in at least float32.

    Against a zero vector it is 0, with gradient 0, where optax gives NaN. Keras's loss of this
    name is the negative. The other axes of `a` and `b` broadcast, and `axis` counts in the result.

    Examples:
        >>> print(fnops.cosine_similarity([[2.0, 0.0], [0.0, 0.0]], [-1e30, 0.0]).round(4))
        [-1.  0.]
    """
    a, b = widen_alike(real("a", a), real("b", b))
    shapes, rank = (a.shape, b.shape), max(a.ndim, b.ndim)
    a, b = (jnp.expand_dims(x, range(rank - x.ndim)) for x in (a, b))
    axes = many_axes("axis", axis, a.shape)
    for i, sizes in enumerate(zip(a.shape, b.shape, strict=True)):
        if sizes[0] != sizes[1] and (i in axes or 1 not in sizes):
            raise ArgumentError(
                f"`a` has shape {shapes[0]} and `b` {shapes[1]}; pass vectors of one length along "
                f"`axis` {axis}, with other axes that broadcast"
            )
    cosine = jnp.sum(unit_vector(a, axes) * unit_vector(b, axes), axes)
    # Rounding may take the value past 1. Clipping it leaves the gradient as it is.
    return cosine + lax.stop_gradient(jnp.clip(cosine, -1, 1) - cosine)
