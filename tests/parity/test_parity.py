"""Our numbers against recordings of real PyTorch, TensorFlow and optax."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnops
from tests.contracts.table import REFERENCE
from tests.parity.fixtures import cotangent, load
from tests.support import assert_close, assert_close_normwise, quick_jit

pytestmark = pytest.mark.extended

CASES = {
    f"{name}-{i}-{case.get('op', 'running')}": case
    for name in ("torch", "tensorflow", "torch_losses", "tensorflow_losses", "optax_losses")
    for i, case in enumerate(load(name))
}
# Recordings whose inputs are not simply an op's first arguments. `ops` is fnops or the reference.
ADAPTERS = {
    "linear_with_bias": lambda ops, x, w, b, **k: ops.linear_cross_entropy(x, w, bias=b, **k),
    "multiscale_of_two": lambda ops, a, b, target: ops.multiscale_endpoint_loss(
        [a, b], target, [0.3, 0.1]
    ),
    "tree_norm": lambda ops, *leaves: ops.tree.norm(leaves),
    "tree_clipped": lambda ops, *leaves: ops.tree.clip_by_norm(leaves, 1.5),
    "pool_and_unpool": lambda ops, x, window, spatial_shape, **k: ops.max_unpool(
        *ops.max_pool_with_indices(x, window, **k), spatial_shape, **k
    ),
    "batch_norm_with_moments": lambda ops, x, *affine, **k: ops.batch_norm(
        x, None, *affine, training=True, **k
    ),
    "batch_norm_alone": lambda ops, x, *affine, **k: ops.batch_norm(
        x, None, *affine, training=True, **k
    )[0],
    "group_norm_of_two": lambda ops, x, *affine, **k: ops.group_norm(x, 2, *affine, **k),
    "spectral_norm_from_ones": lambda ops, weight: ops.spectral_norm(weight, np.ones(5, "f4")),
}


def outputs_of(ops, case, inputs):
    if adapter := ADAPTERS.get(case["op"]):
        return jax.tree.leaves(adapter(ops, *inputs, **case["options"]))
    options = dict(case["options"])
    labels = [options.pop(key) for key in ("labels", "targets") if key in options]
    return jax.tree.leaves(getattr(ops, case["op"])(*inputs, *map(np.asarray, labels), **options))


def assert_outputs(outputs, case):
    """Normalizing subtracts a mean, and PyTorch loses digits of its smallest losses."""
    cancels = re.match(r"(batch|group|instance|layer)_norm|sigmoid_focal|linear", case["op"])
    (assert_close_normwise if cancels else assert_close)(outputs, case["outputs"])


def split_cases():
    """The recordings to compile, and those that vary only what other recordings already vary.

    The second kind is compared with the NumPy reference, which the other tests hold fnops to.
    """
    compiled, repeats, seen = [], [], {}
    for name, case in CASES.items():
        if "op" not in case:
            continue
        op, options = case["op"], case["options"]
        earlier = seen.setdefault((name.split("-")[0], op), [])
        if (
            "cross_entropy" in op or op == "linear_with_bias"
        ):  # Their means have rules of their own.
            is_repeat = options.get("reduction") == "sum" or (
                options.get("reduction") == "none" and options.get("label_smoothing") == 0
            )
        elif "reduction" in options:  # One mechanism reduces all the other losses.
            is_repeat = bool(earlier) and options["reduction"] != "none"
        else:  # Pooling and normalization are recorded over a grid of ranks and layouts.
            is_repeat = ("pool" in op or "channel_axis" in options) and len(earlier) % 3 > 0
        earlier.append(name)
        (repeats if is_repeat else compiled).append(name)
    return compiled, repeats


COMPILED, REPEATS = split_cases()


@pytest.mark.parametrize("name", COMPILED)
def test_outputs_and_gradients(name):
    case = CASES[name]

    def total(inputs):
        outputs = outputs_of(fnops, case, inputs)
        return jnp.sum(outputs[0] * cotangent(outputs[0].shape)), outputs

    gradients, outputs = quick_jit(jax.grad(total, has_aux=True))(case["inputs"])
    assert_outputs(outputs, case)
    assert_close_normwise(gradients, case["gradients"])  # The cotangent has both signs.


@pytest.mark.parametrize("name", REPEATS)
def test_outputs_of_the_reference(name):
    case = CASES[name]
    assert_outputs(outputs_of(REFERENCE, case, case["inputs"]), case)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "stats" in case])
def test_three_training_steps_and_then_inference(name):
    case, stats = CASES[name], fnops.RunningStats.init(2)
    for i, (x, expected) in enumerate(zip(case["batches"], case["outputs"], strict=True)):
        y, stats = fnops.batch_norm(x, stats, training=i < 3, **case["options"])
        assert_close_normwise(y, expected)
    assert_close(stats, case["stats"])
