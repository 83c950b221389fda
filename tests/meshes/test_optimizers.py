"""Optimizers on sharded parameters."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P
from jax.sharding import NamedSharding

import optim
from tests import hlo
from tests.meshes.support import mesh_for, modes, on_mesh, placed
from tests.optim.support import KEY, OPTIMIZERS, run
from tests.support import assert_close, assert_close_normwise, normal, quick_jit

pytestmark = pytest.mark.extended

SHAPES = {"whole": (6,), "rows": (4, 6), "large": (128, 80), "stacked": (4, 2, 6), "layers": (4, 3)}
SPECS = {
    "whole": P(),
    "rows": P("i"),
    "large": P("i", "j"),
    "stacked": P("i", None, "j"),
    "layers": P(("i", "j")),
}
# The weights stay away from 0, so that no step cancels one.
PARAMS = {k: 6 + normal(*s, seed=i) for i, (k, s) in enumerate(SHAPES.items())}
GRADIENTS = {k: normal(*s, seed=i + 9) for i, (k, s) in enumerate(SHAPES.items())}
STACKED = optim.include("stacked", "layers")
WITH_NORMS = {
    "lamb": functools.partial(optim.lamb, 0.1, weight_decay=0.1, stacked_mask=STACKED),
    "lars": functools.partial(
        optim.lars, 0.1, trust_coefficient=1.0, eps=0.5, stacked_mask=STACKED
    ),
    "scale_by_trust_ratio": functools.partial(
        optim.scale_by_trust_ratio, trust_coefficient=0.05, eps=0.5, stacked_mask=STACKED
    ),
    "clip_by_leaf_norm": functools.partial(optim.clip_by_leaf_norm, 2.0),
}


def grid(mode):
    return mesh_for(mode, (2, 2), ("i", "j"))


def two_steps(optimizer, params, gradients):
    return run(optimizer, params, jax.tree.map(lambda g: jnp.stack([g, g * g]), gradients))


def weights_after_two_steps(name, axis_name, params, gradients):
    return two_steps(WITH_NORMS[name](axis_name=axis_name), params, gradients)[0]


@pytest.mark.parametrize(
    ("name", "modes"),
    [
        ("lamb", ["shard_map", "explicit"]),
        ("lars", ["shard_map", "auto"]),
        ("scale_by_trust_ratio", ["shard_map"]),
        ("clip_by_leaf_norm", ["shard_map"]),
    ],
)
def test_norms_span_whole_leaves(name, modes):
    steps, inputs = functools.partial(weights_after_two_steps, name), (PARAMS, GRADIENTS)
    expected = quick_jit(steps)(None, *inputs)
    for mode in modes:
        results, program = on_mesh(mode, steps, inputs, (SPECS, SPECS), SPECS, SPECS, grid(mode))
        assert_close(results, expected)
        assert not hlo.moved(program)


def three_leaves(tree):
    """A replicated leaf, a small split one, and a large one that is split both ways."""
    return {key: tree[key] for key in ("whole", "rows", "large")}


def test_names_suffice_where_types_tell_what_is_split():
    def steps(layout, params, gradients):
        params, state = two_steps(optim.lars(0.1, eps=0.5, axis_name=layout), params, gradients)
        return params, optim.trust_ratios(state)

    specs, *inputs = map(three_leaves, (SPECS, PARAMS, GRADIENTS))
    expected = quick_jit(steps)(None, *inputs)
    options = {"mesh": grid("auto"), "in_specs": (specs, specs), "out_specs": (specs, P())}
    for layout, check_vma in (["i", "j"], True), (specs, False):
        sharded = jax.shard_map(functools.partial(steps, layout), check_vma=check_vma, **options)
        assert_close(quick_jit(sharded)(*inputs), expected)


@pytest.mark.parametrize(
    ("name", "mode"),
    [*zip(OPTIMIZERS, itertools.cycle(["auto", "explicit"])), ("normalized_descent", "explicit")],
)
def test_state_takes_its_parameters_sharding_and_a_step_gathers_nothing(name, mode):
    optimizer, devices = OPTIMIZERS[name](0.1), grid(mode)
    specs, *inputs = map(three_leaves, (SPECS, PARAMS, GRADIENTS))
    params, gradients = (placed(tree, specs, devices) for tree in inputs)
    with jax.set_mesh(devices):
        states = optimizer.init(params), jax.jit(optimizer.init)(params)
        program = quick_jit(optimizer.update).lower(gradients, states[1], params).compile()
        results = program(gradients, states[1], params)
    assert not hlo.moved(program)
    expected = quick_jit(lambda w, g: optimizer.update(g, optimizer.init(w), w)[0])(*inputs)
    # An update is a sum of a gradient and of noise or decay, which may cancel.
    assert_close_normwise(results[0], expected)
    shardings = {w.shape: w.sharding for w in params.values()}
    for leaf in jax.tree.leaves((states, results)):
        assert leaf.shape not in shardings or leaf.sharding.is_equivalent_to(
            shardings[leaf.shape], leaf.ndim
        )


@pytest.mark.parametrize("mode", ["auto", "explicit"])
def test_a_device_draws_only_its_own_noise(mode):
    sampler, devices = optim.sgld(0.1, key=KEY), mesh_for(mode)
    gradient = placed(normal(1024, 256), P("data"), devices)
    with jax.set_mesh(devices):
        program = jax.jit(sampler.update).lower(gradient, sampler.init(gradient)).compile()
    assert program.memory_analysis().temp_size_in_bytes < gradient.nbytes / 2


@pytest.mark.parametrize(
    ("name", "layout"), [("sgld", None), ("sghmc", SPECS)], ids=["by type", "by specs"]
)
def test_noise_is_the_same_on_replicas_and_independent_across_shards(name, layout):
    sampler = getattr(optim, name)(0.5, key=KEY, axis_name=layout)

    def noise(zeros):
        updates, state = sampler.update(zeros, sampler.init(zeros))
        return jax.tree.map(lambda x: x[None, None], updates), state.key

    options = {"mesh": grid("auto"), "in_specs": (SPECS,), "out_specs": (P("i", "j"), P())}
    zeros = jax.tree.map(np.zeros_like, PARAMS)
    sharded = quick_jit(jax.shard_map(noise, check_vma=layout is None, **options))
    draws, _ = jax.device_get(sharded(zeros))
    distinct = np.unique(np.concatenate([np.ravel(x) for k, x in draws.items() if k != "large"]))
    assert len(distinct) == sum(x.size for k, x in zeros.items() if k != "large")
    assert (draws["rows"][:, 0] == draws["rows"][:, 1]).all()
    assert_close(np.corrcoef(np.reshape(draws["large"], (4, -1))), np.eye(4), atol=0.08)


DATA = 6 + normal(16, 3)


def posterior(data=DATA, **options):
    def loss(w, batch):
        return optax.l2_loss(w[None] - batch).mean()

    options = {"key": jax.random.key(1), "num_samples": 20, "num_chains": 8} | options
    start, sampler = np.full(3, 6.0), optim.sghmc(0.1, key=KEY)
    return optim.sample_chains(loss, start, sampler, data, batch_size=4, **options)


@functools.cache
def on_one_device(num_examples=16):
    return posterior(DATA[:num_examples])


@pytest.mark.parametrize("mode", ["auto", "explicit"])
def test_chains_spread_over_devices_draw_what_one_device_does(mode, capsys):
    sharding = NamedSharding(mesh_for(mode), P("data"))
    draws = posterior(sharding=sharding, progress=True)
    assert draws.sharding.is_equivalent_to(sharding, 3)
    assert_close(draws, on_one_device())
    assert "20/20" in capsys.readouterr().err
    with pytest.raises(ValueError, match="sample_chains: `num_chains` is 6"):
        posterior(num_chains=6, sharding=sharding)


@modes
def test_chains_on_sharded_data(mode):
    draws, _ = on_mesh(mode, lambda _, data: posterior(data), (DATA,), (P("data"),), P("data"))
    expected = on_one_device(4) if mode == "shard_map" else on_one_device()
    assert_close(np.asarray(draws)[:8], expected)
