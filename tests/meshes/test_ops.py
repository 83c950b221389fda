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
from tests.support import assert_close, assert_close_normwise, normal

pytestmark = pytest.mark.extended

DATA = P("data")
KEEP = np.array([0, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1], bool)  # The first shard has none.
X, LABELS = normal(16, 6), np.arange(16) * 5 % 24
KERNEL, BIAS = normal(6, 24, seed=1), normal(24, seed=2)


def with_gradients(function, floats):
    """Gives the gradients in the first `floats` inputs, and the outputs."""

    def total(*inputs):
        outputs = function(*inputs)
        return sum(jnp.sin(y).sum() for y in jax.tree.leaves(outputs)), outputs

    return jax.grad(total, range(floats), has_aux=True)


@functools.cache
def one_device_program(function, floats):
    return jax.jit(with_gradients(functools.partial(function, None), floats))


def check(mode, function, inputs, *specs, floats=1, may_move=0, devices=None, **options):
    """Compares `function(axis_name, *inputs)` on a mesh and on one device.

    Only the call on the mesh gets `options`, so that all cases share one program for one device.
    """
    with fnops.implementation("auto"):
        expected = one_device_program(function, floats)(*inputs)
    after = functools.partial(with_gradients, floats=floats)
    results, program = on_mesh(
        mode, functools.partial(function, **options), inputs, *specs, after=after, devices=devices
    )
    assert_close_normwise(results, expected, 1e-4)
    assert hlo.moved(program) <= may_move


def batch_norm(name, x, scale, keep):
    stats = fnops.RunningStats.init(6)
    return fnops.batch_norm(x, stats, scale, training=True, where=keep[:, None], axis_name=name)


@modes
def test_batch_norm_with_a_shard_wholly_masked(mode):
    inputs = np.where(KEEP[:, None], X + 100, np.nan), BIAS[:6], KEEP
    check(mode, batch_norm, inputs, (DATA, P(), DATA), (DATA, P()), floats=2)


def reductions(name, losses, weights, keep):
    reduce = functools.partial(fnops.reduce_loss, weights=weights, where=keep, axis_name=name)
    return [reduce(losses, reduction=kind) for kind in ("sum", "mean", "weighted_mean")]


@modes
def test_reduce_loss_with_a_shard_wholly_masked(mode):
    inputs = np.where(KEEP, X[:, 0], np.nan), X[:, 1] ** 2, KEEP
    check(mode, reductions, inputs, (DATA,) * 3, P(), floats=2)


OPTIONS = {"label_smoothing": 0.1, "z_loss": 0.01, "ignore_index": 5, "reduction": "mean"}


def on_grid(mode, rows):
    """Options of `check` for a 2 x 2 mesh that splits the classes, and the tokens by `rows`."""
    names = {"axis_name": rows, "class_axis_name": "model"} if mode == "shard_map" else {}
    return {"devices": mesh_for(mode, (2, 2), ("data", "model")), **names}


def softmax_loss(_, logits, labels, **names):
    return fnops.softmax_cross_entropy(logits, labels, **OPTIONS, **names)


@modes
def test_softmax_cross_entropy(mode):
    specs = P("data", "model"), DATA
    check(mode, softmax_loss, (X @ KERNEL, LABELS), specs, P(), **on_grid(mode, "data"))


def soft_label_loss(_, logits, class_weights, labels, **names):
    options = OPTIONS | {"ignore_index": None, "reduction": "weighted_mean"}
    return fnops.softmax_cross_entropy(
        logits, labels, class_weights=class_weights, **options, **names
    )


@pytest.mark.parametrize(("mode", "implementation"), [("auto", "gpu"), ("shard_map", "auto")])
def test_softmax_cross_entropy_of_probabilities(mode, implementation):
    inputs = X @ KERNEL, 1 + BIAS**2, np.abs(normal(16, 24, seed=3))
    specs = P("data", "model"), P("model"), P("data", "model")
    with fnops.implementation(implementation):
        check(mode, soft_label_loss, inputs, specs, P(), floats=2, **on_grid(mode, "data"))


def head_loss(_, hidden, kernel, bias, labels, **names):
    options = OPTIONS | names
    return fnops.linear_cross_entropy(hidden, kernel, labels, bias=bias, chunk_size=10, **options)


