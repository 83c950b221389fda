"""A joint scores each draw alone, whatever the sizes of the batch and of its events."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fnops import distributions as fd
from tests.support import assert_close, assert_close_normwise, normal


def likelihood(mu, z):
    return fd.Independent(fd.Normal(mu + z, 1.0), 1)


def model(y=likelihood):
    z = fd.Independent(fd.Normal(np.zeros(2, np.float32), 1.0), 1)
    return fd.Joint({"mu": fd.Normal(0.0, 5.0), "z": z, "y": y})


def exact(mu, z, y):
    rest = stats.norm.logpdf(z) + stats.norm(np.expand_dims(mu, -1) + z).logpdf(y)
    return stats.norm(0, 5).logpdf(mu) + rest.sum(-1)


def test_two_draws_beside_two_observations():
    values = {"mu": [0.0, 10.0], "z": np.zeros((2, 2)), "y": [0.0, 10.0]}
    assert_close(jax.jit(lambda x: model().log_prob(x))(values), [-56.204, -58.204], 1e-4)


def draws_and_data(draws, data):
    return {"mu": normal(*draws), "z": normal(*draws, 2, seed=1), "y": normal(*data, 2, seed=2)}


@pytest.mark.extended
@pytest.mark.parametrize(("draws", "data"), [((3,), ()), ((2, 2), ()), ((2, 2), (2,)), ((0,), ())])
def test_draws_broadcast_against_data(draws, data):
    x = draws_and_data(draws, data)
    assert_close(jax.jit(lambda x: model().log_prob(x))(x), exact(**x))


def test_draws_broadcast_against_data_in_a_ratio():
    x, y = draws_and_data((2, 3), (2, 1)), {"mu": 1.0, "z": normal(2), "y": normal(2, seed=3)}
    ratios = jax.jit(lambda x, y: fd.log_prob_ratio(model(), x, model(), y))(x, y)
    assert_close_normwise(ratios, exact(**x) - exact(**y))


@pytest.mark.parametrize("data", [(2,), (2, 2)])
def test_nested_joints_and_classes_that_state_no_shapes(data):
    class Spherical(fd.Distribution):
        loc: jax.Array

        def log_prob(self, x):
            return -jnp.square(x - self.loc).sum(-1)

    def log_prob(a, y):
        prior = fd.Joint({"a": fd.Normal(0.0, 1.0)})
        d = fd.Joint({"prior": prior, "y": lambda prior: Spherical(prior["a"] * jnp.ones(2))})
        return d.log_prob({"prior": {"a": a}, "y": y})

    a, y = normal(2), normal(*data, seed=1)
    assert_close(jax.jit(log_prob)(a, y), stats.norm.logpdf(a) - np.square(y - a[:, None]).sum(-1))


def test_a_part_that_no_draw_reaches_is_scored_once():
    values = {"mu": normal(2), "z": normal(2), "y": normal(2)}
    parts = jax.eval_shape(lambda x: model().log_prob_parts(x), values)
    assert {name: x.shape for name, x in parts.items()} == {"mu": (2,), "z": (), "y": (2,)}
    with pytest.raises(ValueError, match="count some many times"):
        jax.eval_shape(lambda x: model().log_prob(x), values)


def test_a_batch_of_draws_does_not_hide_a_missing_independent():
    def log_prob(x):
        return model(lambda mu, z: fd.Normal(mu + z, 1.0)).log_prob(x)

    with pytest.raises(ValueError, match="wrap 'y' in `Independent`"):
        jax.eval_shape(log_prob, draws_and_data((2,), ()))


def test_unequal_numbers_of_draws_are_named():
    values = {"mu": normal(3), "z": normal(4, 2), "y": normal(2)}
    with pytest.raises(ValueError, match=r"Joint: .*mu.*\(3,\).*z.*\(4,\)"):
        jax.eval_shape(lambda x: model().log_prob(x), values)


@pytest.mark.extended
def test_a_part_that_hands_its_parent_to_numpy():
    d, x = model(lambda mu, z: likelihood(np.asarray(mu), z)), draws_and_data((2,), ())
    assert_close(d.log_prob(x), exact(**x))
