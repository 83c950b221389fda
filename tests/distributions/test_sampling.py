"""Goodness of fit, and gradients through draws."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import programs
from tests.distributions.twins import beta_binomial, von_mises
from tests.support import assert_close

KEY, DRAWS, LEVEL = jax.random.key(0), 20_000, 1e-4
INF = np.inf


def p_value(draws, twin):
    """Pearson's p-value, in bins at the twin's quantiles that float32 can tell apart."""
    levels = [0.001, 0.01, *np.linspace(0.05, 0.95, 19), 0.99, 0.999]
    with warnings.catch_warnings(action="ignore"):
        edges = f.rounded(np.clip(twin.ppf(levels), -1e37, 1e37))
        edges = np.unique(edges[np.abs(edges) > 1e-37 if draws.dtype.kind == "f" else ...])
        # A draw rounds to an edge from up to halfway to the next number.
        half_gap = np.abs(np.spacing(edges.astype(np.float32))) / 2 * (draws.dtype.kind == "f")
        expected = np.diff([0, *twin.cdf(edges + half_gap), 1]) * len(draws)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert not observed[expected == 0].any()
    # The chi-square approximation fails in bins that expect few draws, whose counts are Poisson.
    few = expected < 5
    statistic = ((observed - expected)[~few] ** 2 / expected[~few]).sum()
    in_small_bins = stats.poisson.sf(observed[few] - 1, np.maximum(expected[few], 0))
    return min([stats.chi2.sf(statistic, max((~few).sum() - 1, 1)), *in_small_bins])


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
    if form.name == "DirichletMultinomial":
        n, a = parameters["total_count"], parameters["concentration"]
        assert (draws.sum(-1) == n).all()
        return [(x, beta_binomial(int(n), a[i], a.sum() - a[i])) for i, x in enumerate(draws.T)]
    if form.name == "VonMises":
        assert (np.abs(draws, dtype=float) <= np.pi).all()
        offsets = np.angle(np.exp(1j * (draws - parameters["loc"])))
        return [(offsets, von_mises(parameters["concentration"]))]
    if form.is_vector:
        white = np.linalg.solve(np.linalg.cholesky(twin.cov), (draws - twin.mean).T)
        return [(x, stats.norm()) for x in (*white, white.sum(0) / 3**0.5)]
    return [(draws, twin)]


def check_fit(form, count):
    sets = f.parameter_sets(form, 6, (0.1, 30)) + f.parameter_sets(form, 6, seed=1)
    draws = programs.draws(form, sets, count)
    assert draws.dtype == (np.int32 if form.is_discrete else np.float32)
    for parameters, own_draws in zip(sets, draws, strict=True):
        if form.name == "Beta" and parameters["alpha"] > parameters["beta"] < 1:
            continue  # Much of the mass is closer to 1 than float32 resolves.
        for x, twin in marginals(form, parameters, own_draws):
            assert p_value(x, twin) > LEVEL, parameters
    return sets, draws


@pytest.mark.parametrize("form", f.with_extended(f.FORMS, f.has_a_quicker_variant))
def test_draws_fit_and_have_a_finite_log_prob(form):
    sets, draws = check_fit(form, programs.DRAWS)
    arguments = {name: np.repeat(x, programs.DRAWS, 0) for name, x in f.stacked(sets).items()}
    arguments["x"] = np.concatenate(draws).astype(np.float32)
    assert np.isfinite(programs.log_prob_and_gradients(form, arguments)[0]).all()


# For the samplers that reject or approximate, the parameters at which that is hardest.
HARD_SAMPLERS = {
    "Poisson": [
        ([1e9], stats.poisson(1e9)),
        ([10], stats.poisson(10)),
        ([9.9], stats.poisson(f.rounded(9.9))),
    ],
    "Binomial probs": [
        ([1e9, 0.25], stats.binom(10**9, 0.25)),
        ([1e9, 2**-28], stats.binom(10**9, 2**-28)),
        ([20, 0.5], stats.binom(20, 0.5)),
    ],
    "NegativeBinomial2": [([30, INF], stats.poisson(30))],
    "VonMises": [([0, 0], stats.uniform(-np.pi, 2 * np.pi)), ([0, 1e20], stats.norm(0, 1e-10))],
    "Weibull": [([1e6, 1], stats.weibull_min(1e6))],
    "Pareto": [([1e6, 1], stats.pareto(1e6))],
    "Gamma": [([1e8, 1], stats.gamma(1e8))],
    "Beta": [([0.02, 8], stats.beta(0.02, 8))],
    "StudentT": [([INF, 0, 1], stats.norm())],
    "TruncatedNormal": [
        ([-1e4, 1, 0, INF], stats.expon(scale=1e-4)),
        ([10.5, 1, -INF, 0], stats.truncnorm(-INF, -10.5, 10.5)),
        ([-9.5, 1, 0, 1], stats.truncnorm(9.5, 10.5, -9.5)),
        ([0, 1e6, -1, 2], stats.uniform(-1, 3)),
    ],
}


def as_parameters(form, values):
    return dict(zip(f.parameter_names(form), values, strict=True))


def check_fit_at_hard_parameters(form, count):
    for values, twin in HARD_SAMPLERS[str(form)]:
        sets = [as_parameters(form, values)] * programs.COLUMNS
        draws = programs.draws(form, sets, count // programs.COLUMNS)
        assert p_value(draws.ravel(), twin) > LEVEL, values


@pytest.mark.parametrize("form", f.named(*HARD_SAMPLERS), ids=str)
def test_draws_fit_at_hard_parameters(form):
    check_fit_at_hard_parameters(form, 24_000)


@pytest.mark.extended
@pytest.mark.optimized
@pytest.mark.parametrize(
    "form", f.named("Poisson", "Binomial probs", "Gamma", "TruncatedNormal"), ids=str
)
def test_many_draws_fit(form):
    check_fit(form, DRAWS)
    check_fit_at_hard_parameters(form, 300_000)


@pytest.mark.parametrize("form", f.named("Poisson", "Geometric probs"), ids=str)
def test_counts_above_what_floats_resolve_are_odd_and_even(form):
    parameters = {"probs": 1e-8} if form.variant else {"rate": 1e9}
    assert 0.45 < (programs.draws(form, [parameters]) % 2).mean() < 0.55


# Each row holds parameters, and the only value that they can give.
CERTAIN = {
    "Poisson": [([0], 0)],
    "Binomial probs": [([7, 0], 0), ([7, 1], 7), ([0, 0.5], 0)],
    "NegativeBinomial2": [([0, 2], 0)],
    "Geometric probs": [([1], 0)],
    "BetaBinomial": [([0, 2, 3], 0)],
    "Categorical logits": [([[0, INF, 0, 0]], 1)],
    "Multinomial probs": [([5, [0, 1, 0, 0]], [0, 5, 0, 0])],
    "Multinomial logits": [([5, [-INF, 0, -INF, -INF]], [0, 5, 0, 0])],
}


@pytest.mark.parametrize("form", f.with_extended(f.named(*CERTAIN), f.has_a_quicker_variant))
def test_certain_outcomes(form):
    for values, outcome in CERTAIN[str(form)]:
        assert (programs.draws(form, [as_parameters(form, values)]) == outcome).all()


@pytest.mark.also_under("gpu", extended=True)
def test_a_gamma_draw_keeps_its_quantile_as_the_parameters_move():
    check_quantiles_stay("Gamma")


@pytest.mark.extended
@pytest.mark.parametrize("name", ["InverseGamma", "TruncatedNormal", "HalfCauchy"])
def test_a_draw_keeps_its_quantile_as_the_parameters_move(name):
    check_quantiles_stay(name)


def check_quantiles_stay(name):
    form = f.BY_NAME[name]
    sets = f.parameter_sets(form, 30, (0.3, 1e2 if name == "TruncatedNormal" else 1e6))

    def run(parameters):
        draws, pullback = jax.vjp(lambda p: form.cls(**p).sample(KEY), parameters)
        return draws, pullback(jnp.ones_like(draws))[0]

    draws, gradients = jax.tree.map(np.float64, jax.jit(run)(f.stacked(sets)))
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


# The tests above, test_draw_gradients.py or test_von_mises.py check the gradients of these.
TESTED_ELSEWHERE = ("Cauchy", "Gamma", "InverseGamma", "TruncatedNormal", "Beta")
TESTED_ELSEWHERE += ("HalfCauchy", "VonMises")


@pytest.mark.extended
@pytest.mark.parametrize(
    "form", [x for x in f.FORMS if not x.is_discrete and x.name not in TESTED_ELSEWHERE], ids=str
)
def test_gradients_of_draws_are_unbiased(form):
    (parameters,) = f.parameter_sets(form, 1, (6, 9))
    direction = jax.tree.map(
        lambda x: np.float32(np.where(np.isfinite(x), 1 + np.cos(np.nan_to_num(x)) / 2, 0)),
        parameters,
    )

    def run(parameters):
        def moments(parameters):
            d = form.cls(**parameters)
            centred = d.sample(KEY, DRAWS) - jax.lax.stop_gradient(d.mean())[None]
            return (centred, centred**2), (d.mean(), d.variance())

        return jax.jvp(moments, (parameters,), (direction,))[1]

    tangents, truths = jax.jit(run)(jax.tree.map(np.float32, parameters))
    for tangent, truth in zip(jax.tree.map(np.asarray, tangents), truths, strict=True):
        assert (
            np.abs(tangent.mean(0) - truth) < 5 * tangent.std(0) / DRAWS**0.5 + 1e-4 * np.abs(truth)
        ).all()


@pytest.mark.extended
@pytest.mark.optimized
def test_second_derivatives_of_gamma_draws():
    def second_moment(a):
        return jnp.mean(fd.Gamma(a, 1).sample(KEY, DRAWS) ** 2)  # a * (a + 1)

    assert_close(jax.jit(jax.grad(jax.grad(second_moment)))(3.0), 2.0, 0.02)
