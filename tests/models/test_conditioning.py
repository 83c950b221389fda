"""Observed, given and derived parts, and the advice for mistakes in them."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fnops import constraints
from fnops import distributions as fd
from tests.models import schools
from tests.models.posteriordb import each
from tests.models.schools import POINT, Y, draws, prior
from tests.support import assert_close

KEY = jax.random.key(0)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_log_probs_of_draws(shape):
    @jax.jit
    def scores(model, x):
        return model.log_prob(x), model.pointwise_log_prob(x, "y")

    x = draws(*shape)
    assert_close(scores(prior().condition(y=Y), x), (schools.log_prob(**x), schools.pointwise(**x)))


def test_data_is_a_leaf_and_may_be_traced():
    slope = jax.jit(jax.grad(lambda y: prior().condition(y=y).log_prob(POINT)))(Y)
    assert_close(slope, (POINT["mu"] + POINT["tau"] * POINT["z"] - Y) / schools.SIGMA**2)
    stacked = jax.vmap(lambda y: prior().condition(y=y))(np.stack([Y, Y]))
    scores = jax.jit(jax.vmap(lambda model: model.log_prob(POINT)))(stacked)
    assert_close(scores, np.full(2, schools.log_prob(**POINT)))


def test_conditions_add_up_and_take_lists():
    model = prior().condition(y=[28, 8, -3]).condition(tau=2)
    assert model.event_shape == {"mu": (), "z": (3,)}
    assert_close(jax.jit(model.log_prob)({"mu": 1.0, "z": POINT["z"]}), schools.log_prob(**POINT))


def test_a_sample_can_be_scored_as_it_is():
    @jax.jit
    def run(model):
        x, log_prob = model.sample_and_log_prob(KEY, 2)
        return x, model.sample(KEY, 2), log_prob, model.log_prob(x)

    x, again, *log_probs = run(prior().condition(y=Y))
    assert sorted(x) == ["mu", "tau", "theta", "z"]
    assert_close(x, again)
    assert_close(log_probs, [schools.log_prob(x["mu"], x["tau"], x["z"])] * 2)


def test_the_rest_is_drawn_for_each_given_draw():
    given = draws(2, 3)
    x = jax.jit(lambda given: prior().sample(KEY, 500, given=given))(given)
    assert x["y"].shape == (500, 2, 3, 3)
    assert_close(x["theta"][7], given["mu"][..., None] + given["tau"][..., None] * given["z"])
    noise = np.reshape((x["y"] - x["theta"]) / schools.SIGMA[None, None, None], (500, -1))
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(noise.T) - np.eye(18)).max() < 0.2


def test_a_factor_counts_once_for_each_draw_and_in_ratios():
    model = fd.Joint({"w": fd.Flat(constraints.real, 2), "f": lambda w: fd.Factor(-jnp.abs(w))})
    w = np.array([[1.0, -2.0], [0.5, 0.0]])
    assert_close(model.log_prob({"w": w}), [-3, -0.5])
    assert_close(model.pointwise_log_prob({"w": w}, "f"), -np.abs(w))
    assert_close(fd.log_prob_ratio(model, {"w": w[0]}, model, {"w": w[1]}), -2.5)


def test_a_ratio_includes_the_observed_parts():
    model, x = prior().condition(y=Y), draws(2)
    ratio = jax.jit(fd.log_prob_ratio)(model, x, model, POINT)
    assert_close(ratio, schools.log_prob(**x) - schools.log_prob(**POINT), 1e-5)


def test_a_conditioned_model_pickles():
    model = fd.Joint({"x": fd.Normal(0.0, 1.0), "y": fd.Normal(0.0, 1.0)}).condition(y=1.0)
    assert_close(pickle.loads(pickle.dumps(model)).log_prob({"x": 0.0}), -0.5 - np.log(2 * np.pi))


def test_an_impossible_parent_gives_minus_infinity_at_any_depth():
    def link(parent):
        return eval(f"lambda {parent}: fd.Exponential({parent})")

    model = fd.Joint({"x0": fd.Exponential(1.0)} | {f"x{i + 1}": link(f"x{i}") for i in range(9)})
    x = dict.fromkeys(model.parts, 1.0)
    score = jax.jit(jax.value_and_grad(model.log_prob))
    assert_close(score(x)[0], -10)
    value, gradient = score(x | {"x4": -1.0})
    assert value == -np.inf
    assert np.isfinite(list(gradient.values())).all()


def counts():
    return fd.Joint({"r": fd.Gamma(2.0, 1.0), "k": lambda r: each(fd.Poisson(r).expand(3))})


def scalar_prior():
    return fd.Joint({"mu": fd.Normal(0.0, 1.0), "y": lambda mu: fd.Normal(mu, 1.0)})


class Tempered(fd.Joint):
    def log_prob(self, x):
        return super().log_prob(x) / 2


MISTAKES = {
    r"'yy'.*no parts": lambda: prior().condition(yy=Y),
    r"'sigma'.*no parts": lambda: prior().sample(KEY, given={"sigma": 1.0}),
    r"'x'; pick from": lambda: prior().pointwise_log_prob(POINT, "x"),
    r"\['tau'\] is missing": lambda: prior().log_prob({"mu": 0.0, "z": Y, "y": Y}),
    r"'y'\], which are observed": lambda: prior().condition(y=Y).log_prob(POINT | {"y": Y}),
    r"cycle, a -> b -> a": lambda: fd.Joint({"a": lambda b: b, "b": lambda a: a}),
    r"part 'k' is observed outside.*k\[1\] is -1": lambda: counts().condition(k=[1, -1, 2]),
    r"part 'k' is observed outside.*k\[2\] is 0.5": lambda: counts().condition(k=[1, 1, 0.5]),
    r"part 'y' is observed outside.*Masked": lambda: prior().condition(y=[1, np.nan, 2]),
    r"part 'tau' is observed outside": lambda: prior().condition(tau=-1.0),
    r"`y` has shape \(2,\)": lambda: prior().condition(y=Y[:2]),
    r"part 'k' is discrete": lambda: counts().unconstrained(),
    r"part 'theta' is a Deterministic": lambda: prior().condition(theta=Y),
    r"'theta', which is computed from": lambda: prior().sample(KEY, given={"theta": Y}),
    r"wrap 'y' in `Independent`.*expand": lambda: scalar_prior().log_prob({"mu": 0.0, "y": Y}),
    r"`z` has shape .*the event has shape \(3,\)": lambda: prior().sample(
        KEY, given={"z": np.zeros((3, 5))}
    ),
    r"`y` has shape \(1,\)": lambda: prior().pointwise_log_prob(POINT | {"y": Y[:, None]}, "y"),
    r"needs a scalar": lambda: fd.Joint({"a": fd.Normal(Y, 1.0)}).unconstrained().init(KEY),
    r"Tempered has a `log_prob`": lambda: Tempered({"a": fd.Normal(0.0, 1.0)}).unconstrained(),
    r"put the parents outside": lambda: fd.Deterministic(lambda a: a),
    r"Flat is improper": lambda: fd.Joint({"w": fd.Flat(constraints.real)}).sample(KEY),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_its_advice(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


def test_data_that_a_parent_or_a_mask_may_allow_is_accepted():
    model = fd.Joint({"top": fd.Exponential(1.0), "y": lambda top: fd.Uniform(0.0, top)})
    assert_close(model.condition(y=50.0).log_prob({"top": 60.0}), -60 - np.log(60))
    with pytest.raises(ValueError, match="outside its support"):
        model.condition(y=-1.0)
    y = np.array([0.0, np.nan])
    gaps = fd.Joint({"y": each(fd.Masked(fd.Laplace(0.0, 0.5), ~np.isnan(y)))})
    assert_close(gaps.condition(y=y).log_prob({}), 0)


def test_a_deterministic_may_hold_a_tuple():
    model = fd.Joint({"a": fd.Laplace(0.0, 0.5), "d": lambda a: fd.Deterministic((a, a * Y))})
    x = model.sample(KEY, 2)
    assert_close(model.log_prob(x), -2 * np.abs(x["a"]))
