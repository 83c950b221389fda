"""What many tests need: data, comparison and numerical derivatives."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

FLOATS = ("float16", "bfloat16", "float32", "float64")
seeds = st.integers(0, 2**16)


def flax_nnx():
    """The module, or a skip: it reads JAX's internals, and so may not import on the newest jax."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@contextlib.contextmanager
def setting(name, value):
    """For a setting of JAX that has no public context manager."""
    before = getattr(jax.config, name)
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def quick_jit(function, **options):
    """For a program that runs once. On a CPU it skips LLVM's optimizations, though not XLA's."""
    options |= {"xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=options if jax.default_backend() == "cpu" else None)


@functools.cache
def _can_keep_subnormals():
    return quick_jit(lambda x: x * 2, xla_cpu_ftz=False)(np.float32(1e-41)).item() != 0


def with_subnormals(function):
    """`quick_jit`, with subnormal numbers kept as on a GPU; or a skip where they cannot be."""
    if not _can_keep_subnormals():
        pytest.skip("this jax always flushes subnormal numbers on the CPU")
    return quick_jit(function, xla_cpu_ftz=False)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def float64(tree):
    return jax.tree.map(lambda x: np.asarray(x).astype(np.float64), tree)


def assert_close(actual, expected, rtol=1e-5, atol=0):
    """Compares element by element: each error is within `rtol` of that element, plus `atol`."""
    for a, b in _leaf_pairs(actual, expected):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, strict=True)


def assert_close_normwise(actual, expected, rtol=1e-5, axis=None):
    """Each error is within `rtol` of its element plus the largest finite one along `axis`.

    Use it only where an element is a sum whose terms may cancel, as in `x - mean` or a matrix
    product. Rounding errors are then as large as those of the terms, however small the sum is.
    """
    for a, b in _leaf_pairs(actual, expected):
        assert a.shape == b.shape
        size = np.abs(np.where(np.isfinite(b), b, 0)).max(axis, initial=0, keepdims=b.ndim > 0)
        size = np.where(size == 0, 1e-300, size)
        np.testing.assert_allclose(a / size, b / size, rtol=rtol, atol=rtol)


def _leaf_pairs(actual, expected):
    """Two NaNs compare equal. Where JAX's NaN is the right answer, pass it as a NumPy array."""
    computed = [x for x in jax.tree.leaves(expected) if isinstance(x, jax.Array) and x.size]
    assert not any(np.isnan(float64(x)).all() for x in computed), "JAX gave NaN as the truth"
    if not isinstance(actual, tuple | list | dict):
        expected = np.asarray(expected)
    return zip(*(jax.tree.leaves(float64(tree)) for tree in (actual, expected)), strict=True)


def assert_hard_case(actual, expected):
    """1e-4 relative, or two units in the last place in half precision."""
    assert_close(actual, expected, max(1e-4, 2 * float(jnp.finfo(actual.dtype).eps)))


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

    return quick_jit(both)(x)


def mesh(shape=(4,), names=("data",), kind=jax.sharding.AxisType.Auto):
    return jax.make_mesh(shape, names, (kind,) * len(shape), devices=jax.devices("cpu"))


def saved_bytes(function, *inputs):
    """How much the backward pass of `function` keeps."""
    pullback = jax.eval_shape(lambda *inputs: jax.vjp(function, *inputs)[1], *inputs)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(pullback))


def of_any_size(*shape, seed=0, dtype="float32", per_entry=False):
    """Some zeros, and a magnitude from 1e-30 to 1e30 (or what float16 holds) per row or entry."""
    rng, limit = np.random.default_rng(seed), 3 if dtype == "float16" else 30
    exponents = rng.uniform(-limit, limit, shape if per_entry else (*shape[:-1], 1))
    values = rng.standard_normal(shape) * 10**exponents * (rng.random(shape) > 0.1)
    return values.astype(jnp.dtype(dtype))


def assert_precise(actual, expected, scale=None, rtol=2e-5):
    """Each entry is right relative to itself, or to `scale`, as far as its dtype can hold it."""
    info, expected = jnp.finfo(actual.dtype), np.asarray(expected, np.float64)
    rtol = {16: 2 * float(info.eps), 32: rtol, 64: rtol * 1e-4}[info.bits]
    actual, largest = float64(actual), float(info.max)
    assert actual.shape == expected.shape
    error = np.abs(np.clip(actual, -largest, largest) - np.clip(expected, -largest, largest))
    size = np.minimum(np.abs(expected) if scale is None else scale, largest)
    wrong = ~(error <= rtol * size + 100 * float(info.tiny) * (info.bits > 16) + float(info.tiny))
    assert not wrong.any(), f"{actual[wrong][:5]} should be {expected[wrong][:5]}"


def finite_to_second_order(function, x):
    """Whether the value, the gradient and the Hessian by both modes are all finite."""

    def total(x):
        return function(x).sum()

    derivatives = total, jax.grad(total), jax.hessian(total), jax.jacrev(jax.grad(total))
    results = quick_jit(lambda x: [d(x) for d in derivatives])(jnp.asarray(x, float))
    return all(np.isfinite(result).all() for result in results)
