"""Rare draws, CDFs on an edge, infinite arguments and counts that int32 cannot hold."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import stats

from fnops import bijectors as fb
from fnops import distributions as fd
from fnops.distributions import _noise
from tests.distributions import families as f
from tests.distributions import programs
from tests.support import assert_close

KEY, INF = jax.random.key(0), np.inf


@pytest.fixture
def draw_at(monkeypatch):
    """`draw_at(d, levels)` runs the sampler of `d` on chosen uniform numbers.

    A negative level `-t` stands for `1 - t`. Counting events this rare would take 1e9 draws. With
    `test_all_random_bits_are_fair_and_unrelated`, this shows that they come at their rate.
    """

    def draw(d, levels, shape=None):
        bits = (np.abs(levels) * 2.0**64).astype(np.uint64)
        bits = np.where(np.asarray(levels) < 0, ~bits, bits)
        words = [(bits >> np.uint64(n)).astype(np.uint32) for n in (32, 0)]

        def run(d, words):
            def chosen_words(key, shape):
                return [jnp.broadcast_to(word, shape) for word in words]

            monkeypatch.setattr(_noise, "_two_words", chosen_words)
            # The public `sample` is jitted, and its cache must not keep the chosen words.
            return d._pad_batch_rank(1)._sample(KEY, shape or bits.shape)

        return np.asarray(jax.jit(run)(d, words))

    return draw


def test_rare_classes_come_at_their_rate(draw_at):
    """At the level 1/e, class 0 has no noise. Another wins if its level is above `1 - e**-17`."""
    d = fd.Categorical(logits=np.float32([0] + [-17] * 49_999))
    levels = np.full((2, 50_000), np.exp(-1))
    levels[:, 123] = -np.exp(-17) * np.array([0.99, 1.01])
    assert draw_at(d, levels, shape=(2,)).tolist() == [123, 0]


def test_rare_successes_and_failures_come_at_their_rate(draw_at):
    levels = 5e-8 * np.array([0.99, 1.01, -0.99, -1.01])
    d = fd.Bernoulli(logits=np.float32(np.log([5e-8, 5e-8, 2e7, 2e7])))
    assert draw_at(d, levels).tolist() == [1, 0, 0, 1]
    assert draw_at(fd.Bernoulli(probs=5e-8), levels).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_all_random_bits_are_fair_and_unrelated(impl):
    two_words = jax.jit(_noise._two_words, static_argnums=1)
    words = np.array(two_words(jax.random.key(0, impl=impl), (20_000,)))
    bits = (words[..., None] >> np.arange(32, dtype=np.uint32)) & 1
    signs = 2.0 * np.concatenate(bits, -1) - 1
    assert_close(signs.T @ signs / 20_000, np.eye(64), atol=0.04)


INVERTED = [
    (fd.Normal(0, 1), stats.norm()),
    (fd.HalfNormal(1), stats.halfnorm()),
    (fd.LogNormal(0, 1), stats.lognorm(1)),
    (fd.TruncatedNormal(0, 1, -INF, INF), stats.norm()),
    (fd.TruncatedNormal(-100, 1, 0, INF), stats.truncnorm(100, INF, -100)),
    (fd.Laplace(0, 1), stats.laplace()),
    (fd.Logistic(0, 1), stats.logistic()),
    (fd.Cauchy(0, 1), stats.cauchy()),
    (fd.HalfCauchy(1), stats.halfcauchy()),
    (fd.Weibull(2, 1), stats.weibull_min(2)),
    (fd.Pareto(2, 1), stats.pareto(2)),
    (fd.Geometric(probs=0.25), stats.geom(0.25, -1)),
    (fd.OrderedLogistic(0, [-np.log(1e9)]), stats.rv_discrete(values=([0, 1], [1e-9, 1 - 1e-9]))),
    (fd.Gumbel(0, 1), stats.gumbel_r()),
    (fd.Exponential(1), stats.expon()),
    (fd.Uniform(0, 1), stats.uniform()),
    (fd.Uniform(-1, 0), stats.uniform(-1)),
    (fd.Bernoulli(probs=1e-9), stats.bernoulli(1e-9)),
    (fd.Poisson(1e-9), stats.poisson(1e-9)),
    (fd.Poisson(9.5), stats.poisson(9.5)),
    (fd.Binomial(1000, probs=1e-12), stats.binom(1000, 1e-12)),
    (fd.Binomial(30, probs=0.25), stats.binom(30, 0.25)),
]


def extended_unless(families, rows):
    """Test parameters for rows that start with a distribution. Only `families` are quick tests."""
    return [
        pytest.param(
            *row,
            id=type(row[0]).__name__,
            marks=[] if isinstance(row[0], families) else [pytest.mark.extended],
        )
        for row in rows
    ]


@pytest.mark.parametrize(("d", "twin"), extended_unless(fd.Normal | fd.Exponential, INVERTED))
def test_the_rarest_random_bits_reach_the_true_quantiles(d, twin, draw_at):
    tails = np.array([1e-11, 0.99e-9, 1.01e-9, 3e-8, 1e-6, 1e-4, 3e-3])
    draws = draw_at(d, np.concatenate([tails, -tails]))
    truth = np.concatenate([twin.ppf(tails), twin.isf(tails)])
    if isinstance(d, fd.Laplace | fd.Bernoulli):  # The lowest bits give the highest draw.
        truth = np.roll(truth, len(tails))
    for size, rtol in (tails < 1e-10, 5e-3), (tails > 1e-10, 1e-4):
        chosen = np.tile(size, 2)
        # SciPy's quantiles next to a truncation have only absolute precision.
        floor = 1e-12 if isinstance(d, fd.TruncatedNormal) else 0
        assert_close(draws[chosen], truth[chosen], rtol, atol=floor)


def test_a_uniform_draw_never_rounds_up_to_one(draw_at):
    assert draw_at(fd.Uniform(0, 1), [-1e-30]) < 1


@pytest.mark.extended
def test_a_gamma_cdf_reports_a_mean_that_overflows():
    error, value = jax.jit(checkify.checkify(fd.Gamma.cdf))(fd.Gamma(1e30, 1e-30), 1.0)
    assert np.isnan(value)
    assert error.get().startswith("Gamma.cdf: the mean overflows")


@pytest.mark.extended
def test_a_mixtures_cdf_stops_at_one():
    weights = fd.Categorical(probs=np.random.default_rng(0).random((200, 7)))
    mixture = fd.MixtureSameFamily(weights, fd.Normal(np.zeros(7), 1))
    assert jax.jit(lambda d: d.cdf(100.0).max())(mixture) == 1


EDGES = [
    (fd.Gamma([0.5, 1.0, 2.0], 2.0), 0.0, [INF, 2, 0]),
    (fd.Beta([0.5, 1.0, 2.0], 3.0), 0.0, [INF, 3, 0]),
    (fd.Beta(3.0, [0.5, 1.0, 2.0]), 1.0, [INF, 3, 0]),
    (fd.Exponential(2.0), 0.0, 2),
    (fd.HalfNormal(2.0), 0.0, stats.halfnorm(0, 2).pdf(0)),
    (fd.HalfCauchy(2.0), 0.0, 1 / np.pi),
    (fd.HalfStudentT(3.0, 2.0), 0.0, stats.t(3).pdf(0)),
    (fd.Weibull([0.5, 1.0, 2.0], 2.0), 0.0, [INF, 0.5, 0]),
    (fd.LogNormal(0.0, 1.0), 0.0, 0),
    (fd.InverseGamma(2.0, 1.0), 0.0, 0),
    (fd.Uniform([-1.0, 0.0], [0.0, 4.0]), 0.0, [1, 0.25]),
    (fd.TruncatedNormal(0.0, 1.0, [-INF, 0.0], [0.0, INF]), 0.0, [stats.halfnorm.pdf(0)] * 2),
]


@pytest.mark.parametrize(("d", "x", "density"), extended_unless(fd.Uniform, EDGES))
def test_a_cdf_has_its_one_sided_derivative_on_the_supports_edge(d, x, density):
    def derivatives(d, x):
        return jax.jacfwd(d.cdf)(x), jax.grad(lambda d, x: d.cdf(x).sum(), (0, 1))(d, x)

    forward, (by_parameters, backward) = jax.tree.map(np.asarray, jax.jit(derivatives)(d, x))
    assert_close([forward, backward], [np.array(density), np.sum(density)])
    bounds = [value.sum() for name, value in vars(by_parameters).items() if name in ("low", "high")]
    assert_close(sum(np.abs(x).sum() for x in jax.tree.leaves(by_parameters)), np.abs(bounds).sum())
    assert not bounds or np.isclose(sum(bounds), -np.sum(density))


@pytest.mark.extended
def test_an_infinite_derivative_on_the_edge_spares_a_bijectors_gradient():
    def binned(scale):
        return fd.Transformed(fd.Gamma(0.5, 1.0), fb.Affine(0.0, scale)).cdf([0.0, 1.0]).sum()

    assert_close(jax.jit(jax.grad(binned))(1.0), -stats.gamma(0.5).pdf(1))


# Other families get a safe value in place of an infinite one, as `Gamma` and `Poisson` do.
SEE_INFINITY = [x for x in f.SCALAR_FORMS if x.cls._handles_infinity or x.cls._masks_support]


@pytest.mark.extended
@pytest.mark.parametrize(
    "form", SEE_INFINITY + f.named("Gamma", "Poisson", "LogNormal", "Categorical logits"), ids=str
)
def test_an_infinite_value_makes_no_nan_on_the_way(form):
    (parameters,) = f.parameter_sets(form, 1, (2, 3))
    checked = jax.jit(checkify.checkify(form.function, checkify.nan_checks))
    for x in INF, -INF:
        error, value = checked(np.float32(x), **jax.tree.map(np.float32, parameters))
        assert (error.get(), value) == (None, -INF)


@pytest.mark.parametrize(
    "form", f.named("Normal", "LogNormal", "Laplace", "Logistic", "Gumbel", "Cauchy"), ids=str
)
def test_infinite_scales_and_overflowing_offsets(form):
    rows = list(itertools.product([0, 1, INF], [0, 1], [INF]))
    if form.name not in ("LogNormal", "Cauchy"):
        rows += [(3e38 * sign, -3e38 * sign, scale) for sign in (1, -1) for scale in (1, 2, INF)]
    arguments, expected = f.table(form, [(*row, -INF) for row in rows])
    values, gradients = programs.log_prob_and_gradients(form, arguments)
    assert_close(values, expected)
    assert not any(gradient.any() for gradient in gradients.values())


# For each form, parameters whose counts overflow int32, and then some whose counts do not.
HUGE_COUNTS = {
    "Multinomial probs": [{"total_count": n, "probs": [2, 1, 1, 1]} for n in (3e9, 5)],
    "Binomial probs": [{"total_count": 3e9, "probs": p} for p in (0.9, 0.1)],
    "Geometric probs": [{"probs": 1e-20}, {"probs": 1e-8}],
    "Poisson": [{"rate": 3e9}, {"rate": 2e9}],
    "NegativeBinomial probs": [{"total_count": r, "probs": 0.5} for r in (1e10, 1e9)],
}


@pytest.mark.parametrize("form", f.named(*HUGE_COUNTS), ids=str)
def test_a_count_that_int32_cannot_hold_is_minus_one(form):
    too_large, small_enough = programs.draws(form, HUGE_COUNTS[str(form)])
    assert (too_large == -1).all()
    assert (small_enough >= 0).all()


@pytest.mark.parametrize(
    "d",
    [
        fd.Multinomial([3e9, 5], probs=[1.0]),
        pytest.param(fd.Multinomial([3e9, 5], probs=[2, 1, 1]), marks=pytest.mark.extended),
        pytest.param(fd.Poisson([3e9, 2e9]), marks=pytest.mark.extended),
    ],
    ids=lambda d: type(d).__name__,
)
def test_a_count_that_int32_cannot_hold_is_reported(d):
    error, draws = jax.jit(checkify.checkify(lambda d: d.sample(KEY)))(d)
    too_large, small_enough = np.asarray(draws)
    assert (too_large == -1).all()
    assert (small_enough >= 0).all()
    assert error.get().startswith(f"{type(d).__name__}: counts must stay below 2**31")


def test_too_many_draws_are_refused():
    for d in fd.Normal(0, 1), fd.Joint({"a": fd.Normal(0, 1)}):
        with pytest.raises(ValueError, match=r"\.sample: `sample_shape` .*below 2\*\*31"):
            d.sample(KEY, (2, 2**31))
