"""Independent, Transformed, mixtures and joints."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special, stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.support import assert_close, normal, quick_jit

pytestmark = pytest.mark.extended

KEY, INF = jax.random.key(0), np.inf
STANDARD, HALVES = fd.Normal(0, 1), fd.Categorical(probs=[1, 1])


def test_independent():
    loc, x = normal(4, 2, 3), normal(5, 1, 2, 3, seed=1)
    d = fd.Independent(fd.Independent(fd.Normal(loc, 2), 1), 1)
    assert (d.batch_shape, d.event_shape, d.sample(KEY, 5).shape) == ((4,), (2, 3), (5, 4, 2, 3))
    assert_close(d.log_prob(x), stats.norm(loc, 2).logpdf(x).sum((-2, -1)))
    assert_close(d.entropy(), np.full(4, 6 * stats.norm(0, 2).entropy()))
    assert_close([d.mean(), d.mode(), d.variance()], [loc, loc, np.full_like(loc, 4)])
    value, gradient = jax.value_and_grad(fd.Independent(fd.Gamma([2, 2], 1), 1).log_prob)(
        jnp.array([3.0, -1])
    )
    assert_close([value, gradient], [-INF, np.zeros(2)])


def test_transformed_matches_a_family_inside_and_outside_its_range():
    d, x = (
        fd.Transformed(fd.Normal(0.5, 2), fb.Chain([fb.Affine(1, -3), fb.Exp()])),
        jnp.array([-20, 0.9, 1, 4, -INF]),
    )
    twin = stats.lognorm(2, scale=3 * np.exp(0.5))
    assert_close(quick_jit(d.log_prob)(x), [*twin.logpdf([21, 0.1]), -INF, -INF, -INF])
    assert_close(quick_jit(d.cdf)(x), twin.sf(1 - np.float64(x)))
    by_d, by_x = quick_jit(jax.jacrev(fd.Transformed.log_prob, (0, 1)))(d, x)
    for slopes in *jax.tree.leaves(by_d), jnp.diag(by_x):
        assert np.all(slopes[:2] != 0)
        assert not np.any(slopes[2:])
    assert stats.kstest(1 - d.sample(KEY, 5000), twin.cdf).pvalue > 1e-3
    assert np.isnan(d.log_prob(np.nan))


def test_squashed_draws_keep_a_finite_log_prob():
    for bijector in (
        fb.Tanh(),
        fb.Sigmoid(),
        fb.Exp(),
        fb.Softplus(),
        fb.Chain([fb.Affine(3, -2), fb.Tanh()]),
    ):
        d = fd.Transformed(fd.Normal(0, 100), bijector)
        assert np.isfinite(quick_jit(lambda d: d.log_prob(d.sample(KEY, 100)))(d)).all()


def test_an_affine_map_has_statistics_and_may_widen_the_batch():
    shift, scale = normal(4, 1), np.float32([2, -3])
    d = fd.Transformed(fd.MultivariateNormalDiag([0, 1], 1), fb.Affine(shift, scale))
    twin = fd.MultivariateNormalDiag(shift + np.array([[0, -3]]), np.abs(scale))
    assert (d.batch_shape, d.event_shape) == ((4,), (2,))
    for name in "mean", "mode", "variance", "entropy":
        assert_close(getattr(d, name)(), getattr(twin, name)())
    draws = d.sample(KEY, 2000)
    assert_close(d.log_prob(draws), twin.log_prob(draws))
    assert_close(np.corrcoef(np.reshape(draws, (2000, 8)).T), np.eye(8), atol=0.1)
    with pytest.raises(NotImplementedError, match="mean"):
        fd.Transformed(STANDARD, fb.Exp()).mean()


def test_a_mixture_of_different_families():
    weights, x = np.array([[0.2, 0.8], [0.5, 0.5], [1, 0]]), np.float32([[-1], [0.5], [40]])
    d = fd.Mixture(fd.Categorical(probs=3 * weights), [fd.Normal(-2, 1), fd.Gamma(3, 2)])
    twins = stats.norm(-2, 1), stats.gamma(3, scale=0.5)
    logs = np.stack([twin.logpdf(x) for twin in twins], -1)
    assert_close(d.log_prob(x), special.logsumexp(logs, -1, weights), atol=0)
    assert_close(d.cdf(x), np.hstack([twin.cdf(x) for twin in twins]) @ weights.T)
    mean = weights @ [-2, 1.5]
    assert_close([d.mean(), d.variance()], [mean, weights @ [5, 3] - mean**2])
    draws = np.asarray(d.sample(KEY, 5000))
    for column, (a, b) in zip(draws.T, weights, strict=True):
        assert (
            stats.kstest(
                column, lambda x, a=a, b=b: a * twins[0].cdf(x) + b * twins[1].cdf(x)
            ).pvalue
            > 1e-3
        )


def test_a_mixture_of_one_family_over_vectors():
    loc, logits, x = 3 * normal(4, 2), normal(3, 4, seed=1), normal(5, 1, 2, seed=2)
    d = fd.MixtureSameFamily(fd.Categorical(logits=logits), fd.MultivariateNormalDiag(loc, 1))
    weights = special.softmax(logits, -1)
    assert (d.batch_shape, d.event_shape) == ((3,), (2,))
    assert_close(
        d.log_prob(x),
        special.logsumexp(stats.norm(loc).logpdf(x[..., None, :]).sum(-1), -1, weights),
    )
    assert_close(d.variance(), weights @ (1 + loc**2) - (weights @ loc) ** 2)
    draws = np.asarray(d.sample(KEY, 20_000))
    assert_close([draws.mean(0), draws.var(0)], [d.mean(), d.variance()], 0.05)


def test_mixtures_at_zero_weights_and_outside_every_support():
    def log_prob(probs, x):
        return fd.MixtureSameFamily(fd.Categorical(probs=probs), fd.Exponential([1, 2])).log_prob(x)

    both = quick_jit(jax.value_and_grad(log_prob, (0, 1)))
    assert_close(both(jnp.array([1.0, 0]), 1.0), (-1, (np.array([0, 2 / np.e - 1]), -1)))
    assert_close(both(jnp.array([1.0, 1]), -1.0), (-INF, (np.zeros(2), 0)))
    assert np.isnan(both(jnp.array([2.0, -1]), 1.0)[0])
    edge = fd.MixtureSameFamily(HALVES, fd.Gamma([1, 3], 2))
    assert_close(jax.value_and_grad(edge.log_prob)(0.0), (0, -2), atol=1e-6)
    assert fd.Mixture(HALVES, [fd.Poisson(0), fd.Poisson(3)]).sample(KEY).dtype == jnp.int32


def model():
    return fd.Joint(
        {
            "x": lambda w, scale, size=3: fd.Independent(fd.Normal(w * jnp.ones(size), scale), 1),
            "w": fd.Normal(1, 2),
            "scale": lambda: fd.Gamma(8, 8),
        }
    )


def test_a_joint_scores_and_draws_its_parts_in_order():
    d, values = model(), {"w": 0.5, "scale": 2.0, "x": normal(3)}
    parts = {
        "w": stats.norm(1, 2).logpdf(0.5),
        "scale": stats.gamma(8, scale=1 / 8).logpdf(2),
        "x": stats.norm(0.5, 2).logpdf(values["x"]).sum(),
    }
    assert_close(d.log_prob_parts(values), parts)
    assert_close(quick_jit(fd.Joint.log_prob)(d, values), sum(parts.values()))
    assert (d.batch_shape, d.event_shape) == ((), {"w": (), "scale": (), "x": (3,)})
    draws = jax.jit(lambda d: d.sample(KEY, (50, 40)))(d)
    noise = (draws["x"] - draws["w"][..., None]) / draws["scale"][..., None]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(noise[..., 0].ravel(), draws["w"].ravel())[0, 1]) < 0.1


def test_an_impossible_parent_gives_minus_infinity_though_its_child_is_invalid():
    good = {"w": 0.5, "scale": 2.0, "x": normal(3)}
    value, gradient = quick_jit(jax.value_and_grad(model().log_prob))(good | {"scale": -1.0})
    assert_close([value, gradient], [-INF, jax.tree.map(np.zeros_like, good)])
    assert np.isnan(
        fd.Joint({"a": fd.Normal(0, -1), "b": fd.Exponential(1)}).log_prob({"a": 0, "b": -1})
    )
    assert fd.log_prob_ratio(model(), good | {"scale": -1.0}, model(), good) == -INF


def test_joints_nest_and_a_partials_arrays_are_leaves():
    child = jax.tree_util.Partial(lambda scale, inner: fd.Normal(inner["a"], scale), jnp.array(2.0))
    d = fd.Joint({"inner": fd.Joint({"a": STANDARD}), "b": child})
    values = {"inner": {"a": 1.0}, "b": 1.0}
    assert jax.tree.structure(d.sample(KEY)) == jax.tree.structure(values)
    assert_close(jax.grad(fd.Joint.log_prob)(d, values).parts["b"].args[0], -0.5)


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
    def both(m):
        return jax.vmap(make)(m).log_prob(jnp.ones(3)), jax.vmap(
            lambda m: make(m).log_prob(jnp.ones(3))
        )(m)

    assert_close(*quick_jit(both)(jnp.arange(3.0)))


def test_unconstraining_stays_finite_where_the_inverse_rounds_to_an_end():
    logits = fd.Transformed(fd.Beta(0.5, 0.5), fb.Inverse(fb.Sigmoid())).log_prob(
        jnp.array([3.0, 20, 200])
    )
    assert_close(logits[0], -np.log(2 * np.pi * np.cosh(1.5)))
    assert np.isfinite(logits).all()
    assert (np.diff(logits) < 0).all()


def test_checkify_reports_invalid_parameters_and_not_outsiders():
    def run(scale):
        d = fd.Transformed(fd.Normal(0, scale), fb.Exp())
        return d.log_prob(-1.0), d.cdf(-1.0), fd.Joint({"rate": fd.Gamma(2, 1)}).sample(KEY, 3)

    checked = quick_jit(checkify.checkify(run))
    assert checked(1.0)[0].get() is None
    error, (log_prob, cdf, _) = checked(-1.0)
    assert error.get().startswith("Normal")
    assert np.isnan([log_prob, cdf]).all()


def test_a_joint_scores_its_own_draws():
    def run(d):
        x = d.sample(KEY, 3)
        return d.log_prob(x), jax.vmap(d.log_prob)(x), fd.log_prob_ratio(d, x, d, x)

    together, one_by_one, ratio = quick_jit(run)(model())
    assert_close([together, ratio], [one_by_one, np.zeros(3)], atol=1e-6)


MISTAKES = [
    (lambda: fd.Independent(STANDARD, 1), ValueError, "Independent: `event_ndims` is 1"),
    (lambda: fd.Independent(fd.Normal([0, 0], 1), 1).log_prob([0]), ValueError, "event has shape"),
    (lambda: fd.Independent(model(), 0), TypeError, "Independent: .*Joint"),
    (
        lambda: fd.Transformed(STANDARD, fb.Exp),
        TypeError,
        "Transformed: `bijector` is the class Exp",
    ),
    (lambda: fd.Transformed(fd.Poisson(1), fb.Exp()), TypeError, "Transformed: .*discrete"),
    (
        lambda: fd.Transformed(fd.Dirichlet([1]), fb.Affine([0, 0], 1)),
        ValueError,
        "stretch the event",
    ),
    (lambda: fd.Mixture(HALVES, [STANDARD]), ValueError, "Mixture: .*2 classes for 1 components"),
    (lambda: fd.Mixture([0.5, 0.5], [STANDARD] * 2), TypeError, "Mixture: `categorical` is a list"),
    (
        lambda: fd.Mixture(HALVES, [STANDARD, fd.Dirichlet([1, 1])]),
        ValueError,
        "differ in event shape",
    ),
    (
        lambda: fd.MixtureSameFamily(HALVES, STANDARD),
        ValueError,
        "MixtureSameFamily: .*no batch axis",
    ),
    (
        lambda: fd.Joint({"a": lambda b: STANDARD, "b": lambda a: STANDARD}),
        ValueError,
        "Joint: .*cycle, . -> . -> ",
    ),
    (
        lambda: fd.Joint({"a": lambda c: STANDARD}),
        ValueError,
        "Joint: part 'a' has the unknown parent 'c'",
    ),
    (lambda: fd.Joint({"a": 1.0}), TypeError, r"Joint: `parts\['a'\]` is a float"),
    (lambda: fd.Joint({"a": lambda: 1.0}).sample(KEY), TypeError, "is a float"),
    (
        lambda: model().log_prob({"w": 0, "x": 0}),
        ValueError,
        r"Joint: the value of \['scale'\] is missing",
    ),
    (
        lambda: fd.Joint({"a": STANDARD}).log_prob({"a": 0, "b": 0}),
        ValueError,
        r"\['b'\], which are no parts",
    ),
    (
        lambda: fd.Joint({"w": STANDARD, "x": lambda w: fd.Normal(w, 1)}).log_prob(
            {"w": 0, "x": [1, 2]}
        ),
        ValueError,
        "Joint: .*wrap 'x' in `Independent`",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