@pytest.mark.parametrize(
    ("mode", "rows", "implementation"),
    [
        ("auto", "data", "auto"),
        ("auto", None, "gpu"),
        ("explicit", "data", "auto"),
        ("explicit", None, "gpu"),
        ("shard_map", "data", "auto"),
    ],
)
def test_linear_cross_entropy(mode, rows, implementation):
    """The contract table covers a mesh that splits only the tokens."""
    inputs, specs = (X, KERNEL, BIAS, LABELS), (P(rows), P(None, "model"), P("model"), P(rows))
    with fnops.implementation(implementation):
        check(mode, head_loss, inputs, specs, P(), floats=3, **on_grid(mode, rows))


def other_head_losses(_, hidden, kernel, class_weights, labels, axis_name=None, **names):
    options = {"soft_cap": 5.0, "chunk_size": 10, **names}
    stats = fnops.linear_token_stats(hidden, kernel, labels, ignore_index=5, **options)
    options |= {"axis_name": axis_name, "reduction": "weighted_mean"}
    teacher = hidden[:, :4], kernel[2:]
    return [
        *(fnops.reduce_loss(x, axis_name=axis_name) for x in stats),
        fnops.linear_cross_entropy(hidden, kernel, labels, class_weights=class_weights, **options),
        fnops.linear_cross_entropy(hidden, kernel, jnp.cos(hidden @ kernel) + 1, **options),
        *(
            fnops.linear_distillation_loss(hidden, kernel, *teacher, kind=kind, **options)
            for kind in ("kl", "js")
        ),
    ]


@modes
def test_other_losses_of_a_head(mode):
    inputs, specs = (X, KERNEL, 1 + BIAS**2, LABELS), (DATA, P(None, "model"), P("model"), DATA)
    class_weights = 2 * BIAS.nbytes  # They are gathered to look the labels up.
    check(
        mode,
        other_head_losses,
        inputs,
        specs,
        P(),
        floats=3,
        may_move=class_weights,
        **on_grid(mode, "data"),
    )


@pytest.mark.parametrize("shape", [(4, 1), (1, 4), (1, 1)])
def test_a_head_on_explicit_axes_of_size_1(shape):
    """A program for a grid must also run where an axis of it has one device."""
    inputs, specs = (X, KERNEL, 1 + BIAS**2, LABELS), (DATA, P(None, "model"), P("model"), DATA)
    devices = mesh_for("explicit", shape, ("data", "model"))
    options = {"floats": 3, "may_move": 2 * BIAS.nbytes, "devices": devices}
    check("explicit", other_head_losses, inputs, specs, P(), **options)


def test_split_classes_move_no_more_under_auto_axes():
    def loss(hidden, kernel):
        return fnops.linear_cross_entropy(hidden, kernel, 7, reduction="mean")

    def communicated(mode):
        devices = mesh_for(mode)
        shapes = [
            jax.ShapeDtypeStruct(shape, "f4", sharding=jax.NamedSharding(devices, spec))
            for shape, spec in [((4096, 256), P()), ((256, 32000), P(None, "data"))]
        ]
        with jax.set_mesh(devices):
            program = jax.jit(jax.grad(loss, (0, 1))).lower(*shapes).compile()
        return sum(collective.bytes for collective in hlo.collectives(program))

    assert communicated("auto") <= communicated("explicit") < 1.05 * 4096 * 256 * 4


def test_linear_cross_entropy_without_check_vma():
    sharded = jax.shard_map(
        functools.partial(head_loss, None, axis_name="data", class_axis_name="model"),
        mesh=mesh_for("shard_map", (2, 2), ("data", "model")),
        in_specs=(DATA, P(None, "model"), P("model"), DATA),
        out_specs=P(),
        check_vma=False,
    )
    programs = jax.jit(with_gradients(sharded, 3)), one_device_program(head_loss, 3)
    assert_close_normwise(*(program(X, KERNEL, BIAS, LABELS) for program in programs))


def nt_xent_loss(name, a, b, keep):
    return fnops.nt_xent_loss(a, b, where=keep, reduction="mean", axis_name=name)


@modes
def test_nt_xent_loss_gathers_only_its_negatives(mode):
    inputs, negatives = (X, normal(16, 6, seed=3), KEEP), 2 * X.nbytes + 2 * KEEP.nbytes
    check(mode, nt_xent_loss, inputs, (DATA,) * 3, P(), floats=2, may_move=2 * negatives)


