"""Ops whose reductions cross devices give one device's values and gradients, and gather nothing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P

import fnops
from tests import hlo
from tests.meshes.support import mesh_for, modes, on_mesh
from tests.support import assert_close, normal, quick_jit

pytestmark = pytest.mark.extended

DATA = P("data")
KEEP = np.array([0, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1], bool)  # The first shard has none.
X, LABELS = normal(16, 6), np.arange(16) * 5 % 24
KERNEL, BIAS = normal(6, 24, seed=1), normal(24, seed=2)


def check(mode, function, inputs, in_specs, out_specs, floats=1, may_move=0, **options):
    """Differentiates in the first `floats` inputs, and returns the program."""

    def with_gradients(run):
        def total(*x):
            outputs = run(*x)
            return sum(jnp.sin(y).sum() for y in jax.tree.leaves(outputs)), outputs

        return jax.grad(total, range(floats), has_aux=True)

    expected = quick_jit(with_gradients(functools.partial(function, None)))(*inputs)
    results, program = on_mesh(
        mode, function, inputs, in_specs, out_specs, after=with_gradients, **options
    )
    assert_close(results, expected, 1e-4)
    assert hlo.moved(program) <= may_move
    return program


@modes
def test_batch_norm_with_a_shard_wholly_masked(mode):
    def normalized(name, x, scale, keep):
        stats = fnops.RunningStats.init(6)
        return fnops.batch_norm(x, stats, scale, training=True, where=keep[:, None], axis_name=name)

    inputs = np.where(KEEP[:, None], X + 100, np.nan), BIAS[:6], KEEP
    check(mode, normalized, inputs, (DATA, P(), DATA), (DATA, P()), 2)


@modes
@pytest.mark.parametrize("reduction", ["sum", "mean", "weighted_mean"])
def test_reduce_loss_with_a_shard_wholly_masked(mode, reduction):
    def reduced(name, losses, weights, keep):
        return fnops.reduce_loss(
            losses, weights=weights, where=keep, reduction=reduction, axis_name=name
        )

    check(mode, reduced, (np.where(KEEP, X[:, 0], np.nan), X[:, 1] ** 2, KEEP), (DATA,) * 3, P(), 2)


SPLITS = {"batch": ("data", None), "classes": (None, "model"), "both": ("data", "model")}
OPTIONS = {"label_smoothing": 0.1, "z_loss": 0.01, "ignore_index": 5, "reduction": "mean"}


def by_split(split, mode):
    rows, classes = SPLITS[split]

    def names(inside):
        return {"axis_name": rows, "class_axis_name": classes} if inside else {}

    return rows, classes, names, mesh_for(mode, (2, 2), ("data", "model"))


@modes
@pytest.mark.parametrize("split", SPLITS)
def test_softmax_cross_entropy(mode, split):
    rows, classes, names, devices = by_split(split, mode)

    def loss(inside, logits, labels):
        return fnops.softmax_cross_entropy(logits, labels, **OPTIONS, **names(inside))

    check(mode, loss, (X @ KERNEL, LABELS), (P(rows, classes), P(rows)), P(), devices=devices)


@modes
@pytest.mark.parametrize("split", SPLITS)
def test_linear_cross_entropy(mode, split):
    rows, classes, names, devices = by_split(split, mode)

    def loss(inside, hidden, kernel, bias, labels):
        options = OPTIONS | names(inside)
        return fnops.linear_cross_entropy(
            hidden, kernel, labels, bias=bias, chunk_size=10, **options
        )

    specs = P(rows), P(None, classes), P(classes), P(rows)
    check(mode, loss, (X, KERNEL, BIAS, LABELS), specs, P(), 3, devices=devices)


@modes
def test_nt_xent_loss_gathers_only_its_negatives(mode):
    def loss(name, a, b, keep):
        return fnops.nt_xent_loss(a, b, where=keep, reduction="mean", axis_name=name)

    inputs = X, normal(16, 6, seed=3), KEEP
    check(mode, loss, inputs, (DATA,) * 3, P(), 2, may_move=2 * (2 * X.nbytes + 2 * KEEP.nbytes))


@modes
@pytest.mark.parametrize("chunk_size", [None, 8, 13, 1])
def test_vectorized_map(mode, chunk_size):
    def mapped(name, x, kernel):
        def layer(row):
            return jnp.tanh(row @ kernel)

        size = chunk_size and (max(chunk_size // 4, 1) if name else chunk_size)
        mean = fnops.vectorized_map(layer, x, chunk_size=size, reduce="mean", axis_name=name)
        return fnops.vectorized_map(layer, x, chunk_size=size), mean

    check(mode, mapped, (X, KERNEL), (DATA, P()), (DATA, P()), 2)


@modes
@pytest.mark.parametrize("chunk_size", [None, 8, 3])
def test_clipped_grad(mode, chunk_size):
    def loss(params, x, label):
        return fnops.softmax_cross_entropy(x @ params[0] + params[1], label)

    def clipped(name, params, x, labels, keep):
        run = fnops.clipped_grad(loss, 3.0, chunk_size=chunk_size, axis_name=name)
        return run(params, x, labels, where=keep)

    inputs = (KERNEL, BIAS), np.where(KEEP[:, None], X, np.nan), LABELS, KEEP
    results, program = on_mesh(mode, clipped, inputs, (P(), DATA, DATA, DATA), (P(), DATA))
    assert_close(results, clipped(None, *inputs), 1e-4)
    assert not hlo.moved(program)


@modes
def test_rows_that_cancel_are_multiplied_out_on_their_own_shard(mode):
    def siamese(kernel, a, b):
        return jnp.sum((a @ kernel - b @ kernel) * BIAS)

    def norms(_, kernel, a, b):
        return fnops.per_example_grad_norm(siamese)(kernel, a, b)

    twins = X + normal(*X.shape, seed=5) * np.where(KEEP, 1e-3, 1).astype("f4")[:, None]
    results, program = on_mesh(mode, norms, (KERNEL, X, twins), (P(), DATA, DATA), DATA)
    assert_close(results, np.linalg.norm(twins - X, axis=1) * np.linalg.norm(BIAS), 1e-3, atol=0)
    assert not hlo.moved(program)


@pytest.mark.parametrize("mode", ["auto", "explicit"])
def test_the_cpus_fast_paths_do_not_defeat_the_partitioner(mode):
    """At these sizes, pooling and normalization take other routes than in the contract table."""

    def layers(_, x):
        x = fnops.batch_norm(x, None, training=True)[0]
        x = fnops.group_norm(fnops.layer_norm(x), 4) + fnops.rms_norm(x)
        pooled = (
            fnops.max_pool(x, (3, 3), 2, "SAME"),
            fnops.max_pool(x, (9, 9), 1),
            fnops.avg_pool(x, (32, 32)),
        )
        return *pooled, fnops.norm(x), fnops.tree.clip_by_norm([x], 1.0)

    check(mode, layers, (normal(8, 32, 32, 256),), (DATA,), None)


def test_the_hlo_reader_sees_a_gather_and_counts_loop_trips():
    def gathering(name, x):
        return jax.lax.scan(lambda x, _: (x + jax.lax.all_gather(x, name)[1], None), x, length=3)[0]

    assert hlo.moved(on_mesh("shard_map", gathering, (X,), (DATA,), DATA)[1]) == 3 * X.nbytes
