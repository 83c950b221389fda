"""Every op on four CPU devices."""

import chex
import jax
import pytest
from jax import P
from jax.sharding import AbstractMesh, AxisType, NamedSharding

from tests import hlo
from tests.contracts import harness as h
from tests.support import assert_close_normwise, mesh, quick_jit

pytestmark = pytest.mark.extended


def batch_specs(row):
    return tuple(P("data") if i < row.batched else P() for i in range(len(row.inputs)))


@h.rows(costly=True)
def test_shard_map_with_a_problem_per_device(row):
    """The batched inputs differ between devices, and the others are replicated."""
    calls = [[*inputs[: row.batched], *row.inputs[row.batched :]] for inputs in h.variants(row, 4)]
    inputs = *h.stack(calls)[: row.batched], *row.inputs[row.batched :]

    @jax.shard_map(mesh=mesh(), in_specs=batch_specs(row), out_specs=P("data"))
    def sharded(*inputs):
        inputs = *(x[0] for x in inputs[: row.batched]), *inputs[row.batched :]
        results = h.product(row)(*inputs), h.gradient(row, h.product(row))(*inputs)[0]
        return [y[None] for y in jax.tree.leaves(results)]

    alone = h.plain(row)
    expected = [[*values, gradients[0]] for values, gradients in (alone(*call) for call in calls)]
    assert_close_normwise(quick_jit(sharded)(*inputs), h.stack(expected), 1e-4)


@h.rows(lambda row: row.across)
def test_axis_name_gives_one_devices_values_and_gradients(row):
    check_axis_name(row, check_vma=True)


@h.rows(lambda row: row.across, costly=True)
def test_axis_name_without_check_vma(row):
    check_axis_name(row, check_vma=False)


def check_axis_name(row, check_vma):
    sharded = jax.shard_map(
        h.product(row, axis_name="data"),
        mesh=mesh(),
        in_specs=batch_specs(row),
        out_specs=[P("data") if batched else P() for batched in row.across],
        check_vma=check_vma,
    )
    expected = h.derivatives(row)[:2]
    assert_close_normwise(h.values_and_gradients(row, sharded)(*row.inputs), expected, 1e-4)


@h.rows()
def test_a_batch_on_an_auto_axis_is_not_gathered(row):
    check_sharded_batch(row, AxisType.Auto)


@h.rows(costly=True)
def test_a_batch_on_an_explicit_axis_is_not_gathered(row):
    check_sharded_batch(row, AxisType.Explicit)


def check_sharded_batch(row, kind):
    expected = h.derivatives(row)[:2]
    devices = mesh(kind=kind)
    inputs = jax.device_put(row.inputs, tuple(NamedSharding(devices, s) for s in batch_specs(row)))
    with jax.set_mesh(devices):
        program = h.values_and_gradients(row, h.product(row)).lower(*inputs).compile()
        assert_close_normwise(program(*inputs), expected, 1e-4)
    assert row.gathers or not hlo.moved(program)


@h.rows(costly=True)
def test_an_explicit_mesh_may_have_one_device(row):
    """As `jax.make_mesh` gives on a machine with one GPU."""
    devices = AbstractMesh((1,), ("data",), (AxisType.Explicit,))
    inputs = [
        jax.ShapeDtypeStruct(x.shape, "float32", sharding=NamedSharding(devices, spec))
        for x, spec in zip(row.inputs, batch_specs(row), strict=True)
    ]
    with jax.sharding.use_abstract_mesh(devices):
        results = h.values_and_gradients(row, h.product(row)).eval_shape(*inputs)
    chex.assert_trees_all_equal_shapes(results, h.plain(row).eval_shape(*row.inputs))


@h.rows(lambda row: not row.rounds_to_input)  # Their sharding is up to the user's function.
def test_any_other_axis_may_be_explicitly_sharded(row):
    """This only traces, which is where Explicit axes refuse a program."""
    function = h.values_and_gradients(row, h.product(row))
    expected = function.eval_shape(*row.inputs)
    for axis, size in list(enumerate(row.inputs[0].shape))[min(row.batched, 1) :]:
        devices = AbstractMesh((size,), ("model",), (AxisType.Explicit,))
        sharding = NamedSharding(devices, P(*[None] * axis, "model"))
        first = jax.ShapeDtypeStruct(row.inputs[0].shape, "float32", sharding=sharding)
        with jax.sharding.use_abstract_mesh(devices):
            chex.assert_trees_all_equal_shapes(
                function.eval_shape(first, *row.inputs[1:]), expected
            )
