"""Goodness of fit, and gradients through draws."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fnops import distributions as fd
from tests.distributions import families as f
from tests.support import assert_close, quick_jit

pytestmark = pytest.mark.extended

KEY, DRAWS, LEVEL = jax.random.key(0), 20_000, 1e-4


def fit(draws, twin):
    """Pearson's p-value, in bins at the twin's quantiles that float32 can tell apart."""
    levels = [0.001, 0.01, *np.linspace(0.05, 0.95, 19), 0.99, 0.999]
    with warnings.catch_warnings(action="ignore"):
        edges = f.rounded(np.clip(twin.ppf(levels), -1e37, 1e37))
        edges = np.unique(edges[np.abs(edges) > 1e-37 if draws.dtype.kind == "f" else ...])
        # A draw rounds to an edge from up to halfway to the next number.
        reach = np.abs(np.spacing(edges.astype(np.float32))) / 2 * (draws.dtype.kind == "f")
        expected = np.diff([0, *twin.cdf(edges + reach), 1]) * len(draws)
    found = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert not found[expected == 0].any()
    some = expected > 0
    return stats.chi2.sf(
        ((found - expected)[some] ** 2 / expected[some]).sum(), max(some.sum() - 1, 1)
    )


def marginals(form, parameters, draws):
    """Pairs of scalar draws and their SciPy distribution."""
    twin = form.twin(**parameters)
    if form.name == "Dirichlet":
        a = parameters["concentration"]
        return [
            (x, stats.beta(a[i], a.sum() - a[i]))
            for i, x in enumerate(draws.T)
            if a[i] < a.sum() / 2
        ]
    if form.name == "Multinomial":
        assert (draws.sum(-1) == twin.n).all()
        return [(x, stats.binom(twin.n, p)) for x, p in zip(draws.T, twin.p, strict=True)]
    if form.is_vector:
        white = np.linalg.solve(np.linalg.cholesky(twin.cov), (draws - twin.mean).T)
        return [(x, stats.norm()) for x in (*white, white.sum(0) / 3**0.5)]
    return [(draws, twin)]


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_draws_fit_and_have_a_finite_log_prob(form):
    sets = f.parameter_sets(form, 6, (0.1, 30)) + f.parameter_sets(form, 6, seed=1)

    def run(d):
        draws = d.sample(KEY, DRAWS)
        return draws, d.log_prob(draws)

    d = form.cls(**f.stacked(sets))
    draws, log_probs = jax.jit(run)(d)
    assert draws.shape == (DRAWS, 12, *d.event_shape)
    assert draws.dtype == (jnp.int32 if form.is_discrete else jnp.float32)
    assert np.isfinite(log_probs).all()
    for parameters, column in zip(sets, np.moveaxis(np.asarray(draws), 1, 0), strict=True):
        if form.name == "Beta" and parameters["alpha"] > parameters["beta"] < 1:
            continue  # Much of the mass is closer to 1 than float32 resolves.
        for x, twin in marginals(form, parameters, column):
            assert fit(x, twin) > LEVEL, parameters


EXTREME = [
    (fd.Poisson(1e9), stats.poisson(1e9)),
    (fd.Poisson(10), stats.poisson(10)),
    (fd.Poisson(9.9), stats.poisson(f.rounded(9.9))),
    (fd.Binomial(1e9, probs=0.25), stats.binom(10**9, 0.25)),
    (fd.Binomial(1e9, probs=2**-28), stats.binom(10**9, 2**-28)),
    (fd.Binomial(20, probs=0.5), stats.binom(20, 0.5)),
    (fd.Gamma(1e8, 1), stats.gamma(1e8)),
    (fd.Beta(0.02, 8), stats.beta(0.02, 8)),
    (fd.StudentT(np.inf, 0, 1), stats.norm()),
    (fd.TruncatedNormal(-1e4, 1, 0, np.inf), stats.expon(scale=1e-4)),
    (fd.TruncatedNormal(10.5, 1, -np.inf, 0), stats.truncnorm(-np.inf, -10.5, 10.5)),
    (fd.TruncatedNormal(-9.5, 1, 0, 1), stats.truncnorm(9.5, 10.5, -9.5)),
    (fd.TruncatedNormal(0, 1e6, -1, 2), stats.uniform(-1, 3)),
]


@pytest.mark.parametrize(("d", "twin"), EXTREME, ids=[type(row[0]).__name__ for row in EXTREME])
def test_many_draws_at_extreme_parameters(d, twin):
    assert fit(np.asarray(d.sample(KEY, 300_000)), twin) > LEVEL


def test_counts_above_what_floats_resolve_are_odd_and_even():
    assert 0.4 < (fd.Poisson(1e9).sample(KEY, 1000) % 2).mean() < 0.6


def test_certain_outcomes():
    assert not fd.Poisson(0).sample(KEY, 100).any()
    assert (
        fd.Binomial([7, 7, 0], probs=[0, 1, 0.5]).sample(KEY, 100) == np.array([[0, 7, 0]])
    ).all()
    assert (
        fd.Multinomial(5, logits=[-np.inf, 0, -np.inf]).sample(KEY, 100) == np.array([[0, 5, 0]])
    ).all()
    assert (fd.Categorical(logits=[0, np.inf]).sample(KEY, 100) == 1).all()


@pytest.mark.parametrize("name", ["Gamma", "InverseGamma", "TruncatedNormal"])
def test_a_draw_keeps_its_quantile_as_the_parameters_move(name):
    form = f.BY_NAME[name]
    sets = f.parameter_sets(form, 30, (0.3, 1e2 if name == "TruncatedNormal" else 1e6))

    def run(parameters):
        draws, pullback = jax.vjp(lambda p: form.cls(**p).sample(KEY), parameters)
        return draws, pullback(jnp.ones_like(draws))[0]

    draws, gradients = jax.tree.map(np.float64, quick_jit(run)(f.stacked(sets)))
    for i, parameters in enumerate(sets):
        twin = form.twin(**parameters)
        for key, value in parameters.items():
            step = (
                1e-5 * parameters.get("scale", value) if name == "TruncatedNormal" else 1e-6 * value
            )
            ahead, behind = (
                form.twin(**parameters | {key: value + s}).cdf(draws[i]) for s in (step, -step)
            )
            truth = (behind - ahead) / (2 * step) / twin.pdf(draws[i])
            assert_close(gradients[key][i], truth, 2e-3, atol=2e-4 * (name == "TruncatedNormal"))


@pytest.mark.parametrize(
    "form", [x for x in f.FORMS if not x.is_discrete and x.name != "Cauchy"], ids=str
)
def test_gradients_of_draws_are_unbiased(form):
    (parameters,) = f.parameter_sets(form, 1, (6, 9))
    move = jax.tree.map(
        lambda x: np.float32(np.where(np.isfinite(x), 1 + np.cos(np.nan_to_num(x)) / 2, 0)),
        parameters,
    )

    def run(parameters):
        def moments(parameters):
            d = form.cls(**parameters)
            centred = d.sample(KEY, DRAWS) - jax.lax.stop_gradient(d.mean())[None]
            return (centred, centred**2), (d.mean(), d.variance())

        return jax.jvp(moments, (parameters,), (move,))[1]

    slopes, truths = jax.jit(run)(jax.tree.map(np.float32, parameters))
    for slope, truth in zip(jax.tree.map(np.asarray, slopes), truths, strict=True):
        assert (
            np.abs(slope.mean(0) - truth) < 5 * slope.std(0) / DRAWS**0.5 + 1e-4 * np.abs(truth)
        ).all()


def test_second_derivatives_of_gamma_draws():
    def second_moment(a):
        return jnp.mean(fd.Gamma(a, 1).sample(KEY, DRAWS) ** 2)  # a * (a + 1)

    assert_close(jax.jit(jax.grad(jax.grad(second_moment)))(3.0), 2.0, 0.02)
