"""`Independent` and `Transformed` over scalars, and how combinators line up under `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.support import assert_close, normal

KEY, INF = jax.random.key(0), np.inf


def standard():
    return fd.Normal(0, 1)


def test_independent():
    def run(loc, x):
        d = fd.Independent(fd.Independent(fd.Normal(loc, 2), 1), 1)
        assert (d.batch_shape, d.event_shape) == ((4,), (2, 3))
        draws, log_probs = d.sample_and_log_prob(KEY, 5)
        assert d.sample(KEY, 5).shape == draws.shape
        return draws, log_probs, d.log_prob(x), d.entropy(), [d.mean(), d.mode(), d.variance()]

    loc, x = normal(4, 2, 3), normal(5, 1, 2, 3, seed=1)
    draws, *log_probs, entropy, statistics = jax.jit(run)(loc, x)
    assert draws.shape == (5, 4, 2, 3)
    assert_close(log_probs, [stats.norm(loc, 2).logpdf(y).sum((-2, -1)) for y in (draws, x)])
    assert_close(entropy, np.full(4, 6 * stats.norm(0, 2).entropy()))
    assert_close(statistics, [loc, loc, np.full_like(loc, 4)])


def test_one_entry_outside_its_support_gives_the_whole_event_gradient_zero():
    def log_prob(x):
        return fd.Independent(fd.Exponential([2, 2]), 1).log_prob(x)

    assert_close(jax.jit(jax.value_and_grad(log_prob))(np.float32([3, -1])), (-INF, np.zeros(2)))


def test_transformed_matches_a_family_inside_and_outside_its_range():
    def make(loc, scale, shift, factor):
        return fd.Transformed(fd.Normal(loc, scale), fb.Chain([fb.Affine(shift, factor), fb.Exp()]))

    def run(parameters, x):
        log_probs, pullback = jax.vjp(lambda p, x: make(*p).log_prob(x), parameters, x)
        return log_probs, pullback(jnp.ones_like(x)), make(*parameters).cdf(x)

    # Each value has its own parameters, so that each has its own gradients.
    x = np.float32([-20, 0.9, 1, 4, -INF, np.nan])
    log_probs, gradients, cdfs = jax.jit(run)([np.full_like(x, p) for p in (0.5, 2, 1, -3)], x)
    twin = stats.lognorm(2, scale=3 * np.exp(0.5))
    assert_close(log_probs, [*twin.logpdf([21, 0.1]), -INF, -INF, -INF, np.nan])
    assert_close(cdfs, twin.sf(1 - np.float64(x)))
    gradients = np.array(jax.tree.leaves(gradients))
    assert np.all(gradients[:, :2] != 0)
    assert not np.any(gradients[:, 2:5])


def test_transformed_draws_fit_and_are_scored_before_they_saturate():
    @jax.jit
    def run(loc):
        d = fd.Transformed(fd.Normal(loc, 1), fb.Chain([fb.Affine(3, -2), fb.Tanh()]))
        draws, log_probs = d.sample_and_log_prob(KEY, 2000)
        return draws, log_probs, d.log_prob(draws)

    draws, before, after = run(0.5)
    assert stats.kstest(np.arctanh((3 - np.float64(draws)) / 2), stats.norm(0.5).cdf).pvalue > 1e-3
    assert_close(
        before, after, atol=1e-3
    )  # Near the ends, the inverse magnifies a draw's rounding.
    _, before, after = map(np.asarray, run(10.0))
    assert_close(before.mean(), 17.19 - np.log(2), 0.01)
    assert np.isfinite(after).all()


@pytest.mark.extended
@pytest.mark.parametrize("bijector", [fb.Sigmoid, fb.Exp, fb.Softplus])
def test_saturated_draws_keep_a_finite_log_prob(bijector):
    def run(scale):
        d = fd.Transformed(fd.Normal(0, scale), bijector())
        return d.log_prob(d.sample(KEY, 100))

    assert np.isfinite(jax.jit(run)(100.0)).all()


def test_an_affine_map_has_statistics_and_may_widen_the_batch():
    def run(shift, scale):
        d = fd.Transformed(fd.MultivariateNormalDiag([0, 1], 1), fb.Affine(shift, scale))
        assert (d.batch_shape, d.event_shape) == ((4,), (2,))
        draws = d.sample(KEY, 2000)
        return draws, d.log_prob(draws), [d.mean(), d.mode(), d.variance(), d.entropy()]

    shift = normal(4, 1)
    draws, log_probs, statistics = jax.jit(run)(shift, np.float32([2, -3]))
    twin = stats.norm(shift + np.array([0, -3]), [2, 3])
    assert_close(statistics, [twin.mean(), twin.mean(), twin.var(), twin.entropy().sum(-1)])
    assert_close(log_probs, twin.logpdf(draws).sum(-1))
    assert_close(np.corrcoef(np.asarray(draws).reshape(2000, 8).T), np.eye(8), atol=0.1)


def test_a_users_bijector_may_decrease():
    class Negate(fb.Bijector):
        forward = inverse = staticmethod(jnp.negative)
        forward_log_det_jacobian = staticmethod(jnp.zeros_like)

    def run(x):
        d = fd.Transformed(fd.Exponential(2), Negate())
        return d.log_prob(x), d.cdf(x)

    assert_close(jax.jit(run)(-1.0), (np.log(2) - 2, np.exp(-2)))


@pytest.mark.extended
@pytest.mark.parametrize(
    "make",
    [
        lambda m: fd.Independent(fd.Normal(m, jnp.ones(3)), 1),
        lambda m: fd.MultivariateNormalDiag(jnp.arange(3.0), 1 + m),
        lambda m: fd.Transformed(fd.Normal(jnp.arange(3.0), 1), fb.Affine(m, 2)),
        lambda m: fd.Transformed(
            fd.Normal(m, 1), fb.Chain([fb.Affine(jnp.arange(3.0), 1), fb.Affine(m, 2)])
        ),
        lambda m: fd.Mixture(
            fd.Categorical(probs=[1, 1 + m]), [fd.Normal(m, 1), fd.Normal(jnp.arange(3.0), 1)]
        ),
        lambda m: fd.MixtureSameFamily(fd.Categorical(probs=np.ones((3, 2))), fd.Normal(m, [1, 2])),
    ],
)
def test_vmap_returns_a_batch_though_parameters_differ_in_rank(make):
    def both(m, x):
        return jax.vmap(make)(m).log_prob(x), jax.vmap(lambda m: make(m).log_prob(x))(m)

    assert_close(*jax.jit(both)(np.arange(3.0), np.ones(3)))


def test_constructors_give_all_parameters_one_rank():
    """That is what lets `vmap` return a batch. The extended test above checks the values."""

    def build(m):
        vector = fd.Normal(jnp.zeros(3), 1)
        return [
            fd.Transformed(vector, fb.Affine(m, 2)),
            fd.Transformed(
                fd.Normal(m, 1), fb.Chain([fb.Affine(jnp.zeros(3), 1), fb.Affine(m, 2)])
            ),
            fd.Mixture(fd.Categorical(probs=[1, m]), [fd.Normal(m, 1), vector]),
            fd.MixtureSameFamily(fd.Categorical(probs=np.ones((3, 2))), fd.Normal(m, [1, 2])),
        ]

    assert [d.batch_shape for d in jax.eval_shape(jax.vmap(build), np.ones(5))] == [(5, 3)] * 4


def test_checkify_reports_invalid_parameters_and_not_outsiders():
    def run(scale):
        d = fd.Transformed(fd.Normal(0, scale), fb.Exp())
        return d.log_prob(-1.0), d.cdf(-1.0)

    checked = jax.jit(checkify.checkify(run))
    assert checked(1.0)[0].get() is None
    error, values = checked(-1.0)
    assert error.get().startswith("Normal")
    assert np.isnan(values).all()


MISTAKES = [
    (
        lambda: fd.Transformed(standard(), fb.Exp()).mean(),
        NotImplementedError,
        "no closed form for `mean`",
    ),
    (lambda: fd.Independent(standard(), 1), ValueError, "Independent: `event_ndims` is 1"),
    (lambda: fd.Independent(fd.Normal([0, 0], 1), 1).log_prob([0]), ValueError, "event has shape"),
    (
        lambda: fd.Transformed(standard(), fb.Exp),
        TypeError,
        "Transformed: `bijector` is the class Exp",
    ),
    (lambda: fd.Transformed(fd.Poisson(1), fb.Exp()), TypeError, "Transformed: .*discrete"),
    (
        lambda: fd.Transformed(fd.Dirichlet([1]), fb.Affine([0, 0], 1)),
        ValueError,
        "stretch the event",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        jax.eval_shape(call)
