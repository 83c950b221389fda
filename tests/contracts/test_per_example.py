"""Per-example gradients, which vmap a gradient, against a loop over the references."""

import jax
import numpy as np
import pytest

import fnops
from tests.contracts.table import PRODUCT, REFERENCE
from tests.reference import pooling
from tests.support import assert_close, assert_close_normwise, normal, numerical_gradient, quick_jit

STATS, SCALE, BIAS = (normal(3), 1 + normal(3, seed=1) ** 2), normal(3, seed=2), normal(3, seed=3)
LAYERS = {
    "batch norm, training": lambda ops, x, **k: ops.batch_norm(
        x, STATS, SCALE, BIAS, training=True, eps=0.5, **k
    )[0],
    "batch norm, inference": lambda ops, x, **k: ops.batch_norm(
        x, STATS, SCALE, BIAS, training=False, **k
    )[0],
    "average pool": lambda ops, x, **k: ops.avg_pool(x, (2, 2), 2, "SAME", **k),
    "max pool": lambda ops, x, **k: ops.max_pool(x, (2, 2), 1, "SAME", **k),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("channel_axis", [-1, 1], ids=["NHWC", "NCHW"])
def test_vmap_of_the_gradient_of_l2_loss(layer, channel_axis):
    def loss(ops):
        return lambda x: ops.l2_loss(LAYERS[layer](ops, x, channel_axis=channel_axis))

    examples = normal(3, 2, 3, 3, 3)
    expected = np.stack([numerical_gradient(loss(REFERENCE), x) for x in examples])
    assert_close_normwise(quick_jit(jax.vmap(jax.grad(loss(PRODUCT))))(examples), expected, 1e-4)


def test_grad_of_grad_through_3d_max_pooling():
    options = {"window": (2, 3, 2), "strides": (1, 2, 2), "padding": "SAME"}

    def penalty(x):
        return fnops.l2_loss(jax.grad(lambda x: fnops.l2_loss(fnops.max_pool(x, **options)))(x))

    # The inner gradient is x times the number of windows that each entry wins.
    examples = normal(2, 1, 3, 4, 4, 2)
    indices = pooling.argmax_pool(examples, **options)
    wins = pooling.scatter(np.ones(indices.shape), indices, examples.shape, [2, 3, 4])
    assert_close(jax.vmap(jax.grad(penalty))(examples), wins**2 * examples)
