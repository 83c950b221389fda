"""One way to run a function on four devices in each of JAX's three modes."""

import jax
import pytest
from jax.sharding import AxisType, NamedSharding

from tests.support import mesh, quick_jit

modes = pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])


def mesh_for(mode, shape=(4,), names=("data",)):
    return mesh(shape, names, AxisType.Explicit if mode == "explicit" else AxisType.Auto)


def placed(tree, specs, devices):
    """`specs` is a prefix of `tree`."""
    return jax.tree.map(
        lambda spec, x: jax.device_put(x, NamedSharding(devices, spec)), specs, tree
    )


def on_mesh(mode, function, inputs, in_specs, out_specs, name="data", devices=None, after=None):
    """The results and program of `function(axis_name, *inputs)`, passed through `after`."""
    devices = devices or mesh_for(mode)
    if mode == "shard_map":
        run = jax.shard_map(
            lambda *x: function(name, *x), mesh=devices, in_specs=in_specs, out_specs=out_specs
        )
    else:
        run = jax.tree_util.Partial(function, None)
    inputs = placed(inputs, in_specs, devices)
    with jax.set_mesh(devices):
        program = quick_jit(after(run) if after else lambda *x: run(*x)).lower(*inputs).compile()
        return program(*inputs), program
