"""`Censored` and `ZeroInflated`, which give single values a mass of their own."""

import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import precise_tails
from tests.distributions.support import columns, value_and_gradients
from tests.reference import tails as true
from tests.reference.distributions import FORMULAS
from tests.support import assert_close

INF, NAN, KEY = np.inf, np.nan, jax.random.key(0)


def test_censored_matches_the_reference():
    rng = np.random.default_rng(0)
    loc, low, high = f.rounded([rng.normal(0, 30, 64), -rng.random(64), rng.random(64)])
    low[::3], high[::4] = -INF, INF
    x = np.clip(f.rounded(rng.normal(size=64)), low, high)
    x[:4] = -INF, 2, -2, INF

    def truth(loc):
        return true.censored_log_prob(stats.norm(loc), x, low, high)

    value, gradients = value_and_gradients(
        lambda x, loc, *bounds: fd.Censored(fd.Normal(loc, 1.0), *bounds).log_prob(x),
        *np.float32([x, loc, low, high]),
    )
    assert_close(value, truth(loc), 1e-4, 1e-37)
    assert_close(
        gradients[1, 4:], (truth(loc + 1e-5)[4:] - truth(loc - 1e-5)[4:]) / 2e-5, 1e-4, 1e-35
    )
    assert np.isfinite(gradients).all()
    assert not gradients[:, :4].any()


def test_censored_draws_are_clipped_and_its_tails_jump():
    x, q = np.float32([-2, -1, 0, 2]), np.float32([0, 0.1, 0.5, 1])

    def run(d):
        return d.sample(KEY, 50), d.distribution.sample(KEY, 50), d.cdf(x), d.icdf(q)

    draws, unclipped, cdf, quantiles = jax.jit(run)(fd.Censored(fd.Logistic(0.0, 1.0), -1, 2))
    np.testing.assert_array_equal(draws, np.clip(unclipped, -1, 2))
    assert_close(cdf, np.array([0, special.expit(-1), 0.5, 1]))
    assert_close(quantiles, np.array([-1.0, -1, 0, 2]), atol=1e-7)


@pytest.mark.parametrize(
    "d",
    [fd.Censored(fd.Normal(0.0, 1.0), 0), fd.ZeroInflated(fd.Exponential(1.0), probs=0.5)],
    ids=["Censored", "ZeroInflated"],
)
def test_atoms_have_no_bijector(d):
    with pytest.raises(ValueError, match="single values with a mass of their own"):
        d.support.bijector()
    with pytest.raises(TypeError, match="a mass has no Jacobian"):
        fd.Transformed(d, fb.Exp())


@pytest.mark.parametrize(
    ("name", "values"),
    [("probs", [0, 1e-20, 0.3, 1 - 2**-24, 1]), ("logits", [-INF, -200, 0.5, 46, INF])],
)
@mpmath.workdps(150)
def test_zero_inflated_matches_mpmath(name, values):
    def exact(x, rate, gate):
        p, q = precise_tails._chances(*((None, gate) if name == "probs" else (gate, None)))
        return mpmath.log(p * (x == 0) + q * mpmath.exp(FORMULAS["poisson"](f.PRECISE, x, rate)))

    arguments = columns([(x, r, gate) for x in (0, 3) for r in (1e-20, 2, 60) for gate in values])
    value, gradients = value_and_gradients(
        lambda x, rate, gate: fd.ZeroInflated(fd.Poisson(rate), **{name: gate}).log_prob(x),
        *arguments,
    )
    rows, step = [list(map(mpmath.mpf, r)) for r in np.transpose(arguments).tolist()], 1e-60
    assert_close(value, np.array([exact(*row) for row in rows], float), 1e-4, 1e-37)
    possible = [i for i in range(len(rows)) if value[i] > -INF]
    slopes = [
        [
            exact(x, rate + step, gate) - exact(x, rate, gate),
            exact(x, rate, gate + step) - exact(x, rate, gate),
        ]
        for x, rate, gate in (rows[i] for i in possible)
    ]
    assert_close(gradients[1:, possible].T, np.array(slopes, float) / step, 1e-4, 1e-37)
    assert not gradients[:, value == -INF].any()


def test_a_continuous_zero_inflated_is_a_hurdle():
    x, q, twin = np.float32([-1, 0, 2]), np.float32([0.1, 0.5, 0.9]), stats.logistic(1)

    def run(d):
        results = d.log_prob(x), d.cdf(x), d.log_survival(x), d.icdf(q), d.mean(), d.variance()
        return results, d.sample(KEY, 2000)

    results, draws = jax.jit(run)(fd.ZeroInflated(fd.Logistic(1.0, 1.0), probs=0.5))
    cdf = twin.cdf(x) / 2 + (x >= 0) / 2
    quantiles, variance = np.array([twin.ppf(0.2), 0, twin.ppf(0.8)]), twin.var() / 2 + 0.25
    expected = true.zero_inflated_log_prob(twin, x, 0.5), cdf, np.log1p(-cdf), quantiles
    assert_close(results, (*expected, np.array(0.5), variance))
    assert abs((draws == 0).mean() - 0.5) < 0.04
    assert stats.kstest(np.asarray(draws)[np.asarray(draws) != 0], twin.cdf).pvalue > 1e-3
