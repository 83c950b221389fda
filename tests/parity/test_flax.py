"""The rows of the porting guide for flax."""

import flax.linen as nn
import jax
import pytest

import fnops
from tests.support import assert_close, assert_close_normwise, normal, value_and_pullback

pytestmark = pytest.mark.extended

X = normal(2, 5, 4, 6) / 300  # So small that `eps` shows.


def applied(layer):
    return lambda x: layer.apply(layer.init(jax.random.key(0), X), x)


PAIRS = {
    "max_pool": (lambda x: nn.max_pool(x, (2, 2)), lambda x: fnops.max_pool(x, (2, 2), 1)),
    "avg_pool": (
        lambda x: nn.avg_pool(x, (3, 3), padding="SAME"),
        lambda x: fnops.avg_pool(x, (3, 3), 1, "SAME", count_include_pad=True),
    ),
    "rms_norm": (applied(nn.RMSNorm()), fnops.rms_norm),
    "layer_norm": (applied(nn.LayerNorm()), lambda x: fnops.layer_norm(x, eps=1e-6)),
    "group_norm": (applied(nn.GroupNorm(2)), lambda x: fnops.group_norm(x, 2, eps=1e-6)),
    "instance_norm": (applied(nn.InstanceNorm()), lambda x: fnops.instance_norm(x, eps=1e-6)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_values_and_gradients(name):
    cotangent = normal(*jax.eval_shape(PAIRS[name][1], X).shape, seed=1)
    compare = assert_close if "pool" in name else assert_close_normwise  # A mean is subtracted.
    compare(*(value_and_pullback(f, X, cotangent) for f in PAIRS[name]))


@pytest.mark.parametrize("x", [X, 300 * X], ids=["small", "large"])
def test_batch_norm(x):
    layer = nn.BatchNorm(use_running_average=False)
    apply = jax.jit(
        lambda x: layer.apply(layer.init(jax.random.key(0), x), x, mutable="batch_stats")
    )
    y, state = apply(x)
    assert_close(fnops.batch_norm(x, fnops.RunningStats.init(6), training=True), (y, state))
