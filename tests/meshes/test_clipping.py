"""Clipping through stacked layers and a tied fused head, with the batch and the weights sharded."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax

import fnops
from tests import hlo
from tests.loops.support import by_vmap, either_plan  # noqa: F401
from tests.meshes.support import mesh_for, placed
from tests.support import assert_close, assert_close_normwise, normal, quick_jit

pytestmark = pytest.mark.extended

PARAMS = {
    "bias": normal(2, 8),
    "stack": normal(2, 8, 8, seed=1) / 3,
    "table": normal(20, 8, seed=2),
}
TOKENS, FROZEN = np.random.default_rng(0).integers(20, size=(8, 2)), normal(8, 8, seed=3) / 3
KEEP, GROUPS = (
    np.arange(8) > 0,
    {"table": fnops.tree.include("table"), "rest": fnops.tree.exclude("table")},
)
WHOLE = dict.fromkeys(PARAMS, P())
BY_DATA = {"bias": P(None, "data"), "stack": P(None, "data"), "table": P("data")}
BY_MODEL = {"bias": P(None, "model"), "stack": P(None, None, "model"), "table": P("model")}


def whole(x):
    """With Explicit axes, a model must say where its products go. This one gathers its weights."""
    return jax.sharding.reshard(x, P()) if any(jax.typeof(x).sharding.spec) else x


def loss(params, tokens, shared=FROZEN):
    @jax.checkpoint
    def block(x, layer):
        return jnp.tanh(x @ whole(layer[0]) + whole(layer[1])[None]) @ shared, None

    table = whole(params["table"])
    x = lax.scan(
        block,
        table.at[tokens].get(
            out_sharding=P() if jax.typeof(table).sharding.mesh.explicit_axes else None
        ),
        (params["stack"], params["bias"]),
    )[0]
    return fnops.linear_cross_entropy(x, table.T, tokens[::-1], chunk_size=8, reduction="sum")


@functools.cache
def expected():
    _, _, grads = by_vmap(loss, PARAMS, TOKENS)
    squares = {name: (g * g).reshape(8, -1).sum(1) for name, g in grads.items()}
    norms = {
        "table": np.sqrt(squares["table"]),
        "rest": np.sqrt(squares["bias"] + squares["stack"]),
    }
    scales = {name: KEEP / (norms["table" if name == "table" else "rest"] + 0.01) for name in grads}
    sums = {name: np.tensordot(scales[name], g, 1) for name, g in grads.items()}
    return sums, {name: KEEP * x for name, x in norms.items()}


@pytest.mark.parametrize(
    ("mode", "specs", "chunk_size", "implementation", "either_plan"),
    [
        ("auto", WHOLE, None, "gpu", "replays"),
        ("auto", BY_MODEL, 4, "cpu", "keeps factors"),
        ("explicit", BY_DATA, None, "gpu", "replays"),
        ("explicit", BY_MODEL, 4, "auto", "keeps factors"),
        ("shard_map", WHOLE, 3, "cpu", "replays"),
        ("shard_map", WHOLE, None, "gpu", "keeps factors"),
    ],
    indirect=["either_plan"],
)
def test_against_vmap(mode, specs, chunk_size, implementation, either_plan):  # noqa: F811
    devices = mesh_for(mode, (2, 2), ("data", "model"))
    options = {"groups": GROUPS, "kind": "automatic", "dtype": "float32", "chunk_size": chunk_size}
    axis_name = "data" if mode == "shard_map" else None
    clip = fnops.clipped_grad(functools.partial(loss), 1.0, axis_name=axis_name, **options)

    def run(params, tokens, keep, frozen):
        total, info = clip(params, tokens, where=keep, shared=frozen)
        return total, info.norms

    in_specs = specs, P("data"), P("data"), P()
    if mode == "shard_map":
        run = jax.shard_map(run, mesh=devices, in_specs=in_specs, out_specs=(specs, P("data")))
    inputs = placed((PARAMS, TOKENS, KEEP, FROZEN), in_specs, devices)
    with jax.set_mesh(devices), fnops.implementation(implementation):
        program = quick_jit(run).lower(*inputs).compile()
        total, norms = program(*inputs)
    assert_close_normwise(total, expected()[0], 1e-4)
    assert_close(norms, expected()[1], 1e-4)
    if mode == "explicit":
        assert all(
            total[x].sharding.is_equivalent_to(inputs[0][x].sharding, total[x].ndim) for x in total
        )
    if specs is WHOLE:
        assert not hlo.moved(program)
