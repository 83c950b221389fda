"""`Transformed` over events, its tails and its support."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import special, stats

from fnops import bijectors as fb
from fnops import constraints
from fnops import distributions as fd
from fnops.distributions._unconstraining import unconstrained_log_prob
from tests.distributions.test_event_bijectors import MASK, SETS, affine, linear
from tests.reference import bijectors as true
from tests.support import assert_close, float64, normal

KEY, LOG = jax.random.key(0), fb.Inverse(fb.Exp())
WEIGHTS = normal(2, 4, 4, seed=1) / 4


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.extended] * ("positive" in n)) for n in SETS]
)
def test_a_normal_mapped_onto_a_set(name):
    b, outside = getattr(constraints, name).bijector(), np.float32(SETS[name][1])
    x = float64(normal(*b._inverse_shape(outside.shape)))
    y, loc = np.float32([getattr(true, name)(x), outside]), np.zeros(x.shape, "f4")

    def run(loc, y):
        def log_prob(loc, y):
            return fd.Transformed(fd.Normal(loc, 1), b).log_prob(y)

        wide = fd.Transformed(fd.Normal(loc, 100), b)
        inside = wide.support.contains(wide.sample(KEY, 100))
        gradients = jax.grad(lambda *args: log_prob(*args)[1], (0, 1))(loc, y)
        return log_prob(loc, y), gradients, inside, wide.support.contains(y)

    log_probs, gradients, inside, contained = jax.jit(run)(loc, y)
    truth = stats.norm.logpdf(x).sum() - getattr(true, f"{name}_log_det")(x)
    assert_close(log_probs, [truth, -np.inf])
    assert_close(gradients, (0 * loc, 0 * y))
    assert inside.all()
    assert list(contained) == [True, False]


def test_an_interval_with_any_bounds():
    low, high = np.float32([2, 2, -np.inf, -np.inf]), np.float32([5, np.inf, -1, np.inf])
    y = np.float32([[3, 3, -3, 3], [1, 2, 0, np.inf]])

    def make(scale, low, high):
        return fd.Transformed(fd.Normal(0, scale), constraints.interval(low, high).bijector())

    def run(low, high, y):
        d, wide = make(1, low, high), make(100, low, high)
        gradients = jax.grad(lambda *args: make(1, *args[:2]).log_prob(args[2]).sum(), (0, 1, 2))
        draws = wide.sample(KEY, 100)
        return d.log_prob(y), d.cdf(y), d.icdf(0.0), draws, gradients(low, high, y[1])

    log_prob, cdf, lowest, draws, gradients = jax.jit(run)(low, high, y)
    x = np.array([-np.log(2), 0, -np.log(2), 3])
    assert_close(log_prob, [stats.norm.logpdf(x) + np.log([1.5, 1, 0.5, 1]), [-np.inf] * 4])
    assert_close((cdf, lowest), (np.array([stats.norm.cdf(x), [0, 0, 1, 1]]), low))
    assert ((low < float64(draws)) & (float64(draws) < high)).all()
    assert not np.any(gradients)


class Rotation(fb.Bijector):
    """Its leaf does not broadcast with the value, and its log-det is a constant."""

    matrix: jax.Array
    event_ndims = 1

    def forward(self, x):
        return 2 * x @ self.matrix

    def inverse(self, y):
        return y @ self.matrix.T / 2

    def forward_log_det_jacobian(self, x):
        return len(self.matrix) * np.log(2)


ROTATION = np.linalg.qr(normal(4, 4))[0]


def flow(loc, weights=WEIGHTS):
    coupling = fb.MaskedCoupling(MASK, Partial(linear, weights), affine)
    chain = fb.Chain([fb.Exp(), Rotation(ROTATION), coupling, fb.Affine(0, 0.5)])
    return fd.Transformed(fd.Normal(loc, 1), chain)


def flow_by_formula(x, loc):
    coupled, log_det = true.affine_coupling(x / 2, MASK, *float64(WEIGHTS))
    log_y = 2 * coupled @ ROTATION
    return np.exp(log_y), stats.norm.logpdf(x - loc).sum(-1) - log_det - log_y.sum(-1)


def test_a_flow_mixes_elementwise_links_with_links_over_events():
    x, loc = float64(normal(3, 4)), normal(3, 4, seed=2)
    y, truth = flow_by_formula(x, loc)

    def run(loc, y):
        d = flow(loc)
        assert (d.batch_shape, d.event_shape) == ((3,), (4,))
        draws, log_probs = d.sample_and_log_prob(KEY, 2)
        return d.log_prob(y), log_probs - d.log_prob(draws), d.log_prob(-y)

    log_prob, difference, outside = jax.jit(run)(loc, y)
    assert_close(log_prob, truth)
    assert_close(difference, np.zeros((2, 3)), atol=2e-5)
    assert_close(outside, [-np.inf] * 3)


@pytest.mark.extended
def test_a_flow_in_a_mixture_a_ratio_and_a_kl():
    x, loc = float64(normal(4)), normal(4, seed=2)
    (y, near), (_, far) = flow_by_formula(x, loc), flow_by_formula(x, 0)

    def run(loc, weights, y):
        p, q = flow(loc, weights), flow(0 * loc, weights)
        mixture = fd.Mixture(fd.Categorical(probs=[[1, 1], [1, 0]]), [p, q])
        plain = fd.Transformed(fd.Independent(fd.Normal(0 * loc, 1), 1), fb.Exp())
        ratios = fd.log_prob_ratio(p, y, q, y), fd.log_prob_ratio(p, y, plain, y)
        kls = fd.kl_divergence(p, q), fd.kl_divergence(p, flow(loc, 2 * weights))
        return mixture.log_prob(y), ratios, kls

    mixed, ratios, kls = jax.jit(run)(loc, WEIGHTS, y)
    assert_close(mixed, [np.logaddexp(near, far) - np.log(2), near])
    assert_close(ratios, (near - far, near - stats.lognorm(1).logpdf(y).sum()))
    assert_close(kls, (np.square(loc).sum() / 2, np.nan))


@pytest.mark.extended
def test_a_ratio_over_events_keeps_the_digits_of_a_small_change():
    y = np.float32([0.125, 0.375, 0.5])
    near = y + np.float32([2**-20, 0, -(2**-20)])

    def run(y, near):
        d = fd.Transformed(fd.Uniform(jnp.full(2, -9), 9), fb.Simplex())
        return fd.log_prob_ratio(d, y, d, near), fd.log_prob_ratio(d, 2 * y, d, near)

    assert_close(jax.jit(run)(y, near), (np.log(float64(near) / y).sum(), -np.inf))


@pytest.mark.extended
def test_a_batch_of_splines_lines_up_under_vmap_and_has_a_kl():
    params, x = normal(2, 7), float64(normal(2, 3))
    y, log_det = true.spline(x, float64(params)[:, None], -2, 2)

    def make(params, loc):
        return fd.Transformed(fd.Normal(loc, 1), fb.RationalQuadraticSpline(params, -2, 2))

    def run(params, y):
        p, q = (jax.vmap(make, (0, None))(params, jnp.full(3, loc)) for loc in (0.0, 1.0))
        return p.log_prob(y), p.cdf(y), p.icdf(stats.norm.cdf(x)), fd.kl_divergence(p, q)

    truth = stats.norm.logpdf(x) - log_det, stats.norm.cdf(x), y, np.full((2, 3), 0.5)
    assert_close(jax.jit(run)(params, y), truth, atol=1e-5)
    with pytest.raises(NotImplementedError, match="no closed form"):
        jax.eval_shape(lambda: fd.kl_divergence(make(np.zeros(4), 0), make(np.zeros(7), 0)))


@pytest.mark.extended
def test_a_dirichlet_is_scored_in_unconstrained_space_where_its_shares_underflow():
    a, x = np.array([0.1, 2, 3]), np.array([-200, 1.0])
    run = jax.jit(
        lambda a, x: fd.Transformed(fd.Dirichlet(a), fb.Inverse(fb.Simplex())).log_prob(x)
    )
    assert_close(
        run(a, x), a @ np.log(true.simplex(x)) + special.gammaln(a.sum()) - special.gammaln(a).sum()
    )


def test_both_tails_under_an_increasing_and_a_decreasing_bijector():
    z, sign = np.array([[-30], [-10], [0.5], [10], [30]]), np.array([1, -1])
    y = np.float32(np.concatenate([sign * np.exp(z), [-sign]]))
    q = np.float32([[0], [1e-30], [0.3], [1 - 2**-24], [1]])

    def run(sign, y, q):
        d = fd.Transformed(fd.Normal(0, 1), fb.Chain([fb.Affine(0, sign), fb.Exp()]))
        return d.log_cdf(y), d.log_survival(y), d.cdf(y), d.icdf(q), d.support._extent()

    *results, extent = jax.jit(run)(sign, y, q)
    z = sign * np.concatenate([z, [[-np.inf]]])
    quantiles = sign * np.exp(sign * stats.norm.ppf(float64(q)))
    truth = [special.log_ndtr(z), special.log_ndtr(-z), special.ndtr(z), quantiles]
    assert_close(results, truth, 1e-4, atol=1e-37)
    assert_close(extent, (np.array([0, -np.inf]), np.array([np.inf, 0])))


@pytest.mark.extended
def test_the_tails_of_a_log_are_right_or_refused_where_its_inverse_underflows():
    def run(y):
        gamma, exponential = (
            fd.Transformed(d, LOG) for d in (fd.Gamma(0.01, 1), fd.Exponential(1))
        )
        return gamma.log_cdf(y), gamma.icdf(gamma.cdf(y)), exponential.log_cdf(y)

    y = np.float32([-200, -20])
    truth = 0.01 * y - special.gammaln(1.01), y, np.array([np.nan, -20])
    assert_close(jax.jit(run)(y), truth, 1e-4)


def test_the_support_is_the_image_of_the_bases():
    def run(scale, y, u):
        d = fd.Transformed(fd.Exponential(1), fb.Affine(1, scale))
        unknown = fd.Transformed(fd.Exponential(1), fb.Affine(1, scale * jnp.nan))
        flags = d.support.contains(y), d.support._rules_out(y), unknown.support._rules_out(y)
        return flags, d.support.bijector().forward(u), unconstrained_log_prob(d, u)

    u = np.float32([-30, 0, 2])
    flags, y, log_prob = jax.jit(run)(-2.0, np.float32([0, 1, 2, np.nan]), u)
    assert np.array_equal(flags, [[1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]])
    assert_close((y, log_prob), (1 - 2 * np.exp(u), u - np.exp(u)))


@pytest.mark.extended
def test_a_support_whose_links_cancel_keeps_extreme_values():
    def run(u):
        logit = fd.Transformed(fd.Beta(2, 3), fb.Inverse(fb.Sigmoid()))
        values = [d.support._constrain(u) for d in (fd.Transformed(fd.HalfNormal(1), LOG), logit)]
        return *values, unconstrained_log_prob(logit, u)

    u = np.array([-200.0, 200])
    truth = 2 * special.log_expit(u) + 3 * special.log_expit(-u) - special.betaln(2, 3)
    assert_close(jax.jit(run)(u), (u, u, truth))


class Fold(fb.Bijector):
    event_ndims = 1
    forward, inverse = staticmethod(lambda x: x.reshape(2, 2)), staticmethod(jnp.ravel)


@pytest.mark.parametrize(
    ("shape", "make", "message"),
    [
        ((), fb.Ordered, r"Transformed: .*has shape \(\); .*Independent"),
        ((4,), fb.CorrCholesky, "Transformed: .*such as 3 or 6"),
        ((1,), lambda: fb.Chain([fb.Ordered(), fb.Affine(np.ones(3), 1)]), "would stretch"),
        ((4,), Fold, "keep the number of axes"),
    ],
)
def test_mistakes(shape, make, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: fd.Transformed(fd.Normal(np.zeros(shape), 1), make()))
