"""Rare draws, extreme cdfs, infinite arguments and counts that int32 cannot hold."""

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
from tests.support import assert_close, assert_hard_case, quick_jit

pytestmark = pytest.mark.extended

KEY, INF = jax.random.key(0), np.inf
SCALARS = [form for form in f.FORMS if not form.is_vector]


def test_rare_classes_come_at_their_rate():
    d = fd.Categorical(logits=np.where(np.arange(50_000) == 0, 0.0, -17.0))
    counts = jax.lax.map(lambda key: (d.sample(key, 100) > 0).sum(), jax.random.split(KEY, 100))
    assert stats.binomtest(int(counts.sum()), 10_000, 1 / (1 + np.exp(17) / 49_999)).pvalue > 1e-3
    assert counts.sum() > 8


def test_rare_successes_and_failures_come_at_their_rate():
    d = fd.Bernoulli(logits=np.log([5e-8, 2e7]))
    counts = jax.lax.map(lambda key: d.sample(key, 10**6).sum(0), jax.random.split(KEY, 200))
    for count in counts[:, 0].sum(), 2 * 10**8 - counts[:, 1].sum():
        assert 2 < count < 22  # 10 are expected.


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_all_random_bits_are_fair_and_unrelated(impl):
    words = np.array(_noise._two_words(jax.random.key(0, impl=impl), (20_000,)))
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


@pytest.mark.parametrize(("d", "twin"), INVERTED, ids=[type(d).__name__ for d, _ in INVERTED])
def test_the_rarest_random_bits_reach_the_true_quantiles(d, twin, monkeypatch):
    """Too many draws would be needed to count these, so the bits are chosen."""
    tails = np.array([1e-11, 0.99e-9, 1.01e-9, 3e-8, 1e-6, 1e-4, 3e-3])
    bits = (tails * 2.0**64).astype(np.uint64)
    words = [(np.concatenate([bits, ~bits]) >> np.uint64(n)).astype(np.uint32) for n in (32, 0)]

    def chosen(key, shape):
        return [jnp.broadcast_to(word, shape) for word in words]

    monkeypatch.setattr(_noise, "_two_words", chosen)
    draws = quick_jit(lambda d: d._ranked(1)._draw(KEY, (14,)))(d)
    truth = np.concatenate([twin.ppf(tails), twin.isf(tails)])
    if isinstance(d, fd.Laplace | fd.Bernoulli):  # The lowest bits give the highest draw.
        truth = np.roll(truth, len(tails))
    for size, rtol in (tails < 1e-10, 5e-3), (tails > 1e-10, 1e-4):
        some = np.tile(size, 2)
        # SciPy's quantiles next to a truncation have only absolute precision.
        floor = 1e-12 if isinstance(d, fd.TruncatedNormal) else 0
        assert_close(draws[some], truth[some], rtol, atol=floor)


def test_a_uniform_draw_never_rounds_up_to_one(monkeypatch):
    monkeypatch.setattr(_noise, "_two_words", lambda *_: [~jnp.uint32(0)] * 2)
    assert fd.Uniform(0, 1)._draw(KEY, ()) < 1


def test_cdfs_at_extreme_parameters():
    assert_hard_case(fd.Beta([1e-10, 1e38], [1, 1e38]).cdf([0.25, 0.5]), [1, 0.5])
    assert_hard_case(fd.Beta(1e-10, 3e-10).cdf([1e-30, 0.75]), [0.75, 0.75])
    assert_hard_case(fd.Gamma([1e-20, 1e30, 1e30], 1).cdf([1e-30, 1e30, 3e30]), [1, 0.5, 1])
    assert_hard_case(fd.NegativeBinomial(1e-10, probs=0.5).cdf(0), 1)
    assert_hard_case(fd.Normal(-3e38, 3e38).cdf(3e38), stats.norm.cdf(2))
    assert_hard_case(fd.Uniform(0, 3e38).cdf(1e38), 1 / 3)
    error, value = checkify.checkify(fd.Gamma(1e30, 1e-30).cdf)(1.0)
    assert np.isnan(value)
    assert error.get().startswith("Gamma.cdf: the mean overflows")


@pytest.mark.parametrize("form", SCALARS, ids=str)
def test_cdfs_rise_from_zero_to_one(form):
    sets = f.parameter_sets(form, 40, (1e-15, 1e15))
    sizes = np.logspace(-35, 35, 57)
    x = np.float32([-INF, *-sizes[::-1], 0, *sizes, INF])[:, None]
    d = form.cls(**f.stacked(sets))
    cdfs = np.asarray(quick_jit(form.cls.cdf)(d, x))[:, np.asarray(d._valid())]
    assert ((cdfs >= 0) & (cdfs <= 1)).all()
    assert np.diff(cdfs, axis=0).min() > -1e-4


