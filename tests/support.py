"""What many tests need: data, comparison and numerical derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 2**16)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def float64(tree):
    return jax.tree.map(lambda x: np.asarray(x).astype(np.float64), tree)


def assert_close(actual, expected, rtol=1e-5, atol=None):
    """Compares leaf by leaf. `atol` defaults to `rtol` times the leaf's largest finite entry."""
    if not isinstance(actual, tuple | list | dict):
        expected = np.asarray(expected)
    for a, b in zip(*(jax.tree.leaves(float64(tree)) for tree in (actual, expected)), strict=True):
        floor = rtol * np.abs(b[np.isfinite(b)]).max(initial=0) if atol is None else atol
        np.testing.assert_allclose(a, b, rtol=rtol, atol=floor, strict=True)


def assert_hard_case(actual, expected):
    """1e-4 relative, or two units in the last place in half precision."""
    assert_close(actual, expected, max(1e-4, 2 * float(jnp.finfo(actual.dtype).eps)), atol=0)


def numerical_gradient(function, x, step=1e-6):
    """Central differences of a float64 function with a scalar value."""
    x, gradient = float64(x), np.zeros(np.shape(x))
    for index in np.ndindex(x.shape):
        move = np.zeros(x.shape)
        move[index] = step
        gradient[index] = (function(x + move) - function(x - move)) / (2 * step)
    return gradient


def value_and_pullback(function, x, cotangent):
    """`function(x)` and the gradient for `cotangent`, compiled together."""

    def both(x):
        y, pullback = jax.vjp(function, x)
        return y, pullback(jnp.asarray(cotangent, y.dtype))[0]

    return jax.jit(both)(x)


def mesh(shape=(4,), names=("data",), kind=jax.sharding.AxisType.Auto):
    return jax.make_mesh(shape, names, (kind,) * len(shape), devices=jax.devices("cpu"))


def saved_bytes(function, *inputs):
    """How much the backward pass of `function` keeps."""
    pullback = jax.eval_shape(lambda *inputs: jax.vjp(function, *inputs)[1], *inputs)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(pullback))
