"""Our numbers against recordings of real PyTorch, TensorFlow and optax."""

import jax
import jax.numpy as jnp
import pytest

import fnops
from tests.parity.fixtures import cotangent, load
from tests.support import assert_close, quick_jit

pytestmark = pytest.mark.extended

CASES = {
    f"{name}-{i}-{case.get('op', 'running')}": case
    for name in ("torch", "tensorflow", "torch_losses", "tensorflow_losses", "optax_losses")
    for i, case in enumerate(load(name))
}


def pool_and_unpool(x, window, spatial_shape, **layout):
    pooled = fnops.max_pool_with_indices(x, window, **layout)
    return fnops.max_unpool(*pooled, spatial_shape, **layout)


def batch_norm_with_moments(x, *affine, **options):
    return fnops.batch_norm(x, None, *affine, training=True, **options)


# Recordings whose inputs are not simply an op's first arguments.
ADAPTERS = {
    "linear_with_bias": lambda x, w, bias, **k: fnops.linear_cross_entropy(x, w, bias=bias, **k),
    "multiscale_of_two": lambda a, b, target: fnops.multiscale_endpoint_loss(
        [a, b], target, [0.3, 0.1]
    ),
    "tree_norm": lambda *leaves: fnops.tree.norm(leaves),
    "tree_clipped": lambda *leaves: fnops.tree.clip_by_norm(leaves, 1.5),
    "pool_and_unpool": pool_and_unpool,
    "batch_norm_with_moments": batch_norm_with_moments,
    "batch_norm_alone": lambda *inputs, **k: batch_norm_with_moments(*inputs, **k)[0],
    "group_norm_of_two": lambda x, *affine, **k: fnops.group_norm(x, 2, *affine, **k),
    "spectral_norm_from_ones": lambda weight: fnops.spectral_norm(weight, jnp.ones(5)),
}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "op" in case])
def test_outputs_and_gradients(name):
    case = CASES[name]
    op = ADAPTERS.get(case["op"]) or getattr(fnops, case["op"])

    def total(inputs):
        outputs = jax.tree.leaves(op(*inputs, **case["options"]))
        return jnp.sum(outputs[0] * cotangent(outputs[0].shape)), outputs

    results = quick_jit(jax.grad(total, has_aux=True))(case["inputs"])
    assert_close(results, (case["gradients"], case["outputs"]))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "stats" in case])
def test_three_training_steps_and_then_inference(name):
    case, stats = CASES[name], fnops.RunningStats.init(2)
    for i, (x, expected) in enumerate(zip(case["batches"], case["outputs"], strict=True)):
        y, stats = fnops.batch_norm(x, stats, training=i < 3, **case["options"])
        assert_close(y, expected)
    assert_close(stats, case["stats"])
