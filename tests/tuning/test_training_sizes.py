"""The GPU benchmarks' work, tuned against plain. On a CPU its large sizes are divided by 256."""

import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnops
from benchmarks.gpu.table import FAMILIES
from tests.contracts.table import ROWS

pytestmark = pytest.mark.gpu

ON_CPU = jax.default_backend() == "cpu"
SHRINK = 256 if ON_CPU else 8  # The workers of pytest share one GPU.
WORKS = [work for family in FAMILIES.values() for work in family(SHRINK)]


def test_every_public_op_is_priced():
    priced = {re.match(r"(?:optim\.|tree\.)?\w+", work.name)[0] for work in WORKS}
    prefix = r"fnops\.(distributions\.|bijectors\.)?"
    assert {re.sub(prefix, "", row.name.split()[0]) for row in ROWS} - priced == set()


# A GPU runs all the work that has a floor. A CPU runs one piece for each kind of tuned code.
CPU_SAMPLE = [
    r"max_pool 3x3",
    r"layer_norm, .* 4096\), forward",
    r"group_norm",
    r"softmax_cross_entropy, .* 128256",
    r"linear_cross_entropy, mean, .* 128256",
    r"optim\.lamb",
    r"tree\.clip_by_norm",
    r"clipped_grad",
]


def compared_works():
    works = [work for work in WORKS if work.floor]
    if not ON_CPU:
        return works
    return [next(work for work in works if re.match(name, work.name)) for name in CPU_SAMPLE]


def make_arguments(program):
    """On a CPU, NumPy draws the numbers. Compiling JAX's generator would take most of the time."""
    if not ON_CPU:
        return jax.jit(program.arguments)()
    rng = np.random.default_rng(0)

    def normal(key, shape, dtype):
        return rng.standard_normal(shape, np.float32).astype(dtype)

    with mock.patch.object(jax.random, "normal", normal):
        return jax.device_put(program.arguments())


def flat_leaves(tree):
    return [np.asarray(leaf, np.float32).ravel() for leaf in jax.tree.leaves(tree)]


@pytest.mark.extended
@pytest.mark.optimized
@pytest.mark.parametrize("work", compared_works(), ids=lambda work: work.name)
def test_tuned_against_plain(work):
    program, results = work.programs["fnops"], []
    with jax.default_matmul_precision(None), jax.numpy_rank_promotion("allow"):
        arguments = make_arguments(program)
        for name in "gpu", "reference":
            with fnops.implementation(name):
                result = jax.jit(program.function)(*arguments)
            if program.donates:  # An optimizer's step is small beside the weights, so compare it.
                pairs = zip(flat_leaves(result[0]), flat_leaves(arguments[0][0]), strict=True)
                result = [new - old for new, old in pairs]
            results.append(flat_leaves(result))
    if "clipped_grad" in work.name:
        results = [[np.concatenate(leaves)] for leaves in results]
    for tuned, plain in zip(*results, strict=True):
        error = np.linalg.norm(np.float64(tuned - plain))
        assert error <= float(jnp.finfo("bfloat16").eps) * np.linalg.norm(np.float64(plain))
