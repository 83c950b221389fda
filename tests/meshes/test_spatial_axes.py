"""Images whose height, width or channels are split over mesh axes."""

import jax
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import fnops
from tests import hlo
from tests.support import (
    assert_close,
    assert_close_normwise,
    mesh,
    normal,
    quick_jit,
    value_and_pullback,
)

pytestmark = pytest.mark.extended
X = normal(2, 4, 4, 2)
STATS = np.zeros(2, np.float32), np.ones(2, np.float32)
OPS = {
    "max_pool": lambda x: fnops.max_pool(x, (3, 3), 2, "SAME"),
    "avg_pool": lambda x: fnops.avg_pool(x, (3, 99), 1, "SAME"),
    "lp_pool": lambda x: fnops.lp_pool(x, (3, 3), 2, "SAME"),
    "max_unpool": lambda x: fnops.max_unpool(*fnops.max_pool_with_indices(x, (2, 2)), (4, 4)),
    "adaptive_avg_pool": lambda x: fnops.adaptive_avg_pool(x, (3, 1)),
    "batch_norm": lambda x: fnops.batch_norm(x, STATS, training=True, where=X > -1)[0],
    "group_norm": lambda x: fnops.group_norm(x, 1),
    "local_response_norm": lambda x: fnops.local_response_norm(x, 9),
    "sobel_magnitude": fnops.sobel_magnitude,
    "multiscale_endpoint_loss": lambda x: fnops.multiscale_endpoint_loss([X[:, 1:, 1:]], x, [1]),
}


def place(x, *spec):
    devices = mesh((2, 2), ("a", "b"), AxisType.Explicit)
    return jax.device_put(x, NamedSharding(devices, P(*spec)))


# Pooling treats channels as a batch axis, which the contracts shard. So most ops take one layout.
IMAGE_SPLIT, CHANNEL_SPLIT = (None, "a", "b"), (None, "a", None, "b")
ACROSS_CHANNELS = ("max_unpool", "batch_norm", "group_norm", "local_response_norm")
CASES = [(name, CHANNEL_SPLIT if name in ACROSS_CHANNELS else IMAGE_SPLIT) for name in OPS]
CASES.append(("group_norm", IMAGE_SPLIT))


@pytest.mark.parametrize(("name", "spec"), CASES, ids=str)
def test_values_and_gradients_are_one_devices(name, spec):
    op = OPS[name]
    weights = normal(*jax.eval_shape(op, X).shape, seed=1)

    def run(x):
        return value_and_pullback(lambda x: (op(x) * weights).sum(), x, 1)

    x = place(X, *spec)
    with jax.set_mesh(x.sharding.mesh):
        results = run(x)
    assert_close_normwise(results, run(X), 1e-4)


def test_targets_follow_the_predictions():
    targets = 1 / (1 + np.exp(X))
    for spec in ("a",), (None, "b", "a"):
        losses = fnops.sigmoid_cross_entropy(place(X, "a", "b"), place(targets, *spec))
        assert_close(losses, fnops.sigmoid_cross_entropy(X, targets))


def test_the_second_view_alone_is_split():
    a, b = normal(4, 3), normal(4, 3, seed=1)
    assert_close(fnops.nt_xent_loss(a, place(b, "a")), fnops.nt_xent_loss(a, b))


def test_splits_that_conflict_are_refused_by_name():
    with pytest.raises(ValueError, match=r"^cosine_similarity: Explicit .* `b` float32\[2,4@b"):
        fnops.cosine_similarity(place(X, None, "a"), place(X, None, "b"))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_local_response_norm_gathers_no_axis_after_the_channels(kind):
    def total(x):
        return fnops.local_response_norm(x, 3, alpha=1.0, channel_axis=1).sum()

    x = normal(2, 4, 3, 8)
    split = jax.device_put(x, NamedSharding(mesh(kind=kind), P(None, None, None, "data")))
    with jax.set_mesh(split.sharding.mesh):
        program = quick_jit(jax.grad(total)).lower(split).compile()
        gradient = program(split)
    assert not hlo.moved(program)
    assert_close_normwise(gradient, quick_jit(jax.grad(total))(x))
