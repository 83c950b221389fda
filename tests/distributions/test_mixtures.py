"""`Mixture` and `MixtureSameFamily`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from fnops import constraints
from fnops import distributions as fd
from fnops.distributions._unconstraining import unconstrained_log_prob
from tests.support import assert_close, assert_close_normwise, normal

KEY, INF = jax.random.key(0), np.inf


def standard():
    return fd.Normal(0, 1)


def halves():
    return fd.Categorical(probs=[1, 1])


def test_a_mixture_of_different_families():
    def run(probs, x):
        d = fd.Mixture(fd.Categorical(probs=probs), [fd.Normal(-2, 1), fd.Exponential(2)])
        return d.log_prob(x), d.cdf(x), d.mean(), d.variance(), d.sample(KEY, 2000)

    weights, x = np.array([[0.2, 0.8], [0.5, 0.5], [1, 0]]), np.float32([[-1], [0.5], [40]])
    log_probs, cdfs, mean, variance, draws = jax.jit(run)(3 * weights, x)
    twins = stats.norm(-2, 1), stats.expon(scale=0.5)

    def cdf(x):
        return np.stack([twin.cdf(x) for twin in twins], -1) @ weights.T

    component_log_probs = np.stack([twin.logpdf(x) for twin in twins], -1)
    assert_close(log_probs, special.logsumexp(component_log_probs, -1, weights))
    assert_close(cdfs, cdf(x[:, 0]))
    assert_close(mean, weights @ [-2, 0.5], atol=1e-6)  # The first mean cancels to 0.
    assert_close(variance, weights @ [5, 0.5] - (weights @ [-2, 0.5]) ** 2)
    for i, column in enumerate(np.asarray(draws).T):
        assert stats.kstest(cdf(column)[:, i], "uniform").pvalue > 1e-3


def test_a_mixture_of_one_family_over_vectors():
    def run(logits, loc, x):
        d = fd.MixtureSameFamily(fd.Categorical(logits=logits), fd.MultivariateNormalDiag(loc, 1))
        assert (d.batch_shape, d.event_shape) == ((3,), (2,))
        return d.log_prob(x), [d.mean(), d.variance()], d.sample(KEY, 5000)

    loc, logits, x = 3 * normal(4, 2), normal(3, 4, seed=1), normal(5, 1, 2, seed=2)
    log_probs, moments, draws = jax.jit(run)(logits, loc, x)
    weights, draws = special.softmax(logits, -1), np.asarray(draws)
    component_log_probs = stats.norm(loc).logpdf(x[..., None, :]).sum(-1)
    assert_close(log_probs, special.logsumexp(component_log_probs, -1, weights))
    assert_close_normwise(moments[0], weights @ loc)
    assert_close(moments[1], weights @ (1 + loc**2) - (weights @ loc) ** 2)
    assert_close_normwise([draws.mean(0), draws.var(0)], moments, 0.05)


def test_mixtures_at_zero_weights_and_outside_every_support():
    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def run(probs, x):
        return fd.MixtureSameFamily(fd.Categorical(probs=probs), fd.Exponential([1, 2])).log_prob(x)

    assert_close(run(np.float32([1, 0]), 1.0), (-1, (np.array([0, 2 / np.e - 1]), -1)))
    assert_close(run(np.float32([1, 1]), -1.0), (-INF, (np.zeros(2), 0)))
    assert np.isnan(run(np.float32([2, -1]), 1.0)[0])


@pytest.mark.extended
def test_mixtures_on_the_edge_of_a_support_and_of_counts():
    def log_prob(x):
        return fd.MixtureSameFamily(halves(), fd.Gamma([1, 3], 2)).log_prob(x)

    assert_close(jax.jit(jax.value_and_grad(log_prob))(0.0), (0, -2), atol=1e-6)
    counts = jax.eval_shape(
        lambda: fd.Mixture(halves(), [fd.Poisson(0), fd.Poisson(3)]).sample(KEY)
    )
    assert counts.dtype == jnp.int32


def test_a_mixtures_draws_have_a_gradient_in_the_weights_unless_there_is_a_gap():
    @jax.jit
    @jax.grad
    def gradient(logits, loc):
        d = fd.MixtureSameFamily(fd.Categorical(logits=logits), fd.Laplace(loc, 1))
        return d.sample(KEY, 5000).mean()

    assert_close(gradient(np.zeros(2), np.float32([-2, 3])), [-1.25, 1.25], 0.1)
    assert np.isnan(gradient(np.zeros(2), np.float32([-20, 30]))).all()


@pytest.mark.parametrize("same_family", [True, pytest.param(False, marks=pytest.mark.extended)])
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


@pytest.mark.extended
@pytest.mark.parametrize("same_family", [True, False])
def test_a_mixture_keeps_its_digits_at_extreme_unconstrained_values(same_family):
    weights, alphas = fd.Categorical(probs=[0.25, 0.75]), np.float32([0.125, 3])
    d = fd.Mixture(weights, [fd.Beta(alpha, 0.5) for alpha in alphas])
    d = fd.MixtureSameFamily(weights, fd.Beta(alphas, 0.5)) if same_family else d
    u = np.array([[-200.0], [0.5], [200]])
    terms = alphas * special.log_expit(u) + special.log_expit(-u) / 2 - special.betaln(alphas, 0.5)
    value = jax.jit(unconstrained_log_prob)(d, u[:, 0])
    assert_close(value, special.logsumexp(terms, 1, [0.25, 0.75]))


MISTAKES = [
    (
        lambda: fd.Mixture(halves(), [standard()]),
        ValueError,
        "Mixture: .*2 classes for 1 components",
    ),
    (
        lambda: fd.Mixture([0.5, 0.5], [standard()] * 2),
        TypeError,
        "Mixture: `categorical` is a list",
    ),
    (
        lambda: fd.Mixture(halves(), [standard(), fd.Dirichlet([1, 1])]),
        ValueError,
        "differ in event shape",
    ),
    (
        lambda: fd.MixtureSameFamily(halves(), standard()),
        ValueError,
        "MixtureSameFamily: .*no batch axis",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        jax.eval_shape(call)
