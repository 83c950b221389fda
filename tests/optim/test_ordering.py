"""Leaves take turns on one CPU device, and nowhere else."""

import jax
import numpy as np
import optax
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import optim
from fnops._tuning.placement import false_after
from tests.support import assert_close, mesh, normal

PARAMS = [normal(256, 256, seed=i) for i in range(8)]
every = pytest.mark.parametrize(
    "optimizer", [optim.lamb(0.1), optim.lars(0.1)], ids=["lamb", "lars"]
)


def stepper(optimizer):
    def step(params, state, gradients):
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    return step


def on_cpu(tree):
    return jax.device_put(tree, jax.devices("cpu")[0])


@every
def test_one_cpu_reuses_one_buffer_and_matches_the_plain_order(optimizer):
    arguments = on_cpu((PARAMS, optimizer.init(PARAMS), PARAMS[::-1]))
    program = jax.jit(stepper(optimizer), donate_argnums=(0, 1)).lower(*arguments).compile()
    assert program.memory_analysis().temp_size_in_bytes <= 2 * PARAMS[0].nbytes
    expected = stepper(optimizer)(*arguments)  # Outside jit, no leaf waits.
    assert_close(program(*arguments), expected)


@every
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_collectives_on_a_mesh_do_not_grow_with_the_leaves(optimizer, kind):
    """XLA merges collectives only if they are independent."""

    def rounds(count):
        params = jax.device_put(PARAMS[:count], NamedSharding(mesh(kind=kind), P("data")))
        lowered = jax.jit(stepper(optimizer)).lower(params, optimizer.init(params), params)
        text = lowered.compile().as_text()
        assert "all-gather" not in text
        return text.count(" all-reduce(")

    assert 0 < rounds(8) == rounds(2)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_the_cpu_takes_turns(platform):
    lowered = jax.jit(false_after).trace(1.0).lower(lowering_platforms=(platform,))
    assert ("stablehlo.compare" in lowered.as_text()) == (platform == "cpu")


def test_replicated_and_split_leaves_mix_inside_shard_map():
    lamb, specs = optim.lamb(0.1), [P("data"), P()]

    @jax.shard_map(mesh=mesh(), in_specs=(specs,), out_specs=specs)
    def moved(params):
        return stepper(lamb)(params, lamb.init(params), params)[0]

    alone = stepper(lamb)(PARAMS[1], lamb.init(PARAMS[1]), PARAMS[1])[0]
    assert_close(np.asarray(jax.jit(moved)(PARAMS[:2])[1]), alone)


@every
def test_nan_does_not_pass_to_the_leaves_that_wait(optimizer):
    params, step = PARAMS[:3], jax.jit(stepper(optimizer))
    clean, _ = step(*on_cpu((params, optimizer.init(params), params)))
    spoiled, _ = step(*on_cpu((params, optimizer.init(params), [params[0] * np.nan, *params[1:]])))
    assert np.isnan(spoiled[0]).all()
    assert_close(spoiled[1:], clean[1:], 0)
