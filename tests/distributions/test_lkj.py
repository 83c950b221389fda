"""The distribution over Cholesky factors of correlation matrices."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import stats

from fnops import distributions as fd
from fnops.distributions._unconstraining import unconstrained_log_prob
from tests.distributions import families as f
from tests.reference.distributions import FORMULAS
from tests.support import assert_close

KEY, INF, NAN = jax.random.key(0), np.inf, np.nan
FORM = f.Form("LKJCholesky", None, None)
CONCENTRATIONS = f.rounded([0.01, 0.1, 0.5, 1, 2.5, 15, 30, 1e3, 1e6])


@jax.jit
def value_and_gradients(x, concentration):
    return jax.vmap(jax.value_and_grad(lambda x, a: fd.lkj_cholesky_log_prob(x, 4, a), (0, 1)))(
        x, concentration
    )


def evaluate(x, concentration):
    """The cases are repeated up to one count, so that they share a program."""
    padded = np.resize(np.float32(x), (36, 4, 4)), np.resize(np.float32(concentration), 36)
    return jax.tree.map(lambda y: np.asarray(y)[: len(x)], value_and_gradients(*padded))


def betas(dimension, concentration):
    """The parameters of each squared diagonal entry but the first."""
    k = np.arange(1, dimension)
    return np.asarray(concentration)[..., None] + (dimension - 1 - k) / 2, k / 2


def test_values_and_gradients():
    rng, cases = np.random.default_rng(0), []
    for a in CONCENTRATIONS:
        for diagonal in np.sqrt(2 * a + 2), np.sqrt(a) / 30, 1e-15, 1e5:
            rows = np.tril(rng.normal(size=(4, 4)), -1) + diagonal * np.eye(4)
            x = f.rounded(rows / np.linalg.norm(rows, axis=1, keepdims=True))
            cases.append({"x": x, "dimension": 4, "concentration": a})
    arguments = f.stacked(cases)
    values, gradients = evaluate(arguments["x"], arguments["concentration"])
    assert f.relative_errors(values, [f.exact(FORM, case) for case in cases]).max() < 1e-5
    floors = 1, 1 / np.maximum(arguments["concentration"], 1)
    for name, gradient, floor in zip(["x", "concentration"], gradients, floors, strict=True):
        truth = np.array([f.exact_gradient(FORM, case, name) for case in cases])
        assert f.relative_errors(gradient, truth, floor).max() < 1e-5, name


def changed(*entries):
    x = np.eye(4)
    for row, column, value in entries:
        x[row, column] = value
    return x


def test_outside_the_support():
    wrong = [(0, 1, 1e-3), (1, 1, -1), (2, 2, 1.001), (3, 3, 0), (3, 0, INF), (0, 3, -INF)]
    values, gradients = evaluate([changed(entry) for entry in wrong], 2)
    assert (values == -INF).all()
    assert not any(gradient.any() for gradient in gradients)
    assert np.isnan(evaluate([changed((3, 0, NAN)), changed((0, 3, NAN))], 2)[0]).all()


def test_a_zero_on_the_diagonal_gives_the_limits():
    last = changed((3, 3, 0), (3, 0, 1))
    both = changed((3, 3, 0), (3, 0, 1), (1, 1, 0), (1, 0, 1))
    values, (by_x, by_concentration) = evaluate([last, last, last, both], [0.5, 1, 2, 0.5])
    uniform = f.exact(FORM, {"x": np.eye(4), "dimension": 4, "concentration": 1})
    assert_close(values, [INF, uniform, -INF, -INF])
    assert_close(by_x[:3, 3, 3], [-INF, 0, INF])
    assert (by_concentration == -INF).all()


def test_invalid_concentrations():
    invalid = np.float32([0, -1, INF, NAN])
    values, (_, gradients) = evaluate([np.eye(4)] * 4, invalid)
    assert np.isnan([values, gradients]).all()
    error, _ = jax.jit(checkify.checkify(fd.LKJCholesky(2, invalid).mode))()
    assert error.get().startswith("LKJCholesky: `concentration` must be finite and above 0")


@pytest.mark.extended
def test_a_half_precision_factor_has_a_wider_tolerance():
    x = np.asarray([[[1, 0], [0.6, 0.8]], [[1, 0], [0.6, 0.9]]], jnp.bfloat16)
    assert_close(fd.lkj_cholesky_log_prob(x, 2, 1.0), [-np.log(2), -INF])


def test_draws_fit():
    """Each correlation is a symmetric Beta, which the sampler does not use directly."""
    d = fd.LKJCholesky(4, np.float32(CONCENTRATIONS))
    draws = np.moveaxis(np.asarray(d.sample(KEY, 4000)), 1, 0)
    assert np.asarray(d.support.contains(draws)).all()
    assert np.isfinite(evaluate(draws[0, :36], CONCENTRATIONS[0])[0]).all()
    for x, a in zip(np.float64(draws), CONCENTRATIONS, strict=True):
        for correlation in (x @ x.mT)[:, *np.tril_indices(4, -1)].T:
            assert stats.kstest(correlation, stats.beta(a + 1, a + 1, -1, 2).cdf).pvalue > 1e-4
        if 0.1 <= a <= 1e3:
            assert stats.kstest(x[:, 3, 3] ** 2, stats.beta(a, 1.5).cdf).pvalue > 1e-4


@pytest.mark.extended
def test_gradients_of_draws_are_unbiased():
    def moments(concentration):
        d = fd.LKJCholesky(3, concentration)
        x = d.sample(KEY, 20_000)
        return (x, x * x), (d.mean(), d.variance() + d.mean() ** 2)

    concentration = np.float32([0.3, 2, 50])
    tangents, truths = jax.jit(lambda a: jax.jvp(moments, (a,), (a,))[1])(concentration)
    for tangent, truth in zip(map(np.float64, tangents), truths, strict=True):
        assert (np.abs(tangent.mean(0) - truth) <= 5 * tangent.std(0) / 20_000**0.5 + 1e-6).all()


@pytest.mark.extended
@mpmath.workdps(50)
def test_statistics_and_kl():
    def run(a, other):
        d = fd.LKJCholesky(4, a)
        kl = fd.kl_divergence(d, fd.LKJCholesky(4, other))
        return d.mean(), d.variance(), d.mode(), d.entropy(), kl

    def row_moments(b, half):
        mean = mpmath.beta(b + 0.5, half) / mpmath.beta(b, half)
        log_square = mpmath.digamma(b) - mpmath.digamma(b + half)
        return mean, b / (b + half) - mean**2, 1 / (b + half) / 2, log_square

    def mean_log_prob(a, log_squares):
        at_identity = FORMULAS["lkj_cholesky"](f.PRECISE, np.eye(4), 4, mpmath.mpf(a))
        return at_identity + sum((mpmath.mpf(a) - 1 + np.array([1, 0.5, 0])) * log_squares)

    pairs = [(a, f.rounded(b)) for a in CONCENTRATIONS for b in (1.01 * a, 1e3 / a, a)]
    results = jax.tree.map(np.asarray, jax.jit(run)(*np.float32(pairs).T))
    for (a, other), mean, variance, mode, entropy, kl in zip(pairs, *results, strict=True):
        rows = [row_moments(mpmath.mpf(b), half) for b, half in zip(*betas(4, a), strict=True)]
        means, variances, below, _ = np.float64(rows).T
        log_squares = [row[-1] for row in rows]
        assert_close(mean, np.diag([1, *means]))
        truth = np.diag([0, *variances]) + np.tri(4, k=-1) * np.append(0, below)[:, None]
        assert_close(variance, truth, 3e-5)
        assert_close(mode, np.eye(4) * (1 if a > 1 else NAN))
        assert_close(entropy, -float(mean_log_prob(a, log_squares)), atol=1e-5)
        truth = float(mean_log_prob(a, log_squares) - mean_log_prob(other, log_squares))
        assert_close(kl, truth, 1e-4, atol=1e-7)


def true_unconstrained(u, concentration):
    """The log-prob at `tanh` and stick-breaking, plus the log of each entry's slope."""
    x, log_det, u = mpmath.eye(4), 0, iter(u)
    for i, j in zip(*np.tril_indices(4, -1), strict=True):
        here, left = next(u), x[i, i]
        x[i, j], x[i, i] = left * mpmath.tanh(here), left * mpmath.sech(here)
        log_det += mpmath.log(left * mpmath.sech(here) ** 2)
    return FORMULAS["lkj_cholesky"](f.PRECISE, x.tolist(), 4, concentration) + log_det


