"""Independent, Transformed, mixtures and joints."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special, stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.support import assert_close, assert_close_normwise, float64, normal

KEY, INF = jax.random.key(0), np.inf


def standard():
    return fd.Normal(0, 1)


def halves():
    return fd.Categorical(probs=[1, 1])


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


def model():
    return fd.Joint(
        {
            "x": lambda w, scale, size=3: fd.Independent(fd.Normal(w * jnp.ones(size), scale), 1),
            "w": fd.Normal(1, 2),
            "scale": lambda: fd.Exponential(2),
        }
    )


VALUES = {"w": 0.5, "scale": 2.0, "x": normal(3)}


def test_a_joint_scores_and_draws_its_parts_in_order():
    def run(values):
        d = model()
        assert (d.batch_shape, d.event_shape) == ((), {"w": (), "scale": (), "x": (3,)})
        return d.log_prob_parts(values), d.sample_and_log_prob(KEY, (50, 40))

    def true_parts(w, scale, x):
        likelihood = stats.norm(np.expand_dims(w, -1), np.expand_dims(scale, -1)).logpdf(x).sum(-1)
        return {"w": stats.norm(1, 2).logpdf(w), "scale": np.log(2) - 2 * scale, "x": likelihood}

    parts, (draws, log_probs) = jax.jit(run)(VALUES)
    assert_close(parts, true_parts(**VALUES))
    draws = float64(draws)
    assert_close_normwise(log_probs, sum(true_parts(**draws).values()))
    noise = (draws["x"] - draws["w"][..., None]) / draws["scale"][..., None]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(noise[..., 0].ravel(), draws["w"].ravel())[0, 1]) < 0.1


def test_an_impossible_parent_gives_minus_infinity_though_its_child_is_invalid():
    @jax.jit
    @jax.value_and_grad
    def run(values, prior_scale):
        return fd.Joint(model().parts | {"w": fd.Normal(1, prior_scale)}).log_prob(values)

    impossible = VALUES | {"scale": -1.0}
    assert_close(run(impossible, 2.0), (-INF, jax.tree.map(np.zeros_like, VALUES)))
    assert np.isnan(run(impossible, -2.0)[0])  # A mistake in another part still shows.


@pytest.mark.extended
def test_a_joint_scores_its_own_draws_and_an_impossible_parent_in_a_ratio():
    def run(key):
        d = model()
        x = d.sample(key, 3)
        y = x | {"scale": x["scale"] * np.float32([1, 1, -1])}
        return d.log_prob(x), jax.vmap(d.log_prob)(x), fd.log_prob_ratio(d, y, d, x)

    together, one_by_one, ratios = jax.jit(run)(KEY)
    assert_close([together, ratios], [one_by_one, np.array([0, 0, -INF])], atol=1e-6)


def test_a_callable_part_may_have_a_log_prob_of_its_own():
    class Decoder:
        def __call__(self, z):
            return fd.Normal(z, 1)

        def log_prob(self, z, x):
            return self(z).log_prob(x)

    d = fd.Joint({"z": standard(), "x": Decoder()})
    assert_close(d.log_prob({"z": 0.0, "x": 1.0}), stats.norm.logpdf([0, 1]).sum())


def test_joints_nest_and_a_partials_arrays_are_leaves():
    def run(scale):
        child = jax.tree_util.Partial(lambda scale, inner: fd.Normal(inner["a"], scale), scale)
        d = fd.Joint({"inner": fd.Joint({"a": standard()}), "b": child})
        values = {"inner": {"a": 1.0}, "b": 1.0}
        assert jax.tree.structure(d.sample(KEY)) == jax.tree.structure(values)
        return jax.grad(fd.Joint.log_prob)(d, values).parts["b"].args[0]

    assert_close(jax.jit(run)(2.0), -0.5)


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


@pytest.mark.extended
def test_checkify_accepts_a_joints_batch_of_rejection_samplers():
    def draws(concentration):
        return fd.Joint({"rate": fd.Gamma(concentration, 1)}).sample(KEY, 3)

    assert jax.jit(checkify.checkify(draws))(2.0)[0].get() is None


class Foreign:
    """Like NumPyro's distributions, it can be called."""

    batch_shape = ()

    def __call__(self, *args, **kwargs): ...

    def log_prob(self, x): ...


MISTAKES = [
    (
        lambda: fd.Transformed(standard(), fb.Exp()).mean(),
        NotImplementedError,
        "no closed form for `mean`",
    ),
    (lambda: fd.Independent(standard(), 1), ValueError, "Independent: `event_ndims` is 1"),
    (lambda: fd.Independent(fd.Normal([0, 0], 1), 1).log_prob([0]), ValueError, "event has shape"),
    (lambda: fd.Independent(model(), 0), TypeError, "Independent: .*Joint"),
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
    (
        lambda: fd.Joint({"a": lambda b: standard(), "b": lambda a: standard()}),
        ValueError,
        "Joint: .*cycle, . -> . -> ",
    ),
    (
        lambda: fd.Joint({"a": lambda c: standard()}),
        ValueError,
        "Joint: part 'a' has the unknown parent 'c'",
    ),
    (lambda: fd.Joint({"a": 1.0}), TypeError, r"Joint: `parts\['a'\]` is a float"),
    (lambda: fd.Joint({"a": Foreign()}), TypeError, r"`parts\['a'\]` is a Foreign; pass a dis"),
    (lambda: fd.Joint({"a": lambda: 1.0}).sample(KEY), TypeError, "is a float"),
    (
        lambda: model().log_prob({"w": 0, "x": 0}),
        ValueError,
        r"Joint: the value of \['scale'\] is missing",
    ),
    (
        lambda: fd.Joint({"a": standard()}).log_prob({"a": 0, "b": 0}),
        ValueError,
        r"\['b'\], which are no parts",
    ),
    (
        lambda: fd.Joint({"w": standard(), "x": lambda w: fd.Normal(w, 1)}).log_prob(
            {"w": 0, "x": [1, 2]}
        ),
        ValueError,
        "Joint: .*wrap 'x' in `Independent`",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        jax.eval_shape(call)
