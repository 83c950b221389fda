"""Gradients through draws and closed forms are unbiased, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.support import assert_close

pytestmark = pytest.mark.extended

KEY, DRAWS = jax.random.key(0), 20_000
STANDARD, LOG = fd.Normal(0.0, 1.0), fb.Inverse(fb.Exp())


def assert_unbiased(estimate, truth, at, count=DRAWS):
    """The mean gradient of `estimate(at, key)` is within five standard errors of `truth`."""

    def per_draw(at):
        return jax.vmap(jax.grad(estimate), (None, 0))(at, jax.random.split(KEY, count))

    gradients = np.float64(jax.jit(per_draw)(np.float32(at)))
    error = 5 * gradients.std(0) / count**0.5 + 1e-4 * np.abs(truth)
    assert (error < 0.3 * np.abs(truth).max()).all(), "too noisy to tell"
    assert (np.abs(gradients.mean(0) - truth) <= error).all(), gradients.mean(0)


def gradient_of_mean(function, twin, at):
    """The gradient of the expectation of a bounded function, by quadrature over quantiles."""
    levels = (np.arange(20_000) + 0.5) / 20_000

    def mean(parameters):
        return function(np.clip(twin(*parameters).ppf(levels), -1e100, 1e100)).mean()

    steps = np.diag(1e-3 * np.abs(at))
    return np.array([(mean(at + step) - mean(at - step)) / (2 * step.sum()) for step in steps])


SMALL = {
    "Cauchy": (fd.Cauchy, stats.cauchy, [0.5, 2.0]),
    "Gamma": (fd.Gamma, lambda a, rate: stats.gamma(a, scale=1 / rate), [0.01, 2.0]),
    "InverseGamma": (fd.InverseGamma, lambda a, scale: stats.invgamma(a, 0, scale), [0.05, 1.0]),
    "StudentT": (fd.StudentT, stats.t, [0.05, 0.5, 1.0]),
    "Beta": (fd.Beta, stats.beta, [0.02, 0.03]),
}


@pytest.mark.optimized
@pytest.mark.parametrize(("family", "twin", "at"), SMALL.values(), ids=SMALL)
def test_gradients_of_draws_with_small_shapes_and_heavy_tails(family, twin, at):
    def bounded(x):
        return 1 / (1 + abs(x))

    truth = gradient_of_mean(bounded, twin, np.array(at))
    assert_unbiased(lambda at, key: bounded(family(*at).sample(key)), truth, at, 5 * DRAWS)


@pytest.mark.parametrize(
    "family", [fd.LogNormal, lambda *a: fd.Transformed(fd.Normal(*a), fb.Exp())]
)
def test_draws_that_overflow_leave_the_gradient_finite(family):
    def mean(loc, scale):
        return (1 / (1 + family(loc, scale).sample(KEY, 5 * DRAWS))).mean()

    truth = gradient_of_mean(lambda x: special.expit(-x), stats.norm, np.array([20.0, 40.0]))
    assert_close(np.array(jax.jit(jax.grad(mean, (0, 1)))(20.0, 40.0)), truth, 0.05)


@pytest.mark.optimized
def test_gradients_of_a_sparse_dirichlets_draws():
    a = np.array([0.01, 0.02, 0.01])
    truth = (np.array([1, 0, 0]) - a[0] / a.sum()) / a.sum()
    assert_unbiased(lambda a, key: fd.Dirichlet(a).sample(key)[0], truth, a, 5 * DRAWS)


def trigamma(a):
    return special.polygamma(1, a)


LOGS = {
    "Gamma": (lambda a: fd.Transformed(fd.Gamma(a, 1.0), LOG), trigamma(0.01)),
    "InverseGamma": (lambda a: fd.Transformed(fd.InverseGamma(a, 1.0), LOG), -trigamma(0.01)),
    "Beta": (lambda a: fd.Transformed(fd.Beta(a, 0.02), LOG), trigamma(0.01) - trigamma(0.03)),
    "logit": (lambda b: fd.Transformed(fd.Beta(1.0, b), fb.Inverse(fb.Sigmoid())), -trigamma(0.01)),
    "Dirichlet": (
        lambda a: fd.Transformed(fd.Dirichlet([a, 0.02]), LOG),
        trigamma(0.01) - trigamma(0.03),
    ),
}


@pytest.mark.parametrize(("make", "truth"), LOGS.values(), ids=LOGS)
def test_gradients_of_the_logs_of_draws_that_a_float_cannot_hold(make, truth):
    assert_unbiased(lambda a, key: make(a).sample(key).ravel()[0], truth, 0.01)


def squashed(loc):
    return fd.Transformed(fd.Normal(loc, 1.0), fb.Tanh())


def in_a_mixture(loc):
    policies = fd.Transformed(fd.Normal(loc * jnp.ones((2, 1)), 1.0), fb.Tanh())
    return fd.MixtureSameFamily(fd.Categorical(probs=[1.0, 3.0]), fd.Independent(policies, 1))


@pytest.mark.parametrize(
    "make",
    [
        squashed,
        lambda loc: fd.Independent(squashed(loc[None]), 1),
        lambda loc: fd.Transformed(squashed(loc), fb.Affine(0.0, -1.0)),
        lambda loc: fd.Joint({"action": squashed(loc)}),
        in_a_mixture,
    ],
)
def test_a_squashed_policy_scores_its_draws_before_they_saturate(make):
    def run(loc):
        draws, log_probs = make(loc).sample_and_log_prob(KEY, DRAWS)
        return log_probs.mean(), (draws, make(loc).sample(KEY, DRAWS))

    (mean, draws), gradient = jax.jit(jax.value_and_grad(run, has_aux=True))(jnp.array(10.0))
    assert_close([mean, gradient], [20 - np.log(4) - stats.norm.entropy(), 2.0], 3e-3)
    assert_close(*draws, rtol=0, atol=0)


@pytest.mark.parametrize(
    "d",
    [
        fd.Bernoulli(probs=[0.25, 0.5]),
        fd.Transformed(fd.Normal([[0.0], [1.0]], 1.0), fb.Affine([1.0, 2.0, 3.0], -2.0)),
        fd.Transformed(fd.MultivariateNormalDiag([0, 1], 1), fb.Affine(np.ones((3, 1)), 2.0)),
        fd.Transformed(fd.Gamma(0.01, 2.0), fb.Chain([fb.Affine(1.0, 2.0), LOG])),
        fd.Transformed(fd.Gamma(0.01, 2.0), fb.Inverse(fb.Softplus())),
        fd.Joint({"a": fd.Exponential(2.0), "b": lambda a: fd.Normal(0.0, a)}),
    ],
)
def test_sample_and_log_prob_agrees_with_its_two_halves(d):
    def run(d):
        x = d.sample(KEY, (4, 5))
        return d.sample_and_log_prob(KEY, (4, 5)), (x, d.log_prob(x))

    assert_close(*jax.jit(run)(d))


def test_a_subclass_scores_its_draws_by_its_own_log_prob():
    class Tempered(fd.Transformed):
        def log_prob(self, x):
            return super().log_prob(x) / 2

    x, log_prob = jax.jit(Tempered.sample_and_log_prob)(
        Tempered(STANDARD, fb.Affine(0.0, 1.0)), KEY
    )
    assert_close(log_prob, stats.norm.logpdf(x) / 2)


MIXTURES = {
    "one family": (lambda c: fd.MixtureSameFamily(c, fd.Normal([-2.0, 3.0], 1.0)), -2, 3),
    "two families": (lambda c: fd.Mixture(c, [fd.Uniform(-1.0, 2.0), fd.Gamma(3.0, 1.0)]), 0.5, 3),
    "touching": (lambda c: fd.MixtureSameFamily(c, fd.Uniform([0, 1], [1, 3])), 0.5, 2),
    "transformed": (
        lambda c: fd.Mixture(c, [STANDARD, fd.Transformed(fd.Exponential(1.0), fb.Affine(0, -2))]),
        0,
        -2,
    ),
}


@pytest.mark.parametrize(("make", "first", "second"), MIXTURES.values(), ids=MIXTURES)
def test_gradients_of_draws_in_a_mixtures_weights(make, first, second):
    truth = np.array([1, -1]) * (first - second) / 4
    assert_unbiased(lambda z, key: make(fd.Categorical(logits=z)).sample(key), truth, [0, 0])


def test_gradients_of_draws_in_a_mixtures_weights_and_components_together():
    def square(at, key):
        components = fd.Normal(jnp.array([[-1.0, 2.0]]) * at[1], 1.0)
        weights = fd.Categorical(probs=[at[0], 1 - at[0]])
        return fd.MixtureSameFamily(weights, components).sample(key)[0] ** 2

    assert_unbiased(square, np.array([-3, 6.5]), [0.25, 1.0])


@pytest.mark.parametrize(
    "components",
    [
        fd.Uniform([0.0, 2.0], [1.0, 3.0]),
        fd.Normal([-20.0, 30.0], 1.0),
        fd.LogNormal([0.0, 20.0], 1.0),
        fd.Gamma(5.0, [1e3, 1.0]),
        fd.StudentT([2.0, 30.0], [0.0, 1000.0], 0.01),
    ],
)
def test_a_gap_between_components_makes_the_weights_gradient_nan(components):
    def mean(d):
        return d.sample(KEY, 100).mean()

    d = fd.MixtureSameFamily(fd.Categorical(logits=[0.0, 0.0]), components)
    modes = [jax.grad, jax.jacfwd] if isinstance(components, fd.Normal) else [jax.grad]
    for gradient in jax.jit(lambda d: [mode(mean)(d) for mode in modes])(d):
        assert np.isnan(gradient.categorical.logits).all()
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradient.components))


def test_a_weightless_component_neither_bridges_a_gap_nor_makes_one():
    def mean(logits, loc, scale):
        components = fd.Normal(loc, scale)
        return fd.MixtureSameFamily(fd.Categorical(logits=logits), components).sample(KEY, 9).mean()

    gradient = jax.jit(jax.grad(mean))
    for loc, scale, has_gap in ([0, 20, 10], 10, True), ([0, 2, 50], 1, False):
        result = gradient(*map(np.float32, ([0, 0, -30], loc, [1, 1, scale])))
        assert (np.isnan(result) == has_gap).all()


def test_kl_keeps_float32_under_x64():
    with jax.enable_x64():
        d = fd.Transformed(fd.Normal(jnp.float32(0.5), 1.0), fb.Affine(0.0, 2.0))
        assert jax.eval_shape(fd.kl_divergence, d, d).dtype == jnp.float32


def test_a_mixture_of_vectors_refuses_the_weights_gradient_only_when_it_is_needed():
    def mixture(logits, loc=1.0):
        components = fd.MultivariateNormalDiag(loc * jnp.eye(2), 1.0)
        return fd.MixtureSameFamily(fd.Categorical(logits=logits), components)

    def reinforce(logits):
        draws = mixture(logits).sample(KEY, 10)
        return mixture(logits).log_prob(jax.lax.stop_gradient(draws)).mean(), draws

    logits = jnp.zeros(2)
    for compiled in (lambda f: f), jax.jit:
        with pytest.raises(ValueError, match=r"MixtureSameFamily\.sample: .*stop_gradient"):
            compiled(jax.grad(lambda z: mixture(z).sample(KEY, 10).mean()))(logits)
        assert np.isfinite(compiled(jax.grad(reinforce, has_aux=True))(logits)[0]).all()
    forward = jax.jit(jax.jacfwd(lambda *a: mixture(*a).sample(KEY, 10).mean(), (0, 1)))(
        logits, 1.0
    )
    assert_close(forward, (np.full(2, np.nan), 0.5))


@pytest.mark.parametrize(("family", "after"), [(fd.Normal, []), (fd.Laplace, [fb.Tanh()])])
def test_kl_has_its_gradient_in_a_first_affine_link(family, after):
    def transformed(shift, scale):
        p = fd.Transformed(family(1.5, 1.0), fb.Chain([*after, fb.Affine(shift, scale)]))
        q = fd.Transformed(family(0.0, 1.0), fb.Chain([*after, fb.Affine(0.0, 1.0)]))
        return fd.kl_divergence(p, q)

    def by_hand(shift, scale):
        return fd.kl_divergence(family(shift + 1.5 * scale, abs(scale)), family(0.0, 1.0))

    both = jax.jit(lambda *at: [jax.value_and_grad(f, (0, 1))(*at) for f in (transformed, by_hand)])
    for at in (0.0, 1.0), (0.5, -2.0):
        assert_close(*both(*at))
    if family is fd.Normal:
        assert_close(both(0.0, 1.0)[0][1], (1.5, 2.25))


def test_kl_composes_affine_links():
    p = fd.Transformed(STANDARD, fb.Chain([fb.Affine(1.0, 2.0), fb.Affine(3.0, -1.0)]))
    q = fd.Transformed(STANDARD, fb.Chain([fb.Affine(-1.0, 3.0), fb.Affine(2.0, 0.5)]))
    ours, theirs = stats.norm(7, 2), stats.norm(5, 1.5)
    truth, _ = integrate.quad(lambda x: ours.pdf(x) * (ours.logpdf(x) - theirs.logpdf(x)), -30, 40)
    assert_close(jax.jit(fd.kl_divergence)(p, q), truth)


def test_kl_refuses_other_gradients_in_a_bijector_unless_it_is_shared():
    def divergence(a, ours, theirs):
        p = fd.Transformed(fd.Gamma(a, jnp.ones(2)), fb.Affine(0.0, ours))
        q = fd.Transformed(fd.Gamma(3.0, jnp.ones(2)), fb.Affine(0.0, theirs))
        return fd.kl_divergence(p, q).sum()

    with pytest.raises(ValueError, match=r"kl_divergence: .*gradient.*p\.distribution"):
        jax.grad(divergence, 1)(2.0, 1.0, 1.0)
    shared = jax.jit(jax.grad(lambda a, scale: divergence(a, scale, scale), (0, 1)))(2.0, 1.0)
    assert_close(shared, (-2 * trigamma(2.0), 0.0))
    assert jax.grad(lambda scale: divergence(2.0, scale, scale))(jnp.array(2.0)) == 0
