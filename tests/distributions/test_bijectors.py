"""Bijectors against their formulas in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax.experimental import checkify

from fnops import bijectors as fb
from tests.reference.distributions import BIJECTORS
from tests.support import assert_close, assert_precise, float64, normal, seeds


@pytest.mark.parametrize("name", BIJECTORS)
@given(seed=seeds)
def test_every_method_is_precise_from_tiny_values_to_the_tails(name, seed):
    b, (forward, inverse, slope) = getattr(fb, name)(), BIJECTORS[name]
    rng = np.random.default_rng(seed)
    x = np.float32(rng.choice([-1, 1], 50) * 10 ** rng.uniform(-4, 1.9, 50))
    assert_precise(b.forward(x), forward(float64(x)))
    assert_precise(
        b.forward_log_det_jacobian(x),
        np.log(slope(float64(x))),
        1e-6 + np.abs(np.log(slope(float64(x)))),
    )
    y = np.float32(forward(np.clip(float64(x), -7, 7)))
    assert_precise(
        b.inverse(y), inverse(float64(y)), np.abs(inverse(float64(y))) + 0.1 * (name == "Softplus")
    )
    log_det = -np.log(slope(inverse(float64(y))))
    assert_precise(b.inverse_log_det_jacobian(y), log_det, np.abs(log_det) + 1e-6)

    near = y * np.float32(1 - 1e-6)
    gap = log_det + np.log(slope(inverse(float64(near))))
    assert_precise(fb.inverse_log_det_jacobian_ratio(b, y, b, near), gap, np.abs(gap) + 1e-7)


def test_chains_apply_the_last_first_and_invert():
    shift, x = normal(3), normal(2, 1, seed=1)
    chain = fb.Chain(
        [fb.Affine(shift, -2), fb.Inverse(fb.Chain([fb.Affine(0, 3), fb.Inverse(fb.Exp())]))]
    )
    y = shift - 2 * np.exp(x / 3)
    log_det = np.log(2 / 3) + x / 3 + np.zeros((1, 3))
    assert_close([chain.forward(x), chain.forward_log_det_jacobian(x)], [y, log_det])
    assert_close([chain.inverse(y), chain.inverse_log_det_jacobian(y)], [x + 0 * y, -log_det])
    assert_close(jax.jit(lambda b: fb.Inverse(b).forward(y))(chain), x + 0 * y)
    assert_close([fb.Chain([]).forward(x), fb.Chain([]).inverse_log_det_jacobian(x)], [x, 0 * x])


def test_a_ratio_of_chains_is_taken_link_by_link():
    chain = fb.Chain([fb.Affine(0, 2.0**100), fb.Exp()])
    ratio = fb.inverse_log_det_jacobian_ratio(chain, 2.0**100, chain, 2.0**100 * (1 + 2**-20))
    assert_close(ratio, np.log1p(2**-20))
    other = fb.Softplus()
    expected = chain.inverse_log_det_jacobian(3.0) - other.inverse_log_det_jacobian(2.0)
    assert_close(fb.inverse_log_det_jacobian_ratio(chain, 3.0, other, 2.0), expected)


def test_half_precision_is_rounded_once():
    x, chain = jnp.float16([20, -1]), fb.Chain([fb.Inverse(fb.Exp()), fb.Exp()])
    assert chain.forward(x).dtype == jnp.float16
    assert_close(chain.forward(x), x)
    assert fb.Exp().forward_log_det_jacobian(x).dtype == jnp.float32


@pytest.mark.parametrize(
    ("b", "y"),
    [
        (fb.Exp(), -1.0),
        (fb.Softplus(), -1.0),
        (fb.Sigmoid(), 2.0),
        (fb.Tanh(), -2.0),
        (fb.Affine(0, 0), 1.0),
    ],
)
def test_a_value_without_an_inverse(b, y):
    for method in b.inverse, b.inverse_log_det_jacobian:
        assert np.isnan(method(y))
    assert np.isnan(jax.grad(b.inverse)(y))
    assert checkify.checkify(b.inverse)(y)[0].get().startswith(type(b).__name__)


def test_mistakes():
    with pytest.raises(ValueError, match=r"Affine\.forward: .*`x` \(3,\)"):
        fb.Affine([0, 0], 1).forward([1, 2, 3])
    with pytest.raises(TypeError, match=r"Chain: `bijectors\[1\]` is the class Exp"):
        fb.Chain([fb.Exp(), fb.Exp])
    with pytest.raises(TypeError, match=r"Chain: .*pass a list"):
        fb.Chain(fb.Exp())
