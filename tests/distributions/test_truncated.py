"""`Truncated` against mpmath."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

from fnops import distributions as fd
from fnops.distributions._unconstraining import unconstrained_log_prob
from tests.distributions import families as f
from tests.distributions import precise_tails
from tests.distributions.support import columns, value_and_gradients
from tests.reference import tails as true
from tests.reference.distributions import FORMULAS
from tests.support import assert_close

INF, NAN, KEY = np.inf, np.nan, jax.random.key(0)
extended = pytest.mark.extended


# Rows of `x`, the family's parameters, `low` and `high`.
TRUNCATIONS = {
    "Logistic": [
        (0.5, 0, 1, 0, 2),
        (3, 1, 2, 0, INF),
        (-3, 1, 2, -INF, 0),
        (2, 0, 1, -INF, INF),
        (203, 0, 1, 200, INF),
        (-150.5, 0, 1, -151, -150),
        (2e-7, 1, 1, 0, 1e-6),
        (30.0005, 0, 1, 30, 30.001),
        (1e-12, 1, 1, 0, INF),
    ],
    "Normal": [(1000.001, 0, 1, 1000, INF), (-40.5, 0, 1, -41, -40), (2e-7, 1, 1, 0, 1e-6)],
    "Gamma": [
        (1, 2, 1, -1, 5),
        (1e-20, 0.1, 1, 0, 5),
        (3e-10, 0.01, 1, 1e-10, 1e-9),
        (202, 2, 1, 200, INF),
        (1e6 + 1, 1e6, 1, 1e6, 1e6 + 4),
    ],
    "Poisson": [
        (1, 2, 1, INF),
        (1, 1e-10, 1, INF),
        (3, 4, 1.5, 6.5),
        (101, 3, 100, 110),
        (0, 200, -INF, 2),
        (1e6 + 2, 1e6, 1e6, 1e6 + 4),
        (1e6 + 2, 1e6, 1e6, 1e6 + 20),
    ],
}


def exact_truncated(form, x, *arguments):
    """The log-prob and both tails."""
    *parameters, low, high = arguments
    first = 0 if form.name in ("Gamma", "Poisson") else -INF

    def tails(x):
        x = mpmath.floor(x) if form.is_discrete else x
        if x == INF or x < first or (x == first and not form.is_discrete):
            return (1, 0) if x == INF else (0, 1)
        return precise_tails.TAILS[form.snake](x, *parameters)

    def log_mass(a, b):
        return mpmath.log(abs(b[int(a[0] > 0.5)] - a[int(a[0] > 0.5)]))

    start, here, end = (
        tails(mpmath.ceil(low) - 1 if form.is_discrete else low),
        *map(tails, (x, high)),
    )
    log_prob = FORMULAS[form.snake](f.PRECISE, x, *parameters)
    return np.array([log_prob, log_mass(start, here), log_mass(here, end)]) - log_mass(start, end)


def truncated(form, arguments):
    return fd.Truncated(form.cls(*arguments[:-2]), *arguments[-2:])


TRUNCATED_FORMS = f.with_extended(f.named(*TRUNCATIONS), lambda form: form.name == "Gamma")


@pytest.mark.parametrize("form", TRUNCATED_FORMS)
@mpmath.workdps(45)
def test_truncated_log_prob_and_gradients_match_mpmath(form):
    arguments = columns(TRUNCATIONS[form.name])
    value, gradients = value_and_gradients(lambda x, *a: truncated(form, a).log_prob(x), *arguments)
    assert np.isfinite(gradients).all()
    for i, row in enumerate(zip(*arguments, strict=True)):
        row = np.array([mpmath.mpf(float(x)) for x in row])
        truth = exact_truncated(form, *row)[0]
        assert f.relative_errors(value[i], float(truth)) < 1e-4, row
        for j in [1] if form.is_discrete else range(len(row)):
            moved = row + 1e-20 * (np.arange(len(row)) == j) * (
                abs(row[j]) if 0 < abs(row[j]) < 1 else 1
            )
            step = moved[j] - row[j] if mpmath.isfinite(row[j]) else 1
            slope = float((exact_truncated(form, *moved)[0] - truth) / step)
            if (form.name, j, row[j]) != ("Gamma", 3, 0):  # The density has a pole at this bound.
                floor = 1 / min(1, abs(float(row[j])) or 1)
                assert f.relative_errors(gradients[j, i], slope, floor) < 3e-4, (row, j, slope)


@pytest.mark.parametrize("form", TRUNCATED_FORMS)
@mpmath.workdps(45)
def test_truncated_tails_match_mpmath_and_invert(form):
    x, *arguments = columns(TRUNCATIONS[form.name])
    rows = zip(x, *arguments, strict=True)
    truth = np.array([exact_truncated(form, *map(mpmath.mpf, map(float, r))) for r in rows], float)
    # Halfway into a count's step, or at the value.
    level = np.exp(truth[:, 1]) - form.is_discrete * np.exp(truth[:, 0]) / 2

    def run(d):
        return jnp.stack(d._log_tails(x), 1), d.icdf(level.astype("f4"))

    logs, back = jax.jit(run)(truncated(form, arguments))
    assert_close(logs, truth[:, 1:], 1e-4)
    assert_close(back, x.astype(float), 1e-4)


def test_truncated_is_minus_infinity_outside_and_nan_without_mass():
    x, low, high = columns(
        [(-1, 0, 2), (3, 0, 2), (INF, 0, INF), (1, 2, 0), (-2, -3, -1), (1, NAN, 2), (NAN, 0, 2)]
    )
    value, gradients = value_and_gradients(
        lambda x, rate, *bounds: fd.Truncated(fd.Exponential(rate), *bounds).log_prob(x),
        *(x, np.ones(7, "f4"), low, high),
    )
    np.testing.assert_array_equal(value, [-INF] * 3 + [NAN] * 4)
    assert not gradients[:, :3].any()


@extended
def test_truncated_draws_follow_the_distribution_and_have_pathwise_gradients():
    def draw(*arguments):
        return fd.Truncated(fd.Logistic(*arguments[:2]), *arguments[2:]).sample(KEY)

    rows = [(0, 1, -1, 2), (0, 2, 100, INF), (1, 1, 0, 1e-6), (0, 1, -INF, INF)]
    arguments = [np.tile(x, (2000, 1)) for x in columns(rows)]
    x, gradients = value_and_gradients(draw, *arguments)
    loc, scale, low, high = (a.astype(float) for a in arguments)
    twin = stats.logistic(loc, scale)
    levels = true.mass_between(twin, low, x) / true.mass_between(twin, low, high)
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-3
    by_low, by_high = (
        (1 - levels) * twin.pdf(low) / twin.pdf(x),
        levels * twin.pdf(high) / twin.pdf(x),
    )
    assert_close(
        gradients[[0, 2, 3]], np.stack([1 - by_low - by_high, by_low, by_high]), 1e-3, 1e-4
    )


@extended
@pytest.mark.parametrize(
    ("name", "parameters", "low", "high"),
    [("Gamma", (0.125, 1), -INF, 5), ("Beta", (2, 0.125), 0.25, INF), ("Cauchy", (0, 1), 1, INF)],
)
@mpmath.workdps(150)
def test_truncated_keeps_its_digits_at_extreme_unconstrained_values(name, parameters, low, high):
    form, u = f.BY_NAME[name], np.array([-200, -30, 0.5, 30, 200], "f4")
    d = fd.Truncated(form.cls(*parameters), low, high)
    twin = form.twin(**dict(zip(f.parameter_names(form), parameters, strict=True)))
    first, last = map(mpmath.mpf, np.clip([low, high], *twin.support()))

    def exact(u):
        above = mpmath.exp(u) if last == INF else (last - first) * mpmath.sigmoid(u)
        log_det = mpmath.log(above if last == INF else above * mpmath.sigmoid(-u))
        return FORMULAS[form.snake](f.PRECISE, first + above, *parameters) + log_det

    value, (slope,) = value_and_gradients(lambda u: unconstrained_log_prob(d, u), u)
    truth = np.array([(exact(x), mpmath.diff(exact, x)) for x in u.tolist()], float)
    assert_close(value, truth[:, 0] - np.log(true.mass_between(twin, low, high)), 1e-5)
    assert_close(slope, truth[:, 1], 1e-4)
