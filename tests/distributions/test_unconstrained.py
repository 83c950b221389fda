"""Transformed variables whose inverse underflows, overflows or rounds to 1."""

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
from tests.support import assert_close, assert_hard_case, quick_jit

pytestmark = pytest.mark.extended

KEY, LOG = jax.random.key(0), fb.Inverse(fb.Exp())
FORWARD = {
    "Exp": mpmath.exp,
    "Softplus": lambda y: mpmath.log1p(mpmath.exp(y)),
    "Sigmoid": lambda y: 1 / (1 + mpmath.exp(-y)),
}
BOTH_WAYS = [-300, -90, -30, -2, 0, 0.5, 15, 30, 200]
CASES = [
    ("Gamma", {"concentration": 1e-3, "rate": 1e-3}, "Exp", [-300, -200, -20, 0, 9, 60]),
    ("Gamma", {"concentration": 1e6, "rate": 1e6}, "Exp", [-200, -1e-3, 0, 4e-3]),
    ("Gamma", {"concentration": 8, "rate": 2}, "Softplus", BOTH_WAYS),
    ("Gamma", {"concentration": 1e6, "rate": 1}, "Softplus", [-200, 997_000, 1_000_500]),
    ("InverseGamma", {"concentration": 0.01, "scale": 3}, "Exp", [-20, 0, 90, 300]),
    ("LogNormal", {"loc": 1, "scale": 50}, "Exp", BOTH_WAYS),
    ("LogNormal", {"loc": 1, "scale": 50}, "Softplus", BOTH_WAYS),
    ("Beta", {"alpha": 0.01, "beta": 0.5}, "Sigmoid", BOTH_WAYS),
    ("Beta", {"alpha": 3e4, "beta": 1e4}, "Sigmoid", [*BOTH_WAYS, 1.09]),
    ("Beta", {"alpha": 0.01, "beta": 3}, "Exp", [-300, -30, -1, -1e-9]),
    ("Exponential", {"rate": 2}, "Exp", [-300, -90, 0, 5]),
    ("HalfNormal", {"scale": 2}, "Softplus", BOTH_WAYS),
    ("Uniform", {"low": 0, "high": 1}, "Sigmoid", BOTH_WAYS),
]


@pytest.mark.parametrize(("name", "parameters", "link", "ys"), CASES)
@mpmath.workdps(250)
def test_log_probs_gradients_and_ratios(name, parameters, link, ys):
    form, forward = f.BY_NAME[name], FORWARD[link]
    names, ys = list(parameters), np.float32(ys)

    def ours(y, *values):
        d = form.cls(**dict(zip(names, values, strict=True)))
        return fd.Transformed(d, fb.Inverse(getattr(fb, link)())), y

    def exact(y, *values):
        log_prob = FORMULAS[form.snake](
            f.PRECISE, forward(y), **dict(zip(names, values, strict=True))
        )
        return log_prob + mpmath.log(mpmath.diff(forward, y))

    def run(*at):
        value = jax.value_and_grad(lambda at: fd.Transformed.log_prob(*ours(*at)))(at)
        return value, fd.log_prob_ratio(*ours(*at), *ours(at[0] - 1, *at[1:]))

    values = np.float32(list(parameters.values()))
    (log_probs, slopes), ratios = quick_jit(jax.vmap(lambda y: run(y, *values)))(ys)
    for i, y in enumerate(ys):
        at = [mpmath.mpf(float(x)) for x in (y, *values)]
        truth, before = exact(*at), exact(mpmath.mpf(float(y - 1)), *at[1:])
        assert f.relative_errors(log_probs[i], float(truth)) < 1e-4, y
        assert f.relative_errors(ratios[i], float(truth - before)) < 1e-4, y
        for k in range(1 if name == "Uniform" else len(at)):
            step = mpmath.mpf(10) ** -30
            slope = (exact(*at[:k], at[k] + step, *at[k + 1 :]) - truth) / step
            assert f.relative_errors(slopes[k][i], float(slope)) < 2e-4, (y, k)


