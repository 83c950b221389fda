"""`Truncated`, `Censored`, `ZeroInflated` and `Masked`, and the tails and supports of mixtures."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special, stats

from fnops import bijectors as fb
from fnops import constraints
from fnops import distributions as fd
from fnops.distributions._unconstraining import unconstrained_log_prob
from tests.distributions import families as f
from tests.distributions import precise_tails
from tests.reference import tails as true
from tests.reference.distributions import FORMULAS
from tests.support import assert_close, mesh

INF, NAN, KEY = np.inf, np.nan, jax.random.key(0)
TWO = stats.poisson(2)
extended = pytest.mark.extended


def columns(rows):
    return tuple(np.array(rows, "f4").T)


def value_and_gradients(function, *arguments):
    """For an elementwise function. The gradients are stacked."""

    def both(*arguments):
        value, pullback = jax.vjp(function, *arguments)
        return value, jnp.stack(pullback(jnp.ones_like(value)))

    return jax.tree.map(np.asarray, jax.jit(both)(*arguments))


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
    ("d", "log_prob"),
    [
        (fd.Truncated(fd.Poisson(2.0), 1), lambda k: true.truncated_log_prob(TWO, k, 1, INF)),
        (fd.Censored(fd.Poisson(2.0), 1, 4), lambda k: true.censored_log_prob(TWO, k, 1, 4)),
        (
            fd.ZeroInflated(fd.Poisson(2.0), probs=0.25),
            lambda k: true.zero_inflated_log_prob(TWO, k, 0.25),
        ),
    ],
    ids=["Truncated", "Censored", "ZeroInflated"],
)
def test_counts_agree_in_every_method(d, log_prob):
    k, q = np.arange(-1, 30), np.array([0.1, 0.4, 0.7, 0.99], "f4")

    def run(d):
        return d.sample(KEY, 4000), d.log_prob(k), d.cdf(k), d.icdf(q), d.support.contains(k)

    draws, log_probs, cdf, quantiles, contained = jax.jit(run)(d)
    masses = np.exp(log_prob(k))
    assert_close((log_probs, cdf), (log_prob(k), masses.cumsum()))
    np.testing.assert_array_equal(quantiles, k[np.searchsorted(masses.cumsum(), q)])
    np.testing.assert_array_equal(contained, masses > 0)
    assert draws.dtype == np.int32
    counts = np.bincount(draws + 1, minlength=len(k))
    assert (stats.binom.cdf(counts, 4000, masses) > 1e-4).all()
    assert (stats.binom.sf(counts - 1, 4000, masses) > 1e-4).all()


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


class Rayleigh(fd.Distribution):
    scale: jax.Array

    @property
    def batch_shape(self):
        return jnp.shape(self.scale)

    def log_prob(self, x):
        return jnp.log(x / self.scale**2) - (x / self.scale) ** 2 / 2


@pytest.mark.parametrize(
    ("make", "twin"), [(fd.HalfNormal, stats.halfnorm), (Rayleigh, stats.rayleigh)]
)
def test_a_masked_value_changes_nothing(make, twin):
    x = np.float32([1, NAN, INF, -INF, -1, 0, 2])
    where = np.array([True, *[False] * 5, True])
    value, gradients = value_and_gradients(
        lambda x, scale: fd.Masked(make(scale), where).log_prob(x), x, np.full(7, 3, "f4")
    )
    assert_close(
        value, true.masked_log_prob(twin(0, 3), np.where(where, x, 1.0).astype(float), where)
    )
    assert not gradients[:, ~where].any()
    assert (gradients[:, where] != 0).all()


def test_a_masked_parameter_of_a_family_may_be_nan():
    def total(loc):
        return fd.Masked(fd.Normal(loc, [1.0, NAN]), [True, False]).log_prob([2.0, NAN]).sum()

    assert_close(jax.jit(jax.value_and_grad(total))(0.0), (stats.norm.logpdf(2), np.array(2.0)))


def test_a_mask_enlarges_the_batch_and_covers_whole_events():
    where, x = np.array([True, False, True]), np.float32([[1, 2], [NAN, -1], [1, -1]])
    d = fd.Masked(fd.Independent(fd.Exponential(np.ones(2, "f4")), 1), where)

    def run(d):
        return d.log_prob(x), d.support.contains(x), d.support._rules_out(x), d.sample(KEY)

    log_prob, contained, ruled_out, draws = jax.jit(run)(d)
    np.testing.assert_array_equal(log_prob, [-3, 0, -INF])
    np.testing.assert_array_equal(contained, [True, True, False])
    np.testing.assert_array_equal(np.argwhere(ruled_out), [[2, 1]])
    assert (d.batch_shape, draws.shape, len(np.unique(draws))) == ((3,), (3, 2), 6)


def test_kl_and_ratio_pass_through_a_mask():
    def run(where, other):
        p, q = fd.Masked(fd.Normal(1e-4, 1.0), where), fd.Masked(fd.Normal(0.0, 1.0), other)
        x = jnp.where(where, 1.0, NAN)
        return fd.kl_divergence(p, q), fd.log_prob_ratio(p, x, q, 1.0)

    kl, ratio = jax.jit(run)(np.array([True, False, False]), np.array([True, False, True]))
    assert_close(kl, np.array([5e-9, 0, NAN]))
    assert_close(ratio, np.array([1e-4 - 5e-9, 0, -stats.norm.logpdf(1)]))


MAKERS = {
    "Truncated": lambda loc, s: fd.Truncated(fd.Logistic(loc, 1.0), -s, 4.0),
    "Censored": lambda loc, s: fd.Censored(fd.Logistic(loc, 1.0), -s, 1.0),
    "ZeroInflated": lambda loc, s: fd.ZeroInflated(fd.Logistic(loc, 1.0), logits=s),
    "Masked": lambda loc, s: fd.Masked(fd.Logistic(loc, 1.0), s > 1),
}


@extended
@pytest.mark.parametrize("name", MAKERS)
def test_they_compose(name):
    make, loc, s = MAKERS[name], np.float32([0, 1, 2]), np.float32([0.5, 2])

    def run(loc, s):
        d, weights = make(loc[None], s[:, None]), fd.Categorical(logits=jnp.zeros(3))
        model = fd.Joint({"m": fd.Normal(0.0, 1.0), "x": lambda m: make(m, s[1])})
        return (
            d.log_prob(1.0),
            jax.vmap(make, (None, 0))(loc, s).log_prob(1.0),
            fd.Independent(d, 1).log_prob(jnp.ones(3)),
            fd.MixtureSameFamily(weights, d).log_prob(1.0),
            model.log_prob({"m": 1.0, "x": 1.0}),
        )

    plain, mapped, summed, mixed, joint = jax.tree.map(np.asarray, jax.jit(run)(loc, s))
    expected = plain, plain.sum(1), special.logsumexp(plain, 1, 1 / 3)
    assert_close((mapped, summed, mixed), jax.tree.map(np.float64, expected), atol=1e-6)
    assert_close(joint, plain[1, 1] + stats.norm.logpdf(1))


@extended
@pytest.mark.parametrize("name", MAKERS)
def test_draws_follow_an_explicit_sharding(name):
    def run(loc):
        return MAKERS[name](loc, 2.0).sample(KEY, 2)

    loc = np.arange(4, dtype="f4")
    with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
        draws = jax.jit(run)(jax.device_put(loc, jax.P("data")))
    assert jax.typeof(draws).sharding.spec == jax.P(None, "data")
    assert_close(draws, np.asarray(jax.jit(run)(loc), float))


def test_wrong_arguments_raise():
    normal = fd.Normal(np.zeros(2), 1.0)
    with pytest.raises(ValueError, match=r"Truncated: .* event shape \(2,\); pass a scalar"):
        fd.Truncated(fd.Independent(normal, 1), 0)
    with pytest.raises(ValueError, match=r"Censored: .*`distribution` \(2,\), `low` \(3,\)"):
        fd.Censored(normal, np.zeros(3))
    with pytest.raises(ValueError, match="ZeroInflated: got neither of `logits` and `probs`"):
        fd.ZeroInflated(normal)
    with pytest.raises(TypeError, match="Masked: `where` has dtype int32; pass a boolean"):
        fd.Masked(normal, 1)
    with pytest.raises(ValueError, match="draws have no gradient in `logits` or `probs`"):
        jax.jit(jax.grad(lambda p: fd.ZeroInflated(normal, probs=p).sample(KEY)[0]))(0.5)


@extended
@pytest.mark.parametrize(
    ("d", "message"),
    [
        (fd.Truncated(fd.Exponential(1.0), high=-1.0), "Truncated: no mass lies"),
        (fd.Censored(fd.Exponential(1.0), 2, 1), "Censored: `low` must not be above `high`"),
        (fd.ZeroInflated(fd.Exponential(1.0), probs=2), "ZeroInflated: `probs` must be from 0"),
    ],
    ids=["Truncated", "Censored", "ZeroInflated"],
)
def test_wrong_values_give_nan_and_a_message(d, message):
    error, value = jax.jit(checkify.checkify(lambda d: d.log_prob(1.0)))(d)
    assert np.isnan(value)
    assert message in error.get()


@pytest.mark.parametrize("same_family", [True, pytest.param(False, marks=extended)])
def test_a_mixture_has_precise_tails_and_their_inverse(same_family):
    weights, locs = fd.Categorical(probs=[0.25, 0.75]), np.float32([-1, 2])
    d = fd.Mixture(weights, [fd.Logistic(loc, 1.0) for loc in locs])
    d = fd.MixtureSameFamily(weights, fd.Logistic(locs, 1.0)) if same_family else d
    x = np.array([-300.0, -48, 0.5, 48, 300])
    lower, upper = (
        special.logsumexp(special.log_expit(sign * (x[:, None] - locs)), 1, [0.25, 0.75])
        for sign in (1, -1)
    )
    lower[3:], upper[:2] = -np.exp(upper[3:]), -np.exp(lower[:2])
    tails, back = jax.jit(lambda d: (t := d._log_tails(x), d._inverse_tails(*t)))(d)
    assert_close((tuple(tails), back), ((lower, upper), x), 1e-5, 1e-37)


def test_a_mixture_has_the_support_of_its_components_or_their_hull():
    two, ones = fd.Categorical(logits=np.zeros(2)), np.ones(2, "f4")
    assert fd.Mixture(two, [fd.Gamma(1, 1), fd.HalfNormal(1)]).support is constraints.positive
    assert fd.MixtureSameFamily(two, fd.Poisson(ones)).support is constraints.nonnegative_integer
    for d, expected in [
        (fd.MixtureSameFamily(two, fd.Uniform([0, 2], [1, 3])), "interval(0.0, 3.0)"),
        (fd.Mixture(two, [fd.Uniform(-1, 1), fd.Gamma(1, 1)]), "interval(-1.0, inf)"),
        (fd.Mixture(two, [fd.Poisson(1), fd.Bernoulli(logits=0)]), "integer_interval(0.0, inf)"),
    ]:
        assert repr(d.support) == expected


@extended
@pytest.mark.parametrize("same_family", [True, False])
def test_a_mixture_keeps_its_digits_at_extreme_unconstrained_values(same_family):
    weights, alphas = fd.Categorical(probs=[0.25, 0.75]), np.float32([0.125, 3])
    d = fd.Mixture(weights, [fd.Beta(alpha, 0.5) for alpha in alphas])
    d = fd.MixtureSameFamily(weights, fd.Beta(alphas, 0.5)) if same_family else d
    u = np.array([[-200.0], [0.5], [200]])
    terms = alphas * special.log_expit(u) + special.log_expit(-u) / 2 - special.betaln(alphas, 0.5)
    value = jax.jit(unconstrained_log_prob)(d, u[:, 0])
    assert_close(value, special.logsumexp(terms, 1, [0.25, 0.75]))
