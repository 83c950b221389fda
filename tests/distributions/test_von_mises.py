"""What is special to angles: whole turns, and draws that move with the concentration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special

from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import programs
from tests.support import assert_close

KEY, FORM = jax.random.key(0), f.BY_NAME["VonMises"]


@pytest.mark.parametrize("form", [FORM], ids=str)
def test_whole_turns_cost_no_digits(form):
    rng = np.random.default_rng(0)
    locs = f.rounded([3.1415, -3.1415, 6.283, *rng.uniform(-1e3, 1e3, 5), 1e6, -987654])
    cases = [
        {"x": f.rounded((loc + 2e-3) % (2 * np.pi) - shift), "loc": loc, "concentration": 1e6}
        for loc in locs
        for shift in (0, 2 * np.pi)
    ]
    values, gradients = programs.log_prob_and_gradients(form, f.stacked(cases))
    assert f.relative_errors(values, [f.exact(form, case) for case in cases]).max() < 3e-5
    assert_close(gradients["x"], [f.exact_gradient(form, case, "x") for case in cases], 1e-5)


def test_the_support_is_one_turn_and_allows_data_beyond_it():
    x, support = np.float32([-3, 3, 6, np.inf]), fd.VonMises(0, 1).support
    assert support.contains(x).tolist() == [True, True, False, False]
    assert support._rules_out(x).tolist() == [False, False, False, True]
    assert_close(support.bijector().forward(np.float32([-99, 0, 99])), [-np.pi, 0, np.pi])


def velocity(angle, kappa):
    """The derivative in `kappa` of an angle that keeps its quantile."""
    mean = special.i1e(kappa) / special.i0e(kappa)

    def term(t):
        return (mean - np.cos(t)) * np.exp(kappa * (np.cos(t) - np.cos(angle)))

    return integrate.quad(term, 0, angle, epsabs=0, epsrel=1e-7)[0]


@pytest.mark.extended
@pytest.mark.also_under("gpu")
def test_a_draw_keeps_its_quantile_as_the_concentration_moves():
    kappa = np.repeat(np.float32([0, 0.1, 1, 3, 11, 13, 100, 1e4, 1e6]), 10)

    def run(kappa):
        return jax.jvp(lambda k: fd.VonMises(0, k).sample(KEY), (kappa,), (jnp.ones_like(kappa),))

    draws, tangents = jax.jit(run)(kappa)
    assert_close(tangents, list(map(velocity, f.rounded(draws), f.rounded(kappa))), 1e-4)


@pytest.mark.exhaustive
@pytest.mark.extended
@pytest.mark.optimized
def test_derivatives_of_a_periodic_function_of_the_draws_are_unbiased():
    def estimate(parameters):
        return jnp.cos(fd.VonMises(*parameters).sample(KEY, 100_000)).mean()

    def truth(parameters):
        loc, kappa = parameters
        return jnp.cos(loc) * jax.scipy.special.i1e(kappa) / jax.scipy.special.i0e(kappa)

    def derivatives(function):
        return jax.jit(lambda p: (jax.grad(function)(p), jax.hessian(function)(p)))

    point = np.float32([2.5, 1.5])
    assert_close(derivatives(estimate)(point), derivatives(truth)(point), 0, atol=8e-3)
