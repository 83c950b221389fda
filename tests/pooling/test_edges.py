"""Pooling on the inputs that other libraries get wrong."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from numpy import inf, nan
from numpy.testing import assert_array_equal

import fnops
from tests.support import assert_close, assert_hard_case, normal, value_and_pullback

FLAT = {"channel_axis": None}


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
def test_half_precision_is_summed_in_float32():
    assert_hard_case(fnops.avg_pool(np.ones((32, 32), jnp.bfloat16), (32, 32), **FLAT), [[1]])
    assert_hard_case(fnops.avg_pool(np.full((2, 2), 2e4, np.float16), (2, 2), **FLAT), [[2e4]])


@pytest.mark.gpu
@pytest.mark.also_under("reference", extended=True)
def test_half_precision_gradients_add_up_in_float32():
    x = (np.arange(599) == 299).astype(jnp.bfloat16)  # A sum of ones in bfloat16 stops at 256.
    total = jax.grad(lambda x: fnops.max_pool(x, (300,), 1, **FLAT).astype("f4").sum())
    assert np.asarray(jax.jit(total)(x))[299] == 300


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
def test_padding_is_not_averaged():
    assert_hard_case(fnops.avg_pool([4.0, 6.0], (2,), 1, "SAME", **FLAT), [5, 6])
    assert_hard_case(fnops.avg_pool([2.0, 2.0, 2.0], (2,), ceil_mode=True, **FLAT), [2, 2])


@pytest.mark.gpu
def test_ceil_mode_starts_no_window_beyond_the_input():
    assert_hard_case(fnops.max_pool([1.0, 2, 3, 4], (1,), 2, ceil_mode=True, **FLAT), [1, 3])


@pytest.mark.gpu
@pytest.mark.also_under("reference", extended=True)
def test_max_of_non_finite_values():
    assert_array_equal(fnops.max_pool([nan, 1, -inf, -inf], (2,), **FLAT), [nan, -inf])


@pytest.mark.gpu
@pytest.mark.also_under("reference", extended=True)
def test_dilated_gradient():
    total = jax.grad(lambda x: fnops.max_pool(x, (2,), 1, dilation=2, **FLAT).sum())
    assert_array_equal(jax.jit(total)(np.float32([1, 5, 3, 2, 4])), [0, 1, 1, 0, 1])


@pytest.mark.gpu
@pytest.mark.also_under("reference", extended=True)
@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_padding_never_wins_a_tie_at_minus_infinity(jacobian):
    of_pool = jax.jit(jacobian(lambda x: fnops.max_pool(x, (2,), 1, "SAME", **FLAT)))
    assert_array_equal(of_pool(np.float32([-inf, -inf])), np.eye(2))


@pytest.mark.gpu
@pytest.mark.also_under("reference", extended=True)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32"])
def test_integers_keep_their_dtype_and_extremes(dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    @jax.jit
    def run(rising, falling):
        maxima, indices = fnops.max_pool_with_indices(rising, (2,), 1, 1, **FLAT)
        return maxima, indices, fnops.min_pool(falling, (2,), 1, 1, **FLAT)

    maxima, indices, minima = run(*np.array([[low, low, high], [high, high, low]], dtype))
    assert_array_equal(maxima, np.array([low, low, high, high], dtype), strict=True)
    assert_array_equal(minima, np.array([high, high, low, low], dtype), strict=True)
    assert_array_equal(indices, [0, 0, 2, 2])


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: fnops.max_pool(x, (3, 3), 2, 1),
        lambda x: fnops.avg_pool(x, (3, 3), 2, 1),
        lambda x: fnops.lp_pool(x, (3, 3), 2, 1),
        lambda x: fnops.adaptive_avg_pool(x, (3, 3)),
        lambda x: fnops.adaptive_max_pool(x, (3, 3)),
        lambda x: fnops.max_unpool(*fnops.max_pool_with_indices(x, (2, 2)), (3, 3)),
    ],
)
def test_an_empty_batch_gives_an_empty_result(pool):
    x, cotangent = np.zeros((0, 5, 5, 3), "f4"), np.zeros((0, 3, 3, 3), "f4")
    y, gradient = value_and_pullback(pool, x, cotangent)
    assert (y.shape, gradient.shape) == (cotangent.shape, x.shape)


def test_adaptive_windows_overlap():
    assert_hard_case(fnops.adaptive_avg_pool([1, 2, 3, 4, 5], (3,), **FLAT), [1.5, 3, 4.5])


@jax.jit
@jax.value_and_grad
def lp_norm_and_gradient(x, p):
    return fnops.lp_pool(x, (2,), 1, p=p, **FLAT)[0]


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
@pytest.mark.parametrize(
    ("x", "p", "value", "gradient"),
    [
        ([0, 0], 2, 0, [0, 0]),
        ([0, 0], inf, 0, [0, 0]),
        ([0, -4], 0.5, 4, [0, -1]),
        ([3, -4], inf, 4, [0, -1]),
        ([1, inf], inf, inf, [0, 1]),
        ([1e-30, 1e10], 1, 1e10, [1, 1]),
        ([3e20, 4e20], 2, 5e20, [0.6, 0.8]),
        ([1.8e38, 2.4e38], 2, 3e38, [0.6, 0.8]),
        ([3e-25, 4e-25], 2, 5e-25, [0.6, 0.8]),
    ],
)
def test_lp_pool_at_the_extremes(x, p, value, gradient):
    # A third entry gives a second window, without which the GPU would run the plain loop.
    y, actual = lp_norm_and_gradient(np.float32([*x, 1]), float(p))
    assert_hard_case(y, value)
    assert_hard_case(actual, [*gradient, 0])


@pytest.mark.gpu
@pytest.mark.also_under("gpu", extended=True)
def test_lp_pool_curves_at_a_zero_entry():
    hessian = jax.jit(jax.hessian(lambda x: fnops.lp_pool(x, (2,), **FLAT)[0]))
    assert_close(hessian(np.float32([0, 2])), [[0.5, 0], [0, 0]])


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
def test_lp_pool_keeps_non_finite_values_within_their_windows():
    y = fnops.lp_pool([inf, 1, 3, 4, nan, 1], (2,), 1, **FLAT)
    assert_hard_case(y, [inf, 10**0.5, 5, nan, nan])


def test_a_repeated_index_is_written_once():
    unpool = jax.jit(jax.value_and_grad(lambda y: fnops.max_unpool(y, [1, 1], (3,), **FLAT).sum()))
    assert_close(unpool(np.float32([5, 5])), (np.array(5), np.array([0, 1])), 0)


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (lambda x: fnops.lp_pool(x, (2,), p=0.0, **FLAT), "lp_pool: `p` must be above 0"),
        (lambda x: fnops.avg_pool(x, (2,), divisor_override=0, **FLAT), "other than 0"),
        (lambda y: fnops.max_unpool(y, [0, 3], (3,), **FLAT), "`indices` must be from 0 to 2"),
        (lambda y: fnops.max_unpool(y, [0, -1], (3,), **FLAT), "`indices` must be from 0 to 2"),
    ],
)
def test_wrong_values_give_nan_and_a_message(pool, message):
    value_and_gradient = jax.value_and_grad(lambda x: pool(x).sum())
    error, results = jax.jit(checkify.checkify(value_and_gradient))(np.float32([1, 2]))
    assert all(np.isnan(result).all() for result in results)
    assert message in error.get()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: fnops.adaptive_avg_pool(x, 1), TypeError, r"`output_shape` .* write \(1, 1\)"),
        (lambda x: fnops.adaptive_max_pool(x, (0, 1)), ValueError, "at least 1"),
        (lambda x: fnops.adaptive_max_pool(x[:0], (1, 1)), ValueError, "empty spatial axis"),
        (lambda y: fnops.max_unpool(y, y, (4, 4)), TypeError, "`indices` must be integers"),
        (lambda y: fnops.max_unpool(y, [0], (4, 4)), ValueError, "pass that of `y`"),
    ],
)
def test_mistakes_in_adaptive_pooling_and_unpooling(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 2, 3)))


def test_arguments_may_be_lists_arrays_and_any_case():
    x = normal(2, 5, 5, 3)
    expected = fnops.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
    assert_array_equal(fnops.max_pool(x, [3, 3], np.array([2, 2]), "same"), expected)
    assert_array_equal(fnops.max_pool(x, jnp.array([3, 3]), np.int64(2), [1, [1, 1]]), expected)


def lowered(pool, platform):
    program = jax.jit(jax.value_and_grad(lambda x: pool(x).sum()))
    return program.trace(normal(2, 90, 8, 3)).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_the_plain_maximum_scatters_its_gradient(platform):
    for name in ("auto", "reference"):
        with fnops.implementation(name):
            program = lowered(lambda x: fnops.max_pool(x, (3, 3), 2, 1), platform)
        assert ("select_and_scatter" in program) == (name == "reference")


@pytest.mark.parametrize("name", ["auto", "reference"])
def test_a_tpu_gets_no_dilated_window_of_several_operands(name):
    with fnops.implementation(name):
        program = lowered(lambda x: fnops.max_pool(x, (29, 2), 2, dilation=3), "tpu")
    variadic = re.findall(r'"stablehlo.reduce_window"\((?:%[\w#]+(?:, )?){4}\).*', program)
    assert variadic
    assert not any(re.search(r"window_dilations = array<[^>]*\b3\b", line) for line in variadic)


@pytest.mark.parametrize("pool", [fnops.max_pool, fnops.avg_pool])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"window": 2}, TypeError, r"write \(2, 2\)"),
        ({"window": ()}, TypeError, "`window` must be a tuple"),
        ({"window": (2.0, 2)}, TypeError, "`window` cannot hold the float"),
        ({"window": (0, 2)}, ValueError, "`window` .* at least 1"),
        ({"window": (1, 2, 2, 1)}, ValueError, "list spatial sizes only"),
        ({"window": (9, 2)}, ValueError, "spans 9 along axis 1.* smaller window"),
        ({"strides": 0}, ValueError, "`strides` is 0"),
        ({"strides": (1, 2, 2, 1)}, ValueError, "`strides` .* 4 entries for 2"),
        ({"dilation": -1}, ValueError, "`dilation` is -1"),
        ({"padding": "FULL"}, ValueError, "'VALID', 'SAME'"),
        ({"padding": -1}, ValueError, "`padding` is -1"),
        ({"padding": [(1, 1)]}, ValueError, "each of the 2 spatial axes"),
        ({"padding": 2}, ValueError, "no element of the input; use less padding"),
        ({"channel_axis": 4}, ValueError, "`channel_axis` 4 .* from -4 to 3"),
        ({"x": np.ones((1, 4, 4, 1), np.complex64)}, TypeError, "`x` must be real"),
        ({"x": "image"}, TypeError, "`x` must be an array"),
    ],
)
def test_mistakes_name_the_op_and_the_fix(pool, arguments, error, message):
    with pytest.raises(error, match=f"^{pool.__name__}: .*{message}"):
        pool(**{"x": np.ones((1, 8, 8, 3)), "window": (2, 2), **arguments})


def test_a_divisor_is_one_number():
    with pytest.raises(ValueError, match=r"^avg_pool: `divisor_override` must be a scalar"):
        fnops.avg_pool(np.ones((4, 4, 3)), (2, 2), divisor_override=(2, 2))


def test_a_divisor_comes_before_the_rounding_to_half_precision():
    assert_close(fnops.avg_pool(np.float16([6e4, 6e4]), (2,), divisor_override=4, **FLAT), [3e4], 0)


def test_a_traced_window_is_refused():
    with pytest.raises(TypeError, match=r"max_pool: `window` .* `static_argnames`"):
        jax.jit(fnops.max_pool)(np.ones((1, 8, 8, 3)), (2, 2))