def test_the_log_of_a_vague_gamma_through_every_combinator():
    vague, truth = fd.Gamma([1e-3, 1e-3], 1e-3), stats.loggamma(1e-3, np.log(1e3))
    far, halves = jnp.full(2, -200.0), fd.Categorical(probs=[1, 1])
    assert round(truth.logpdf(-200), 2) == -7.11
    scaled = fd.Transformed(fd.Transformed(vague, LOG), fb.Exp())
    for d, count in [
        (vague, 1),
        (scaled, 1),
        (fd.Independent(vague, 1), 2),
        (fd.MixtureSameFamily(halves, vague), 1),
        (fd.Mixture(halves, [vague, vague]), 1),
    ]:
        log_prob = quick_jit(fd.Transformed.log_prob)(fd.Transformed(d, LOG), far)
        assert_hard_case(log_prob, np.full(log_prob.shape, count * truth.logpdf(-200)))


def test_a_link_and_its_inverse_cancel():
    for link in fb.Exp(), fb.Sigmoid(), fb.Tanh(), fb.Softplus():
        d = fd.Transformed(fd.Transformed(fd.Normal(0, 100), link), fb.Inverse(link))
        assert_hard_case(d.log_prob([-200, 200]), stats.norm(0, 100).logpdf([-200, 200]))


def test_the_log_of_a_sparse_dirichlet():
    a, y = np.array([0.01, 0.02, 2.0]), np.array([-300, np.log(0.25), np.log(0.75)])
    truth = a @ y + special.gammaln(a.sum()) - special.gammaln(a).sum()
    d = fd.Transformed(fd.Dirichlet(a), LOG)
    assert_close(quick_jit(d.log_prob)(np.array([y, y + 1])), [truth, -np.inf])


@pytest.mark.parametrize(
    ("d", "cdf"),
    [
        (fd.Transformed(fd.Gamma(0.01, 1), LOG), stats.loggamma(0.01).cdf),
        (fd.Transformed(fd.InverseGamma(0.01, 1), LOG), lambda y: stats.loggamma(0.01).sf(-y)),
        (fd.Transformed(fd.Beta(0.01, 1), LOG), lambda y: np.exp(0.01 * y)),
        (
            fd.Transformed(fd.Beta(1, 0.01), fb.Inverse(fb.Sigmoid())),
            lambda y: -np.expm1(0.01 * special.log_expit(-y)),
        ),
    ],
)
def test_draws_and_cdfs(d, cdf):
    def run(d):
        draws = d.sample(KEY, 5000)
        return draws, d.cdf(draws[:50])

    draws, levels = jax.jit(run)(d)
    assert stats.kstest(np.float64(draws), cdf).pvalue > 1e-3
    assert_close(levels, cdf(np.float64(draws[:50])), 1e-4)


class Rayleigh(fd.Distribution):
    batch_shape = ()

    def log_prob(self, x):
        return jnp.log(x) - x * x / 2


class HalfCauchy(fd.Distribution):
    batch_shape = ()

    def log_prob(self, x):
        return np.log(2) + fd.cauchy_log_prob(x, 0, 1)


def test_any_other_base_is_refused_where_its_rounded_value_matters():
    def log_prob(d, y):
        return quick_jit(checkify.checkify(fd.Transformed(d, LOG).log_prob))(jnp.array(y))

    for d in Rayleigh(), fd.Transformed(fd.Gamma(2, 1), fb.Affine(0, 1)):
        error, values = log_prob(d, [-200.0, -60.0])
        assert_close(values, [np.nan, -120])
        assert "Transformed: the bijector's inverse rounds to an end" in error.get()
    error, value = log_prob(HalfCauchy(), -200.0)
    assert error.get() is None
    assert_close(value, np.log(2 / np.pi) - 200)


@pytest.mark.parametrize(
    ("base", "affine", "link", "y"),
    [
        (fd.Gamma(1e-3, 1e-3), fb.Affine(0, 2), fb.Exp(), -200.0),
        (fd.Gamma(2, 1), fb.Affine(0, 100), fb.Exp(), -86.0),
        (fd.Beta(0.5, 0.5), fb.Affine(-1, 2), fb.Tanh(), 20.0),
    ],
)
def test_a_later_link_that_lands_on_the_edge_is_refused(base, affine, link, y):
    d = fd.Transformed(fd.Transformed(base, affine), fb.Inverse(link))
    error, value = quick_jit(checkify.checkify(d.log_prob))(y)
    assert np.isnan(value)
    assert "rounds to an end" in error.get()


def test_an_invalid_base_keeps_its_own_message():
    error, value = checkify.checkify(fd.Transformed(fd.Gamma(-1, 1), LOG).log_prob)(0.0)
    assert np.isnan(value)
    assert error.get().startswith("Gamma: `concentration`")
