"""Transformed variables whose inverse underflows, overflows or rounds to 1."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special, stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.distributions import families as f
from tests.reference.distributions import FORMULAS
from tests.support import assert_close, assert_hard_case, float64

KEY, LOG = jax.random.key(0), fb.Inverse(fb.Exp())
LINKS = {  # Each has its function, and the logarithm of its derivative.
    "Exp": (mpmath.exp, lambda y: y),
    "Softplus": (lambda y: mpmath.log1p(mpmath.exp(y)), lambda y: -mpmath.log1p(mpmath.exp(-y))),
    "Sigmoid": (
        lambda y: 1 / (1 + mpmath.exp(-y)),
        lambda y: -2 * mpmath.log(2 * mpmath.cosh(y / 2)),
    ),
}
BOTH_TAILS = [-300, -90, -30, -2, 0, 0.5, 15, 30, 200]
CASES = [
    ("Gamma", {"concentration": 1e-3, "rate": 1e-3}, "Exp", [-300, -200, -20, 0, 9, 60]),
    ("Gamma", {"concentration": 1e6, "rate": 1e6}, "Exp", [-200, -1e-3, 0, 4e-3]),
    ("Gamma", {"concentration": 8, "rate": 2}, "Softplus", BOTH_TAILS),
    ("Gamma", {"concentration": 1e6, "rate": 1}, "Softplus", [-200, 997_000, 1_000_500]),
    ("InverseGamma", {"concentration": 0.01, "scale": 3}, "Exp", [-20, 0, 90, 300]),
    ("LogNormal", {"loc": 1, "scale": 50}, "Exp", BOTH_TAILS),
    ("LogNormal", {"loc": 1, "scale": 50}, "Softplus", BOTH_TAILS),
    ("Beta", {"alpha": 0.01, "beta": 0.5}, "Sigmoid", BOTH_TAILS),
    ("Beta", {"alpha": 3e4, "beta": 1e4}, "Sigmoid", [*BOTH_TAILS, 1.09]),
    ("Beta", {"alpha": 0.01, "beta": 3}, "Exp", [-300, -30, -1, -1e-9]),
    ("Exponential", {"rate": 2}, "Exp", [-300, -90, 0, 5]),
    ("HalfNormal", {"scale": 2}, "Softplus", BOTH_TAILS),
    ("Uniform", {"low": 0, "high": 1}, "Sigmoid", BOTH_TAILS),
]
# These reach each family of _log_space.py, the fallback near the ends, and a flat density.
QUICK = {
    ("Gamma", "Exp"),
    ("InverseGamma", "Exp"),
    ("Beta", "Sigmoid"),
    ("LogNormal", "Softplus"),
    ("Exponential", "Exp"),
}
# These reach each branch of a ratio: closed forms, plain subtraction, and saturation.
WITH_RATIO = QUICK - {("Exponential", "Exp")} | {("Uniform", "Sigmoid")}


def unconstrained(name, link, parameters):
    return fd.Transformed(f.BY_NAME[name].cls(**parameters), fb.Inverse(getattr(fb, link)()))


@mpmath.workdps(250)
def exact(name, link, y, **parameters):
    (forward, log_det), y = LINKS[link], mpmath.mpf(y)
    parameters = {k: mpmath.mpf(v) for k, v in parameters.items()}
    return FORMULAS[f.BY_NAME[name].snake](f.PRECISE, forward(y), **parameters) + log_det(y)


def as_cases(parameters, ys):
    """Dicts of `y` and the parameters, rounded to float32."""
    return [{k: float(f.rounded(v)) for k, v in {"y": y, **parameters}.items()} for y in ys]


def padded(cases):
    """Stacks ten cases, so that each family and link is compiled once."""
    return f.stacked((cases * 10)[:10])


def log_prob(name, link, y, **parameters):
    return unconstrained(name, link, parameters).log_prob(y)


jitted_log_prob = jax.jit(log_prob, static_argnums=(0, 1))


@pytest.mark.parametrize(
    ("name", "parameters", "link", "ys"), [case for case in CASES if case[::2] in QUICK]
)
def test_log_probs(name, parameters, link, ys):
    cases = as_cases(parameters, ys)
    values = np.asarray(jitted_log_prob(name, link, **padded(cases)))[: len(ys)]
    assert f.relative_errors(values, [float(exact(name, link, **c)) for c in cases]).max() < 1e-4


@functools.partial(jax.jit, static_argnums=(0, 1))
def value_gradient_and_ratio(name, link, case):
    value, pullback = jax.vjp(lambda case: log_prob(name, link, **case), case)
    results = {"value": value, "gradient": pullback(jnp.ones_like(value))[0]}
    if (name, link) in WITH_RATIO:
        d = unconstrained(name, link, {k: v for k, v in case.items() if k != "y"})
        results["ratio"] = fd.log_prob_ratio(d, case["y"], d, case["y"] - 1)
    return results


@pytest.mark.extended
@pytest.mark.parametrize(("name", "parameters", "link", "ys"), CASES)
@mpmath.workdps(250)
def test_log_probs_gradients_and_ratios(name, parameters, link, ys):
    cases, step = as_cases(parameters, ys), mpmath.mpf(10) ** -30
    results = jax.device_get(value_gradient_and_ratio(name, link, padded(cases)))
    for i, case in enumerate(cases):
        truth = exact(name, link, **case)
        assert f.relative_errors(results["value"][i], float(truth)) < 1e-4, case
        if "ratio" in results:
            before = exact(name, link, **case | {"y": float(f.rounded(case["y"] - 1))})
            assert f.relative_errors(results["ratio"][i], float(truth - before)) < 1e-4, case
        for k in ["y"] if name == "Uniform" else case:
            partial = (exact(name, link, **case | {k: case[k] + step}) - truth) / step
            assert f.relative_errors(results["gradient"][k][i], float(partial)) < 2e-4, (case, k)


def test_the_log_passes_through_every_combinator():
    """The base is a LogNormal, whose log compiles faster than a Gamma's."""

    def run(scale, y):
        base, halves = fd.LogNormal([0, 0], scale), fd.Categorical(probs=[1, 1])
        combinators = [
            fd.Transformed(fd.Transformed(base, LOG), fb.Exp()),
            fd.Mixture(halves, [base, base]),
            fd.MixtureSameFamily(halves, base),
            fd.Independent(base, 1),
        ]
        return [fd.Transformed(d, LOG).log_prob(y) for d in combinators]

    y = np.full(2, -200, np.float32)
    truth = stats.norm(0, 100).logpdf(y)
    assert_close(jax.jit(run)(100.0, y), [truth, truth, truth, truth.sum()], 1e-4)