def test_the_unconstrained_density_where_the_diagonal_underflows():
    def log_density(arguments):
        return unconstrained_log_prob(fd.LKJCholesky(4, arguments[6]), arguments[:6])

    rng = np.random.default_rng(0)
    cases = [[*rng.normal(0, s, 6), a] for a in (0.01, 2, 1e6) for s in (a**-0.5, 200)]
    cases = f.rounded([*cases, [0, 0, 0, 0, 0, -200, 0.01]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(log_density)))(np.float32(cases))
    truth = [
        f.precise_value_and_gradient(lambda v: true_unconstrained(v[:6], v[6]), c) for c in cases
    ]
    assert f.relative_errors(values, [value for value, _ in truth]).max() < 1e-5
    assert f.relative_errors(gradients, [slope for _, slope in truth], 1e-6).max() < 1e-4


@pytest.mark.extended
def test_one_dimension_and_batches_under_vmap():
    one = fd.LKJCholesky(1, 0.01)
    results = jax.jit(lambda d: (*d.sample_and_log_prob(KEY), d.entropy(), fd.kl_divergence(d, d)))
    assert_close(results(one), (np.ones((1, 1)), 0, 0, 0))
    d = fd.LKJCholesky(2, np.float32([1, 2]))
    assert (d.batch_shape, d.event_shape, len(jax.tree.leaves(d))) == ((2,), (2, 2), 1)
    assert_close(jax.vmap(lambda d: d.log_prob(np.eye(2)))(d), np.log([0.5, 0.75]))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: fd.LKJCholesky(0, 1), ValueError, "LKJCholesky: `dimension` is 0; pass an int"),
        (lambda: fd.LKJCholesky(2.0, 3), ValueError, "`dimension` is 2.0"),
        (lambda: jax.jit(fd.LKJCholesky)(2, 1), TypeError, "`dimension` .*pass a Python int"),
        (lambda: fd.lkj_cholesky_log_prob(np.eye(3), 2, 1), ValueError, r"has shape \(2, 2\)"),
        (
            lambda: fd.kl_divergence(fd.LKJCholesky(2, 1), fd.LKJCholesky(3, 1)),
            ValueError,
            r"event shape \(2, 2\)",
        ),
    ],
)
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
