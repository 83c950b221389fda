"""Each pattern that is factored, and each that must fall back, against plain vmap."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fnops
from tests.loops.support import assert_matches_vmap, forms
from tests.support import normal

X, W = normal(5, 3, 8), normal(8, 12, seed=1) / 3
IDS = np.array([[1, 1, 7], [0, 2, 0], [3, 4, 5], [7, 7, 7], [6, 1, 6]])


@jax.custom_vjp
def reverse_only(x, w):
    return x @ w


reverse_only.defvjp(lambda x, w: (x @ w, (x, w)), lambda r, g: (g @ r[1].T, 2 * r[0].T @ g))


@jax.custom_jvp
def with_own_tangent(x, w):
    return x @ w


with_own_tangent.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: 3 * x @ dw)

FACTORED = {
    "dense": lambda w, x, i: x @ w,
    "matrix on the left": lambda w, x, i: w.T @ x[0],
    "two contracted axes": lambda w, x, i: jnp.einsum(
        "tab,bao->ot", x.reshape(3, 2, 4), w.reshape(4, 2, 12)
    ),
    "a batch axis": lambda w, x, i: jnp.einsum(
        "thd,dho->tho", x.reshape(3, 2, 4), w.reshape(4, 2, 12)
    ),
    "interleaved sides": lambda w, x, i: jnp.einsum(
        "tab,aobp->top", x.reshape(3, 2, 4), w.reshape(2, 3, 4, 4)
    ),
    "transposed, then split": lambda w, x, i: jnp.einsum("td,hkd->thk", x, w.T.reshape(3, 4, 8)),
    "reshaped across its axes": lambda w, x, i: x @ w.reshape(12, 8).T,
    "with a new axis": lambda w, x, i: x[None] @ w[None],
    "scaled and negated": lambda w, x, i: x @ (-(w * x[0, 0]) / 3),
    "reversed": lambda w, x, i: x @ w[::-1, ::-1],
    "concatenated": lambda w, x, i: x @ jnp.concatenate([w / 2, W, w], 1),
    "concatenated in a batch axis": lambda w, x, i: (
        jnp.stack([x, x * x]) @ jnp.concatenate([W[None], w[None]])
    ),
    "used three times": lambda w, x, i: jnp.tanh(jnp.tanh(x @ w) @ w.T) @ w,
    "nested jit": lambda w, x, i: jax.jit(jax.jit(jnp.dot))(x, w) * jax.jit(jnp.dot)(-x * x, w),
    "checkpoint": lambda w, x, i: jax.checkpoint(lambda w: jnp.sin(x @ w))(w),
    "custom_vjp": lambda w, x, i: reverse_only(x, w),
    "custom_jvp": lambda w, x, i: with_own_tangent(x, w),
    "repeated ids": lambda w, x, i: w[i] * x[:, :1],
    "ids on the last axis": lambda w, x, i: w[:, i] * x.T,
    "ids on two axes": lambda w, x, i: w.reshape(2, 4, 12)[i % 2, i % 4] * x[:, :1],
    "one id": lambda w, x, i: w[i[0]],
    "one id under vmap": lambda w, x, i: jax.vmap(lambda i: w[i])(i * 2) * x[:, :1],
    "ids out of range, filled": lambda w, x, i: (
        w.at[i * 3 - 9].get(mode="fill", fill_value=0) * x[:, :1]
    ),
    "ids out of range, clipped": lambda w, x, i: jnp.take(w, i * 3 - 9, 0, mode="clip") * x[:, :1],
    "ids out of range, indexed": lambda w, x, i: w[i * 3 - 9] * x[:, :1],
    "two look-ups": lambda w, x, i: w[i] * w[i[::-1] // 2],
    "tied embedding": lambda w, x, i: jnp.tanh(w[i]) @ w.T,
    "tied the other way": lambda w, x, i: jnp.tanh(x @ w) * w[i],
}
MATERIALIZED = {
    "scan": lambda w, x, i: lax.scan(lambda h, x: (jnp.tanh(h + x @ w), None), jnp.zeros(12), x)[0],
    "cond": lambda w, x, i: lax.cond(i[0] > 2, lambda: x @ w, lambda: jnp.sin(x) @ w),
    "masked weight": lambda w, x, i: x @ (w * (W > 0)),
    "weight decay": lambda w, x, i: x @ w + jnp.sum(w * w) / 50,
    "sliced": lambda w, x, i: x @ w[:, :5],
    "repeated": lambda w, x, i: jnp.stack([x, x * x]) @ jnp.broadcast_to(w, (2, 8, 12)),
    "split in two ways": lambda w, x, i: x @ w + x @ w.reshape(12, 8).T,
    "mixed by a reshape": lambda w, x, i: x @ w.reshape(32, 3).T.reshape(8, 12),
    "rows and columns looked up": lambda w, x, i: w[i].sum() * w[:, i],
    "part of a row looked up": lambda w, x, i: lax.dynamic_slice(w, (i[0], i[1]), (2, 3)),
    "along an axis": lambda w, x, i: jnp.take_along_axis(w, jnp.resize(i, (8, 2)), 1),
    "many rows": lambda w, x, i: jnp.sin(jnp.arange(50.0)[:, None, None] * x[None]) @ w,
    "reversed ids": lambda w, x, i: w[::-1][i],
    "decayed 30 times": lambda w, x, i: x @ functools.reduce(lambda w, _: w - w / 50, range(30), w),
    "scaled 100 times": lambda w, x, i: (
        x @ functools.reduce(jnp.multiply, [0.999] * 100, jnp.asarray(w))
    ),
    "an empty product": lambda w, x, i: jnp.sum(x[:0] @ w) + x @ w,
}


def loss_of(layer):
    return lambda params, *example: jnp.sin(layer(params["w"], *example) + 1).sum()


@pytest.mark.parametrize("name", [*FACTORED, *MATERIALIZED])
def test_pattern(name):
    loss = loss_of((FACTORED | MATERIALIZED)[name])
    assert forms(loss, {"w": W}, X, IDS) == {
        "w": "factored" if name in FACTORED else "materialized"
    }
    assert_matches_vmap(loss, {"w": W}, X, IDS)


NHWC = ("NHWC", "HWIO", "NHWC")
CONVOLUTIONS = {
    "same": ((1, 3, 3, 8), (3, 3, 8, 16), {"padding": "SAME", "dimension_numbers": NHWC}),
    "strided NCHW": (
        (2, 8, 5, 6),
        (16, 8, 2, 3),
        {"window_strides": (2, 3), "padding": [(1, 0), (-1, 2)]},
    ),
    "dilated": ((1, 8, 9), (16, 8, 3), {"rhs_dilation": (2,)}),
    "transposed": ((1, 8, 3), (16, 8, 3), {"lhs_dilation": (2,), "padding": [(2, 1)]}),
    "grouped": (
        (1, 3, 3, 12),
        (2, 2, 4, 15),
        {"feature_group_count": 3, "dimension_numbers": NHWC},
    ),
    "3d": ((1, 4, 3, 2, 3), (8, 4, 2, 2, 2), {}),
    "large, depthwise": ((2, 3, 9, 8), (6, 1, 3, 2), {"feature_group_count": 3}),
    "large": ((1, 12, 11, 2), (3, 2, 2, 5), {"window_strides": (1, 2), "dimension_numbers": NHWC}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    image, kernel, options = CONVOLUTIONS[name]
    options = {"window_strides": (1,) * (len(image) - 2), "padding": "VALID"} | options
    loss = loss_of(lambda w, x: lax.conv_general_dilated(x, w, **options))
    params, images = {"w": normal(*kernel) / 4}, normal(3, *image, seed=1)
    assert forms(loss, params, images) == {"w": "materialized" if "large" in name else "factored"}
    assert_matches_vmap(loss, params, images)
    flipped = loss_of(lambda x, w: lax.conv_general_dilated(x, w, **options))  # A learned image.
    assert_matches_vmap(flipped, {"w": images[0]}, normal(3, *kernel) / 4)


def test_a_cast_weight():
    loss = loss_of(lambda w, x: (x.astype("bfloat16") @ w.astype("bfloat16")).astype("f4"))
    assert forms(loss, {"w": W}, X) == {"w": "factored"}
    assert_matches_vmap(loss, {"w": W}, X, rtol=2**-7)


def test_an_unused_weight_and_a_long_unrolled_loop():
    def loss(params, x):
        return sum(jnp.sin(x[0] * k @ params["w"]).sum() for k in range(1200))

    params = {"unused": W, "w": W}
    assert forms(loss, params, X) == {"unused": "zero", "w": "materialized"}
    assert_matches_vmap(loss_of(lambda w, x: x @ w), params, X)


@pytest.mark.parametrize("gap", [1e-1, 1e-2, 1e-4, 0])
def test_rows_that_cancel(gap):
    """Gram matrices alone would give only rounding error below a gap of 1e-3."""
    pairs = np.stack([X[:, 0], X[:, 0] + np.float32(gap) * X[:, 1]], 1)
    pairs[0] = X[0, :2]
    norms = fnops.per_example_grad_norm(lambda w, x: jnp.sum(x[0] @ w - x[1] @ w))(W, pairs)
    expected = 12**0.5 * np.linalg.norm(np.float64(pairs[:, 0]) - pairs[:, 1], axis=1)
    np.testing.assert_allclose(norms, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("left", "right"), [(1e25, 1), (1e-25, 1), (1e30, 1e-30), (1e-15, 1e-15), (0, 1)]
)
def test_factors_of_any_size(left, right):
    scales = np.float32([left, 1, right])[:, None], np.float32([right, left * right, left])[:, None]

    def loss(w, x):
        return jnp.sum((x * scales[0]) @ w * (scales[1] * W[:3]))

    assert forms(lambda p, x: loss(p["w"], x), {"w": W}, X) == {"w": "factored"}
    assert_matches_vmap(lambda p, x: loss(p["w"], x), {"w": W}, X)