def test_a_mixtures_cdf_stops_at_one():
    weights = fd.Categorical(probs=np.random.default_rng(0).random((200, 7)))
    assert fd.MixtureSameFamily(weights, fd.Normal(np.zeros(7), 1)).cdf(100.0).max() == 1


EDGES = [
    (fd.Gamma([0.5, 1.0, 2.0], 2.0), 0.0, [INF, 2, 0]),
    (fd.Beta([0.5, 1.0, 2.0], 3.0), 0.0, [INF, 3, 0]),
    (fd.Beta(3.0, [0.5, 1.0, 2.0]), 1.0, [INF, 3, 0]),
    (fd.Exponential(2.0), 0.0, 2),
    (fd.HalfNormal(2.0), 0.0, stats.halfnorm(0, 2).pdf(0)),
    (fd.LogNormal(0.0, 1.0), 0.0, 0),
    (fd.InverseGamma(2.0, 1.0), 0.0, 0),
    (fd.Uniform([-1.0, 0.0], [0.0, 4.0]), 0.0, [1, 0.25]),
    (fd.TruncatedNormal(0.0, 1.0, [-INF, 0.0], [0.0, INF]), 0.0, [stats.halfnorm.pdf(0)] * 2),
]


@pytest.mark.parametrize(("d", "x", "density"), EDGES, ids=[type(row[0]).__name__ for row in EDGES])
def test_a_cdf_has_its_one_sided_slope_on_the_supports_edge(d, x, density):
    def slopes(d, x):
        return jax.jacfwd(d.cdf)(x), jax.grad(lambda d, x: d.cdf(x).sum(), (0, 1))(d, x)

    forward, (by_parameters, backward) = quick_jit(slopes)(d, x)
    assert_close([forward, backward], [np.array(density), np.sum(density)])
    bounds = [value.sum() for name, value in vars(by_parameters).items() if name in ("low", "high")]
    assert_close(sum(np.abs(x).sum() for x in jax.tree.leaves(by_parameters)), np.abs(bounds).sum())
    assert not bounds or np.isclose(sum(bounds), -np.sum(density))


def test_an_infinite_slope_on_the_edge_spares_a_bijectors_gradient():
    def binned(scale):
        return fd.Transformed(fd.Gamma(0.5, 1.0), fb.Affine(0.0, scale)).cdf([0.0, 1.0]).sum()

    assert_close(quick_jit(jax.grad(binned))(1.0), -stats.gamma(0.5).pdf(1))


@pytest.mark.parametrize("form", SCALARS, ids=str)
def test_an_infinite_value_makes_no_nan_on_the_way(form):
    (parameters,) = f.parameter_sets(form, 1, (2, 3))
    checked = quick_jit(checkify.checkify(form.function, checkify.nan_checks))
    for x in INF, -INF:
        error, value = checked(np.float32(x), **jax.tree.map(np.float32, parameters))
        assert (error.get(), value) == (None, -INF)


@pytest.mark.parametrize("name", ["Normal", "LogNormal", "Laplace", "Logistic", "Gumbel", "Cauchy"])
def test_infinite_scales_and_overflowing_offsets(name):
    both = quick_jit(jax.vmap(jax.value_and_grad(lambda a: f.BY_NAME[name].function(*a))))
    grid = np.float32(list(itertools.product([0, 1, INF], [0, 1], [INF])))
    assert_close(both(grid), (np.full(6, -INF), np.zeros((6, 3))))
    if name not in ("LogNormal", "Cauchy"):
        grid = np.float32([[3e38 * s, -3e38 * s, scale] for s in (1, -1) for scale in (1, 2, INF)])
        assert_close(both(grid), (np.full(6, -INF), np.zeros((6, 3))))


@pytest.mark.parametrize(
    "d",
    [
        fd.Multinomial([3e9, 5], probs=[0.5, 0.25, 0.25]),
        fd.Multinomial([3e9, 5], probs=[1.0]),
        fd.Binomial(3e9, probs=[0.9, 0.1]),
        fd.Poisson([3e9, 2e9]),
        fd.NegativeBinomial([1e10, 1e9], probs=0.5),
    ],
    ids=lambda d: type(d).__name__,
)
def test_a_count_that_int32_cannot_hold_is_reported(d):
    error, (too_many, enough) = quick_jit(checkify.checkify(lambda d: d.sample(KEY)))(d)
    assert (too_many == -1).all()
    assert (enough >= 0).all()
    assert error.get().startswith(f"{type(d).__name__}: counts must stay below 2**31")


def test_too_many_draws_are_refused():
    for d in fd.Normal(0, 1), fd.Joint({"a": fd.Normal(0, 1)}):
        with pytest.raises(ValueError, match=r"\.sample: `sample_shape` .*below 2\*\*31"):
            d.sample(KEY, (2, 2**31))
