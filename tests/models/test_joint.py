"""A `Joint`'s log-probs and draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import stats

from fnops import distributions as fd
from tests.support import assert_close, assert_close_normwise, float64, normal

KEY, INF = jax.random.key(0), np.inf


def standard():
    return fd.Normal(0, 1)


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
    (lambda: fd.Independent(model(), 0), TypeError, "Independent: .*Joint"),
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
