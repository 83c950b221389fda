"""Each pattern that is factored, and each that must fall back, against plain vmap."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fnops
from tests.loops.support import assert_matches_vmap, check_layers, forms, one_implementation  # noqa: F401
from tests.support import assert_close, normal

X, W = normal(5, 3, 8), normal(8, 12, seed=1) / 3
IDS = np.array([[1, 1, 7], [0, 2, 0], [3, 4, 5], [7, 7, 7], [6, 1, 6]])


@jax.custom_vjp
def reverse_only(x, w):
    return x @ w


reverse_only.defvjp(lambda x, w: (x @ w, (x, w)), lambda r, g: (g @ r[1].T, 2 * r[0].T @ g))


@jax.custom_vjp
def with_squeeze(x, w):
    return x @ w


with_squeeze.defvjp(
    lambda x, w: (x @ w, (x, w)), lambda r, g: (g @ r[1].T, (r[0].T @ g)[None].squeeze(0))
)


@jax.custom_jvp
def with_own_tangent(x, w):
    return x @ w


with_own_tangent.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: 3 * x @ dw)

PRODUCTS = {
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
    "a rule that squeezes": lambda w, x, i: with_squeeze(x, w),
    "custom_jvp": lambda w, x, i: with_own_tangent(x, w),
}
SLICES = {
    "one slice": lambda w, x, i: x @ w[:, :5],
    "strided": lambda w, x, i: (x @ w[:, ::2]) * (x**2 @ w[:, 1::2]),
    "one slice twice": lambda w, x, i: jnp.tanh(x @ w[:, :8]) @ w[:, :8],
    "slices that overlap": lambda w, x, i: jnp.tanh(x @ w[:, :8]) @ w[:, 3:11],
    "a slice and the whole": lambda w, x, i: jnp.tanh(x @ w[:, 1:9]) @ w,
    "split": lambda w, x, i: jnp.multiply(*(x @ half for half in jnp.split(w, 2, 1))),
    "split and scaled": lambda w, x, i: jnp.multiply(
        *(x @ y for y in jnp.split(w * x[0, 0], 2, 1))
    ),
    "unstacked": lambda w, x, i: jnp.multiply(
        *(x[:, :4] @ y for y in jnp.unstack(w.reshape(2, 4, 12)))
    ),
    "stacked": lambda w, x, i: x @ jnp.stack([W, w]),
    "padded": lambda w, x, i: x @ jnp.pad(w, [(0, 0), (1, 2)]),
    "mixed by a reshape": lambda w, x, i: x @ w.reshape(32, 3).T.reshape(8, 12),
}
LOOKUPS = {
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
    "cond": lambda w, x, i: lax.cond(i[0] > 2, lambda: x @ w, lambda: jnp.sin(x) @ w),
    "masked weight": lambda w, x, i: x @ (w * (W > 0)),
    "weight decay": lambda w, x, i: x @ w + jnp.sum(w * w) / 50,
    "repeated": lambda w, x, i: jnp.stack([x, x * x]) @ jnp.broadcast_to(w, (2, 8, 12)),
    "split in two ways": lambda w, x, i: x @ w + x @ w.reshape(12, 8).T,
    "mixed by a reshape": lambda w, x, i: x @ (2 * w).reshape(32, 3).T.reshape(8, 12),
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


def check_patterns(layers, form):
    params, inputs, expected_forms = (dict.fromkeys(layers, x) for x in (W, (X, IDS), form))
    check_layers(layers, params, inputs, expected_forms)


def test_products_and_slices():
    check_patterns(PRODUCTS | SLICES, "factored")


@pytest.mark.also_under("gpu", precision=None, extended=True)
def test_lookups():
    check_patterns(LOOKUPS, "factored")


def test_what_must_be_materialized():
    check_patterns(MATERIALIZED, "materialized")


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


def convolution(name):
    image, _, options = CONVOLUTIONS[name]
    options = {"window_strides": (1,) * (len(image) - 2), "padding": "VALID"} | options
    return functools.partial(lax.conv_general_dilated, **options)


def test_convolution_kernels():
    check_layers(
        {name: lambda w, x, name=name: convolution(name)(x, w) for name in CONVOLUTIONS},
        {name: normal(*kernel) / 4 for name, (_, kernel, _) in CONVOLUTIONS.items()},
        {name: [normal(3, *image, seed=1)] for name, (image, _, _) in CONVOLUTIONS.items()},
        {name: "materialized" if "large" in name else "factored" for name in CONVOLUTIONS},
    )


def test_a_learned_image():
    cases = {name: CONVOLUTIONS[name] for name in ("strided NCHW", "transposed", "grouped")}
    check_layers(
        {name: convolution(name) for name in cases},
        {name: normal(*image, seed=1) for name, (image, _, _) in cases.items()},
        {name: [normal(3, *kernel) / 4] for name, (_, kernel, _) in cases.items()},
    )


@pytest.mark.gpu
@pytest.mark.also_under("gpu", precision=None)
def test_a_cast_weight_and_an_unused_one():
    def loss(params, x):
        y = x.astype("bfloat16") @ params["w"].astype("bfloat16")
        return jnp.sin(y.astype("f4") + 1).sum()

    params = {"unused": W, "w": W}
    assert forms(loss, params, X) == {"unused": "zero", "w": "factored"}
    assert_matches_vmap(loss, params, X, rtol=2**-7)


@pytest.mark.extended
def test_an_unrolled_loop_longer_than_the_recursion_limit():
    def loss(params, x):
        return functools.reduce(lambda x, _: lax.dot(x, params["w"]), range(1100), x).sum()

    plan = fnops.per_example_plan(loss)({"w": W[:, :8]}, X[:, 0])
    assert "materialized  1100 products over 1100 rows, too many" in plan


def branch_difference(w, pair):
    return jnp.sum(pair[0] @ w - pair[1] @ w)


@pytest.mark.gpu
@pytest.mark.also_under("gpu", precision=None)
@pytest.mark.parametrize("gap", [1e-1, 1e-2, 1e-4, 0])
def test_rows_that_cancel(gap):
    """Gram matrices alone would give only rounding error below a gap of 1e-3."""
    pairs = np.stack([X[:, 0], X[:, 0] + np.float32(gap) * X[:, 1]], 1)
    pairs[0] = X[0, :2]
    expected = 12**0.5 * np.linalg.norm(np.float64(pairs[:, 0]) - pairs[:, 1], axis=1)
    assert_close(fnops.per_example_grad_norm(branch_difference)(W, pairs), expected, 1e-4)


@pytest.mark.also_under("gpu", precision=None, extended=True)
def test_lookups_that_cancel():
    ids, rows = np.array([[5, 2, 5, 2]]), np.stack([W[0], W[1], W[2] / 1000 - W[0], -W[1]])[None]
    norms = fnops.per_example_grad_norm(lambda w, ids, rows: jnp.sum(w[ids] * rows))(W, ids, rows)
    assert_close(norms, np.linalg.norm(np.float64(rows[:, 0]) + rows[:, 2], axis=1), 1e-4)


def bilinear(params, inputs, cotangents):
    return jnp.sum(inputs @ params["w"] * cotangents)


@pytest.mark.gpu
@pytest.mark.also_under("gpu", precision=None)
@pytest.mark.parametrize(
    ("left", "right"), [(1e25, 1), (1e-25, 1), (1e30, 1e-30), (1e-15, 1e-15), (0, 1)]
)
def test_factors_of_any_size(left, right):
    inputs = X * np.float32([left, 1, right])[:, None]
    cotangents = np.stack([W[:3] * np.float32([right, left * right, left])[:, None]] * len(X))
    assert forms(bilinear, {"w": W}, inputs, cotangents) == {"w": "factored"}
    assert_matches_vmap(bilinear, {"w": W}, inputs, cotangents)
