"""Bijectors against their formulas in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

from fnops import bijectors as fb
from tests.reference.distributions import BIJECTORS
from tests.support import assert_close, assert_precise, float64, normal


@jax.jit
def all_methods(b, x, y):
    forward = b.forward(x), b.forward_log_det_jacobian(x)
    return *forward, b.inverse(y), b.inverse_log_det_jacobian(y)


@pytest.mark.parametrize("name", BIJECTORS)
def test_every_method_is_precise_from_tiny_values_to_the_tails(name):
    b, (forward, inverse, derivative) = getattr(fb, name)(), BIJECTORS[name]
    rng = np.random.default_rng(0)
    x = np.float32(rng.choice([-1, 1], 1000) * 10 ** rng.uniform(-4, 1.9, 1000))
    y = np.float32(forward(np.clip(float64(x), -7, 7)))
    near = y * np.float32(1 - 1e-6)

    def run(x, y, near):
        return all_methods(b, x, y), fb.inverse_log_det_jacobian_ratio(b, y, b, near)

    results, ratio = jax.jit(run)(x, y, near)
    x, y, near = float64((x, y, near))
    forward_log_det, log_det = np.log(derivative(x)), -np.log(derivative(inverse(y)))
    assert_precise(results[0], forward(x))
    assert_precise(results[1], forward_log_det, np.abs(forward_log_det) + 1e-6)
    assert_precise(results[2], inverse(y), np.abs(inverse(y)) + 0.1 * (name == "Softplus"))
    assert_precise(results[3], log_det, np.abs(log_det) + 1e-6)
    difference = log_det + np.log(derivative(inverse(near)))
    assert_precise(ratio, difference, np.abs(difference) + 1e-7)


def test_chains_apply_the_last_first_and_invert():
    shift, x = normal(3), normal(2, 1, seed=1)
    y = shift - 2 * np.exp(x / 3)
    log_det = np.log(2 / 3) + x / 3 + np.zeros((1, 3))

    def run(shift, x, y):
        inner = fb.Inverse(fb.Chain([fb.Affine(0, 3), fb.Inverse(fb.Exp())]))
        chain = fb.Chain([fb.Affine(shift, -2), inner])
        pairs = (chain, x, y), (fb.Inverse(chain), y, x), (fb.Chain([]), x, y)
        return [all_methods(*pair) for pair in pairs]

    chain, inverted, empty = jax.jit(run)(shift, x, y)
    assert_close(chain, (y, log_det, x + 0 * y, -log_det))
    assert_close(inverted, (x + 0 * y, -log_det, y, log_det))
    assert_close(empty, (x, 0 * x, y, 0 * y))


def test_a_ratio_of_chains_is_taken_link_by_link():
    def run(scale, x, y):
        chain = fb.Chain([fb.Affine(0, scale), fb.Exp()])
        ratio = fb.inverse_log_det_jacobian_ratio
        return ratio(chain, x, chain, y), ratio(chain, x, fb.Softplus(), 2.0)

    x = np.float32([2.0**100, -1])
    same, other = jax.jit(run)(2.0**100, x, x * np.float32(1 + 2**-20))
    assert_close(same, [np.log1p(2**-20), np.nan])
    assert_close(other, [-100 * np.log(2) + np.log(-np.expm1(-2)), np.nan])


def test_half_precision_is_rounded_once():
    x, chain = np.float16([20, 1]), fb.Chain([fb.Inverse(fb.Exp()), fb.Exp()])
    for b in chain, fb.Exp():
        dtypes = [result.dtype for result in jax.eval_shape(all_methods, b, x, x)]
        assert dtypes == [jnp.float16, jnp.float32] * 2
    assert_close(jax.jit(chain.forward)(x), x)


NO_INVERSE = {
    "Exp": ((), -1.0),
    "Softplus": ((), -1.0),
    "Sigmoid": ((), 2.0),
    "Tanh": ((), -2.0),
    "Affine": ((0, 0), 1.0),
}


@pytest.mark.parametrize("name", NO_INVERSE)
def test_a_value_without_an_inverse(name):
    def run(parameters, y):
        b = getattr(fb, name)(*parameters)
        return *jax.value_and_grad(b.inverse)(y), b.inverse_log_det_jacobian(y)

    error, results = jax.jit(checkify.checkify(run))(*NO_INVERSE[name])
    assert np.isnan(results).all()
    assert error.get().startswith(name)


def test_mistakes():
    with pytest.raises(ValueError, match=r"Affine\.forward: .*`x` \(3,\)"):
        jax.eval_shape(lambda: fb.Affine([0, 0], 1).forward([1, 2, 3]))
    with pytest.raises(TypeError, match=r"Chain: `bijectors\[1\]` is the class Exp"):
        fb.Chain([fb.Exp(), fb.Exp])
    with pytest.raises(TypeError, match=r"Chain: .*pass a list"):
        fb.Chain(fb.Exp())
    with pytest.raises(TypeError, match="Inverse: `bijector` is float"):
        fb.Inverse(1.0)
    with pytest.raises(TypeError, match="inverse_log_det_jacobian_ratio: `q` is the class Exp"):
        fb.inverse_log_det_jacobian_ratio(fb.Exp(), 1.0, fb.Exp, 1.0)
