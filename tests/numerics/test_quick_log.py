"""The CPU's shorter logarithm."""

import jax
import numpy as np

from fnops._special.quick_log import quick_log


def test_it_is_within_two_units_in_the_last_place():
    tiny, half, two, infinity = np.float32([2.0**-126, 0.5, 2, np.inf]).view(np.int32)
    bits = np.concatenate([np.arange(tiny, infinity, 1009), np.arange(half, two, 7)])
    x = bits.astype(np.int32).view(np.float32)
    truth = np.log(x.astype(np.float64))
    error = np.abs(np.float64(jax.jit(quick_log)(x)) - truth)
    assert np.max(error / np.spacing(np.float32(np.abs(truth)))) <= 2


def test_it_is_the_plain_logarithm_at_the_edges_even_of_a_constant():
    x = np.float32([0.0, -0.0, 1.0, np.inf, np.nan])
    for result in jax.jit(lambda traced: (quick_log(traced), quick_log(x)))(x):
        np.testing.assert_array_equal(result, [-np.inf, -np.inf, 0, np.inf, np.nan])


def test_a_subnormal_constant_is_exact_or_taken_for_zero():
    result = jax.jit(lambda: quick_log(np.float32([1e-40, 1e-40])))()
    assert np.all(np.isneginf(result) | np.isclose(result, np.log(1e-40)))