def test_a_link_and_its_inverse_cancel():
    def run(y):
        links = fb.Exp(), fb.Sigmoid(), fb.Tanh(), fb.Softplus()
        pairs = [(fd.Transformed(fd.Normal(0, 100), link), fb.Inverse(link)) for link in links]
        return [fd.Transformed(*pair).log_prob(y) for pair in pairs]

    y = np.float32([-200, 200])
    assert_close(jax.jit(run)(y), [stats.norm(0, 100).logpdf(y)] * 4, 1e-4)


def test_the_log_of_a_sigmoid_does_not_underflow():
    def run(y):
        return fd.Transformed(fd.Transformed(fd.Normal(0, 100), fb.Sigmoid()), LOG).log_prob(y)

    x = np.array([-200, -1, 30.0])
    truth = stats.norm(0, 100).logpdf(x) - special.log_expit(-x)
    assert_hard_case(jax.jit(run)(special.log_expit(x)), truth)


def test_the_log_of_a_sparse_dirichlet():
    a, y = np.array([0.01, 0.02, 2.0]), np.array([-300, np.log(0.25), np.log(0.75)])
    truth = a @ y + special.gammaln(a.sum()) - special.gammaln(a).sum()
    run = jax.jit(lambda a, y: fd.Transformed(fd.Dirichlet(a), LOG).log_prob(y))
    assert_close(run(a, np.array([y, y + 1])), [truth, -np.inf])


DRAWS = {
    "Gamma": ("Exp", {"concentration": 0.01, "rate": 1}, stats.loggamma(0.01).cdf),
    "InverseGamma": (
        "Exp",
        {"concentration": 0.01, "scale": 1},
        lambda y: stats.loggamma.sf(-y, 0.01),
    ),
    "Beta": (
        "Sigmoid",
        {"alpha": 1, "beta": 0.01},
        lambda y: -np.expm1(0.01 * special.log_expit(-y)),
    ),
}


@pytest.mark.extended
@pytest.mark.parametrize("name", DRAWS)
def test_draws_and_cdfs(name):
    link, parameters, cdf = DRAWS[name]

    def run(parameters):
        d = unconstrained(name, link, parameters)
        draws = d.sample(KEY, 5000)
        return draws, d.cdf(draws[:50])

    draws, cdfs = float64(jax.jit(run)(parameters))
    assert stats.kstest(draws, cdf).pvalue > 1e-3
    assert_close(cdfs, cdf(draws[:50]), 1e-4)


class Rayleigh(fd.Distribution):
    batch_shape = ()

    def log_prob(self, x):
        return jnp.log(x) - x * x / 2


class HalfCauchy(fd.Distribution):
    batch_shape = ()

    def log_prob(self, x):
        return np.log(2) + fd.cauchy_log_prob(x, 0, 1)


def checked_log_prob(base, y, link=fb.Exp):
    """The error message and the log-prob of an unconstrained value. `base` makes a distribution."""
    checked = checkify.checkify(lambda y: fd.Transformed(base(), fb.Inverse(link())).log_prob(y))
    error, value = jax.jit(checked)(np.float32(y))
    return error.get(), value


def test_any_other_base_is_refused_where_its_rounded_value_matters():
    message, values = checked_log_prob(Rayleigh, [-200, -60])
    assert_close(values, [np.nan, -120])
    assert "Transformed: the bijector's inverse rounds to an end" in message
    message, value = checked_log_prob(HalfCauchy, -200)
    assert message is None
    assert_close(value, np.log(2 / np.pi) - 200)


@pytest.mark.extended
def test_a_later_link_that_lands_on_the_edge_is_refused():
    def scaled_gammas():
        gammas = fd.Gamma([1e-3, 2, 2, 2], [1e-3, 1, 1, 1])
        return fd.Transformed(gammas, fb.Affine(0, [2, 100, 1, 1]))

    message, values = checked_log_prob(scaled_gammas, [-200, -86, -200, -60])
    assert_close(values, [np.nan, np.nan, np.nan, -120])
    assert "rounds to an end" in message
    message, value = checked_log_prob(
        lambda: fd.Transformed(fd.Beta(0.5, 0.5), fb.Affine(-1, 2)), 20, fb.Tanh
    )
    assert np.isnan(value)
    assert "rounds to an end" in message


def test_an_invalid_base_keeps_its_own_message():
    message, value = checked_log_prob(lambda: fd.LogNormal(0, -1), 0)
    assert np.isnan(value)
    assert message.startswith("LogNormal: ")
