"""Weights of classes must not be negative. Those of examples may be."""

import functools

import jax
import numpy as np
import pytest
from jax.experimental import checkify

import fnops
from tests.support import assert_close, normal

pytestmark = pytest.mark.extended
LOGITS = normal(2, 3)
wrong = pytest.mark.parametrize("weight", [-1.0, np.nan])


def checked(loss):
    """The message, the losses and their gradient."""
    error, values = checkify.checkify(loss)(LOGITS)
    return error.get(), values, jax.grad(lambda x: loss(x).sum())(LOGITS)


@wrong
@pytest.mark.parametrize("labels", [np.array([0, 1]), np.eye(3)[:2]], ids=["ids", "probabilities"])
def test_class_weights(weight, labels):
    """No label is of the last class, and a masked row stays 0."""
    options = {"labels": labels, "class_weights": [1, 0, weight], "where": [True, False]}
    message, values, gradient = checked(functools.partial(fnops.softmax_cross_entropy, **options))
    assert "softmax_cross_entropy: `class_weights` must be at least 0" in message
    assert np.isnan(values[0])
    assert np.isnan(gradient[0, 0])
    assert values[1] == 0
    assert not gradient[1].any()


@wrong
def test_class_weights_on_another_shard(weight):
    def loss(logits, weights):
        return fnops.softmax_cross_entropy(logits, 0, class_weights=weights, class_axis_name="c")

    weights = np.float32([[1, 1, 1], [1, 1, weight]])
    assert np.isnan(jax.vmap(loss, axis_name="c")(LOGITS, weights)).all()


@wrong
def test_pos_weight_without_a_positive_label(weight):
    message, *results = checked(
        lambda x: fnops.sigmoid_cross_entropy(x, 0, pos_weight=[1, 0, weight])
    )
    assert "`pos_weight` at least 0" in message
    assert np.isnan(results).tolist() == [[[False, False, True]] * 2] * 2


def test_a_nan_margin_on_the_side_that_no_pair_takes():
    message, *results = checked(lambda x: fnops.contrastive_loss(x, 1, negative_margin=np.nan))
    assert "`negative_margin`" in message
    assert np.isnan(results[0]).all()


def test_weights_of_examples_may_be_negative():
    message, values, _ = checked(lambda x: fnops.squared_error(x, 0, weights=-2.0))
    assert message is None
    assert_close(values, -2 * LOGITS**2)
