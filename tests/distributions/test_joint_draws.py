"""A joint scores each draw alone, whatever the sizes of the batch and of its events."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fnops import distributions as fd
from tests.support import assert_close, normal, quick_jit

pytestmark = pytest.mark.extended

STANDARD = fd.Normal(0.0, 1.0)
MODEL = fd.Joint(
    {
        "mu": fd.Normal(0.0, 5.0),
        "z": fd.Independent(fd.Normal(jnp.zeros(2), 1.0), 1),
        "y": lambda mu, z: fd.Independent(fd.Normal(mu + z, 1.0), 1),
    }
)


def exact(mu, z, y):
    rest = stats.norm.logpdf(z) + stats.norm(np.expand_dims(mu, -1) + z).logpdf(y)
    return stats.norm(0, 5).logpdf(mu) + rest.sum(-1)


def test_two_draws_beside_two_observations():
    values = {"mu": [0.0, 10.0], "z": np.zeros((2, 2)), "y": [0.0, 10.0]}
    assert_close(MODEL.log_prob(values), [-56.204, -58.204], 1e-4)
    parts = MODEL.log_prob_parts(values)
    assert_close(sum(parts.values()), [-56.204, -58.204], 1e-4)


@pytest.mark.parametrize(
    ("draws", "data"),
    [((2,), ()), ((3,), ()), ((2, 2), ()), ((2, 2), (2,)), ((2, 3), (2, 1)), ((0,), ())],
)
def test_draws_broadcast_against_data(draws, data):
    x = {"mu": normal(*draws), "z": normal(*draws, 2, seed=1), "y": normal(*data, 2, seed=2)}
    y = {"mu": 1.0, "z": normal(2), "y": normal(2, seed=3)}

    def run(x, y):
        return MODEL.log_prob(x), fd.log_prob_ratio(MODEL, x, MODEL, y)

    assert_close(quick_jit(run)(x, y), [exact(**x), exact(**x) - exact(**y)])


def test_nested_joints_and_classes_that_state_no_shapes():
    class Spherical(fd.Distribution):
        loc: jax.Array

        def log_prob(self, x):
            return -jnp.square(x - self.loc).sum(-1)

    model = fd.Joint(
        {"top": fd.Joint({"a": STANDARD}), "y": lambda top: Spherical(top["a"] * jnp.ones(2))}
    )
    a = normal(2)
    for y, axis in (normal(2, seed=1), None), (normal(2, 2, seed=1), 0):
        one_by_one = jax.vmap(lambda a, y: model.log_prob({"top": {"a": a}, "y": y}), (0, axis))
        assert_close(model.log_prob({"top": {"a": a}, "y": y}), one_by_one(a, y))


def test_a_part_that_no_draw_reaches_is_scored_once():
    values = {"mu": normal(2), "z": normal(2), "y": normal(2)}
    shapes = {name: x.shape for name, x in MODEL.log_prob_parts(values).items()}
    assert shapes == {"mu": (2,), "z": (), "y": (2,)}
    with pytest.raises(ValueError, match="count some many times"):
        MODEL.log_prob(values)


def test_a_batch_of_draws_does_not_hide_a_missing_independent():
    model = fd.Joint({"mu": STANDARD, "y": lambda mu: fd.Normal(mu + jnp.zeros(2), 1.0)})
    with pytest.raises(ValueError, match="wrap 'y' in `Independent`"):
        model.log_prob({"mu": normal(2), "y": normal(2)})


def test_unequal_numbers_of_draws_are_named():
    with pytest.raises(ValueError, match=r"Joint: .*mu.*\(3,\).*z.*\(4,\)"):
        MODEL.log_prob({"mu": normal(3), "z": normal(4, 2), "y": normal(2)})


def test_a_part_that_hands_its_parent_to_numpy():
    parts = MODEL.parts | {"y": lambda mu, z: MODEL.parts["y"](np.asarray(mu), z)}
    values = {"mu": normal(2), "z": normal(2, 2, seed=1), "y": normal(2, seed=2)}
    assert_close(fd.Joint(parts).log_prob(values), exact(**values))
