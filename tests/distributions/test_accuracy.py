"""Values and gradients against mpmath, from tiny parameters to huge ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnops
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import programs
from tests.support import assert_close, assert_hard_case

INF = np.inf


def check_values_and_gradients(form, dtype="float32"):
    cases = f.cases(form, 25)
    arguments = f.stacked(cases, dtype)
    values, gradients = programs.log_prob_and_gradients(form, arguments)
    limit = 1e-5 if dtype == "float32" else 2e-13
    assert values.dtype == dtype
    assert f.relative_errors(values, [f.exact(form, case) for case in cases]).max() < limit
    for name, argument in arguments.items():
        truth = np.array([f.exact_gradient(form, case, name) for case in cases[::3]])
        floor = 1 / np.clip(np.abs(argument[::3]), 1, 1e30)  # The size of a typical derivative.
        assert f.relative_errors(gradients[name][::3], truth, floor).max() < 10 * limit, name


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_values_and_gradients(form):
    check_values_and_gradients(form)


# Between them, these use every series and quadrature whose length depends on the dtype.
WITH_SERIES = ["LogNormal", "TruncatedNormal", "StudentT", "Gamma", "InverseGamma", "Poisson"]
WITH_SERIES += ["VonMises", "NegativeBinomial2"]
WITH_SERIES += ["Binomial logits", "NegativeBinomial probs", "Multinomial logits", "Dirichlet"]


@pytest.mark.extended
@pytest.mark.parametrize("form", f.named("Normal", *WITH_SERIES), ids=str)
def test_values_and_gradients_in_float64(form):
    with jax.enable_x64(True):
        check_values_and_gradients(form, "float64")


@pytest.mark.extended
@pytest.mark.parametrize("form", f.named("Normal", "StudentT", "Binomial logits"), ids=str)
def test_values_and_gradients_without_the_cpus_tuning(form):
    """These reach all that the CPU tunes: `quick_log`, `divide` and `keep_fused`."""
    with fnops.implementation("gpu"):
        check_values_and_gradients(form)


WIDE = ["Gamma", "InverseGamma", "Beta", "StudentT", "Poisson", "Dirichlet", "NegativeBinomial2"]


@pytest.mark.parametrize("form", f.named(*WIDE), ids=str)
def test_parameters_far_beyond_the_promised_range(form):
    cases = f.cases(form, 25, (1e-4, 1e9))
    values, _ = programs.log_prob_and_gradients(form, f.stacked(cases))
    assert f.relative_errors(values, [f.exact(form, case) for case in cases]).max() < 1e-4


# Each row holds the arguments of the family's function, in order, and then the log-prob.
HARD = {
    "Poisson": [
        (1e6, 1e6, -7.826694),
        (1e8, 1e8, -10.12928),
        (0, 1e-10, -1e-10),
        (1e4, 1e-37, -934065.4),
    ],
    "Gamma": [(1e6, 1e6, 1, -7.826694), (-1, 1, 2, -INF), (2e-38, 0.1, 1e-3, 75.1812)],
    "InverseGamma": [(1e38, 50, 1, -4606.975)],
    "Beta": [(0.5, 1e6, 1e6, 7.028537), (1e-6, 2, 1e6, 12.81551)],
    "Dirichlet": [
        ([0.25, 0.25, 0.5], [1e6, 1e6, 2e6], 15.0968),
        ([0, 0.5, 0.5], [1, 2, 2], 1.791759),
    ],
    "StudentT": [(1, 1e8, 0, 1, -1.418939), (1, INF, 0, 1, -1.418939), (1e20, 3, 0, 1, -183.0105)],
    "Cauchy": [(3e38, 0, 0.1, -180.6410)],
    "HalfCauchy": [(3e38, 0.1, -179.9479)],
    "HalfStudentT": [(1, INF, 1, -0.7257914)],
    "Weibull": [(3e38, 3e37, 1, -INF), (2e-38, 2, 1e6, -113.7429)],
    "Pareto": [(3e38, 0.1, 1e-30, -106.6680)],
    "VonMises": [(0, 0, 3e38, 43.37948), (1, 0, 0, -1.837877)],
    "TruncatedNormal": [
        (1e5, 0, 1, 1e5, INF, 11.512925),
        (-1e5, 0, 1, -INF, -1e5, 11.512925),
        (0.25, 0, 1e6, 0, 0.5, 0.693147),
        (10, 0, 1, -INF, INF, -50.918939),
    ],
    "Bernoulli logits": [(1, INF, 0), (0, -INF, 0), (0, INF, -INF), (1, -INF, -INF)],
    "Binomial probs": [(3849, 5e6, 3.3535e-4, -1031.618), (0, 10, 0, 0), (1, 10, 0, -INF)],
    "Binomial logits": [
        (5, 5, INF, 0),
        (0, 5, -INF, 0),
        (4, 5, INF, -INF),
        (1, 5, -INF, -INF),
        (1, 4, -300, -298.6137),
        (1, 4, 300, -898.6137),
    ],
    "NegativeBinomial probs": [(1e6, 1e6, 0.5, -8.173268)],
    "NegativeBinomial logits": [
        (0, 2.5, -INF, 0),
        (1, 2.5, -INF, -INF),
        (3, 2.5, INF, -INF),
        (1, 2, -300, -299.3069),
        (1, 2, 300, -599.3069),
    ],
    "NegativeBinomial2": [
        (1e8, 1e8, 1e20, -10.12928),
        (3, 2, INF, -1.712318),
        (1, 0, 2, -INF),
        (5, 1e37, 0.01, -7.092014),
    ],
    "Geometric logits": [(1, INF, -INF), (2, -300, -300), (2, 300, -600)],
    "BetaBinomial": [(5, 10, 1e20, 1e20, -1.402043), (0, 10, 1e-20, 1e-20, -0.693147)],
    "OrderedLogistic": [
        (1, 1e4, [0, 1e-9, 1], -10020.72),
        (1, -1e4, [0, 1e-9, 1], -10020.72),
        (3, 50, [0, 1, 29], -7.58256e-10),
        (2, 1e4, [0, 1e4, 1e4 + 2**-10], -8.317766),
    ],
    "DirichletMultinomial": [([1, 1, 0, 0], 2, [1e20] * 4, -2.079442), ([0] * 4, 0, [1] * 4, 0)],
    "Categorical logits": [
        (0, [INF, 0, INF, -INF], -0.693147),
        (1, [INF, 0, INF, -INF], -INF),
        (3, [INF, 0, INF, -INF], -INF),
        (0, [21, 0, -INF, -INF], -7.58256e-10),
        (0, [1e8, 1e8, -INF, -INF], -0.693147),
    ],
    "Multinomial logits": [
        ([2, 0, 0, 0], 2, [INF, 0, -INF, 0], 0),
        ([1, 1, 0, 0], 2, [INF, 0, -INF, 0], -INF),
        ([1, 1, 0, 0], 2, [0, 0, -INF, -INF], -0.693147),
        ([1, 0, 1, 0], 2, [0, 0, -INF, -INF], -INF),
        ([1, 1, 0, 0], 2, [0, -300, -INF, -INF], -299.3069),
    ],
}


@pytest.mark.parametrize("form", f.named(*HARD), ids=str)
def test_hard_cases(form):
    arguments, expected = f.table(form, HARD[str(form)])
    values, gradients = programs.log_prob_and_gradients(form, arguments)
    assert_hard_case(values, expected)
    assert not any(np.isnan(gradients[name]).any() for name in gradients.keys() - {"x"})


def test_hard_cases_in_half_precision_and_with_an_integer_value():
    hundred = np.asarray(100, jnp.bfloat16)
    value = fd.gamma_log_prob(hundred, hundred, np.asarray(1, jnp.bfloat16))
    assert value.dtype == jnp.float32
    assert_hard_case(value, -3.222357)
    assert_hard_case(fd.poisson_log_prob(10**8, 1e8), -10.12928)


def test_a_bernoulli_whose_probability_is_shared_by_the_values():
    """This has a formula of its own."""
    values = fd.bernoulli_log_prob(np.float32([0, 1, 0.5, np.nan]), probs=1e-9)
    assert_close(values, [-1e-9, np.log(1e-9), -INF, np.nan])


@pytest.mark.parametrize("count", [2, 9])
def test_a_cholesky_factor_that_is_shared_by_the_values(count):
    """Fewer values than dimensions are solved for, and more are multiplied by the inverse."""
    form = f.BY_NAME["MultivariateNormalTriL"]
    (parameters,) = f.parameter_sets(form, 1, (2, 9))
    x = np.float32(f.values_for(form, parameters)[:count])
    values = form.function(x, **jax.tree.map(np.float32, parameters))
    assert_close(values, form.twin(**parameters).logpdf(x))
