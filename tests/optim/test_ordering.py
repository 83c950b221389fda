"""Large leaves are updated one after another on one CPU device, and in parallel elsewhere."""

import jax
import numpy as np
import optax
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import optim
from fnops._tuning.placement import false_after
from tests.reference import optimizers as reference
from tests.support import assert_close, float64, mesh, normal

PARAMS = [6 + normal(256, 256, seed=i) for i in range(4)]
GRADIENTS = [normal(256, 256, seed=i + 4) for i in range(4)]


def step_of(optimizer):
    def step(params, state, gradients):
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    return step


def reference_step(name, w, g):
    return getattr(reference, name)(float64(w), float64(g[None]), [0.1])


@pytest.mark.parametrize("name", ["lamb", "lars"])
def test_one_cpu_reuses_one_buffer_and_leaves_stay_independent(name):
    optimizer = getattr(optim, name)(0.1)

    def arguments(gradients):
        inputs = PARAMS, optimizer.init(PARAMS), gradients
        return jax.device_put(jax.tree.map(np.array, inputs), jax.devices("cpu")[0])

    step = jax.jit(step_of(optimizer), donate_argnums=(0, 1))
    program = step.lower(*arguments(GRADIENTS)).compile()
    assert program.memory_analysis().temp_size_in_bytes <= 2 * PARAMS[0].nbytes
    clean, _ = program(*arguments(GRADIENTS))
    assert_close(clean, [reference_step(name, *x) for x in zip(PARAMS, GRADIENTS, strict=True)])

    # A NaN in one leaf does not pass to the leaves that wait for it.
    with_nan, _ = program(*arguments([GRADIENTS[0] * np.nan, *GRADIENTS[1:]]))
    assert np.isnan(with_nan[0]).all()
    assert_close(with_nan[1:], clean[1:], 0)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_the_cpu_orders_the_leaves(platform):
    lowered = jax.jit(false_after).trace(1.0).lower(lowering_platforms=(platform,))
    assert ("stablehlo.compare" in lowered.as_text()) == (platform == "cpu")


@pytest.mark.extended
@pytest.mark.parametrize(("name", "kind"), [("lamb", AxisType.Auto), ("lars", AxisType.Explicit)])
def test_collectives_on_a_mesh_do_not_grow_with_the_leaves(name, kind):
    """XLA merges collectives only if they are independent."""
    optimizer = getattr(optim, name)(0.1)

    def all_reduces(num_leaves):
        params = jax.device_put(PARAMS[:num_leaves], NamedSharding(mesh(kind=kind), P("data")))
        lowered = jax.jit(step_of(optimizer)).lower(params, optimizer.init(params), params)
        text = lowered.compile().as_text()
        assert "all-gather" not in text
        return text.count(" all-reduce(")

    assert 0 < all_reduces(4) == all_reduces(2)


@pytest.mark.extended
def test_replicated_and_split_leaves_mix_inside_shard_map():
    lamb, specs = optim.lamb(0.1), [P("data"), P()]

    @jax.jit
    @jax.shard_map(mesh=mesh(), in_specs=(specs,), out_specs=specs)
    def step(params):
        return step_of(lamb)(params, lamb.init(params), params)[0]

    assert_close(step(PARAMS[:2])[1], reference_step("lamb", PARAMS[1], PARAMS[1]))