def mapped_layer(name, x, kernel, chunk_size=None):
    def layer(row):
        return jnp.tanh(row @ kernel)

    mean = fnops.vectorized_map(layer, x, chunk_size=chunk_size, reduce="mean", axis_name=name)
    return fnops.vectorized_map(layer, x, chunk_size=chunk_size), mean


# The chunks divide the batch, leave a remainder, or are smaller than the number of shards.
@pytest.mark.parametrize(
    ("mode", "chunk_size"),
    [
        ("auto", 8),
        ("auto", 13),
        ("explicit", 13),
        ("explicit", 1),
        ("shard_map", 2),
        ("shard_map", 3),
    ],
)
def test_vectorized_map(mode, chunk_size):
    specs = (DATA, P()), (DATA, P())
    check(mode, mapped_layer, (X, KERNEL), *specs, floats=2, chunk_size=chunk_size)


def clipped_grad(name, params, x, labels, keep, chunk_size=None):
    def loss(params, x, label):
        return fnops.softmax_cross_entropy(x @ params[0] + params[1], label)

    run = fnops.clipped_grad(loss, 3.0, chunk_size=chunk_size, axis_name=name)
    return run(params, x, labels, where=keep)


clipped_grad_on_one_device = jax.jit(functools.partial(clipped_grad, None))


@pytest.mark.parametrize(
    ("mode", "chunk_size", "implementation"),
    [
        ("auto", 3, "auto"),
        ("auto", None, "gpu"),
        ("explicit", None, "auto"),
        ("explicit", 8, "gpu"),
        ("shard_map", 3, "auto"),
    ],
)
def test_clipped_grad(mode, chunk_size, implementation):
    inputs = (KERNEL, BIAS), np.where(KEEP[:, None], X, np.nan), LABELS, KEEP
    function = functools.partial(clipped_grad, chunk_size=chunk_size)
    with fnops.implementation(implementation):
        results, program = on_mesh(mode, function, inputs, (P(), DATA, DATA, DATA), (P(), DATA))
    assert_close_normwise(results, clipped_grad_on_one_device(*inputs), 1e-4)
    assert not hlo.moved(program)


@modes
def test_rows_that_cancel_are_multiplied_out_on_their_own_shard(mode):
    def siamese(kernel, a, b):
        return jnp.sum((a @ kernel - b @ kernel) * BIAS)

    def norms(_, kernel, a, b):
        return fnops.per_example_grad_norm(siamese)(kernel, a, b)

    twins = X + normal(*X.shape, seed=5) * np.where(KEEP, 1e-3, 1).astype("f4")[:, None]
    results, program = on_mesh(mode, norms, (KERNEL, X, twins), (P(), DATA, DATA), DATA)
    assert_close(results, np.linalg.norm(twins - X, axis=1) * np.linalg.norm(BIAS), 1e-3)
    assert not hlo.moved(program)


def large_layers(_, x):
    x = fnops.batch_norm(x, None, training=True)[0]
    x = fnops.group_norm(fnops.layer_norm(x), 4) + fnops.rms_norm(x)
    pooled = (
        fnops.max_pool(x, (3, 3), 2, "SAME"),
        fnops.max_pool(x, (9, 9), 1),
        fnops.avg_pool(x, (32, 32)),
    )
    return *pooled, fnops.norm(x), fnops.tree.clip_by_norm([x], 1.0)


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("mode", "implementation"), [("auto", "auto"), ("explicit", "auto"), ("auto", "gpu")]
)
def test_fast_paths_do_not_defeat_the_partitioner(mode, implementation):
    """At these sizes, pooling and normalization take other routes than in the contract table."""
    with fnops.implementation(implementation):
        check(mode, large_layers, (normal(8, 32, 32, 256),), (DATA,), None)


def test_the_hlo_reader_sees_a_gather_and_counts_loop_trips():
    def gathering(name, x):
        return jax.lax.scan(lambda x, _: (x + jax.lax.all_gather(x, name)[1], None), x, length=3)[0]

    assert hlo.moved(on_mesh("shard_map", gathering, (X,), (DATA,), DATA)[1]) == 3 * X.nbytes
