"""Optimizers on sharded parameters."""

import functools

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
from tests.optim.support import KEY, OPTIMIZERS, SAMPLERS, run
from tests.support import assert_close, normal, quick_jit

pytestmark = pytest.mark.extended

SHAPES = {"whole": (6,), "rows": (4, 6), "large": (128, 80), "stacked": (4, 2, 6), "layers": (4, 3)}
SPECS = {
    "whole": P(),
    "rows": P("i"),
    "large": P("i", "j"),
    "stacked": P("i", None, "j"),
    "layers": P(("i", "j")),
}
PARAMS, GRADIENTS = (
    {k: normal(*s, seed=i + seed) for i, (k, s) in enumerate(SHAPES.items())} for seed in (0, 9)
)
STACKED = optim.include("stacked", "layers")
MEASURING = {
    "lamb": functools.partial(optim.lamb, 0.1, weight_decay=0.1, stacked_mask=STACKED),
    "lars": functools.partial(
        optim.lars, 0.1, trust_coefficient=1.0, eps=0.5, stacked_mask=STACKED
    ),
    "scale_by_trust_ratio": functools.partial(
        optim.scale_by_trust_ratio, eps=0.5, stacked_mask=STACKED
    ),
    "clip_by_leaf_norm": functools.partial(optim.clip_by_leaf_norm, 2.0),
}


def square(mode):
    return mesh_for(mode, (2, 2), ("i", "j"))


def two_steps(optimizer, params, gradients):
    return run(optimizer, params, jax.tree.map(lambda g: jnp.stack([g, g * g]), gradients))


@modes
@pytest.mark.parametrize("name", MEASURING)
def test_norms_span_whole_leaves(mode, name):
    def steps(layout, params, gradients):
        return two_steps(MEASURING[name](axis_name=layout), params, gradients)[0]

    inputs = PARAMS, GRADIENTS
    results, program = on_mesh(mode, steps, inputs, (SPECS, SPECS), SPECS, SPECS, square(mode))
    assert_close(results, quick_jit(lambda *x: steps(None, *x))(*inputs))
    assert not hlo.moved(program)


@pytest.mark.parametrize(("layout", "check_vma"), [(["i", "j"], True), (SPECS, False)])
def test_names_suffice_where_types_tell_what_is_split(layout, check_vma):
    def steps(layout, params, gradients):
        params, state = two_steps(optim.lars(0.1, eps=0.5, axis_name=layout), params, gradients)
        return params, optim.trust_ratios(state)

    options = {"mesh": square("auto"), "in_specs": (SPECS, SPECS), "out_specs": (SPECS, P())}
    sharded = jax.shard_map(functools.partial(steps, layout), check_vma=check_vma, **options)
    assert_close(quick_jit(sharded)(PARAMS, GRADIENTS), steps(None, PARAMS, GRADIENTS))


def test_mistakes_in_axis_name():
    def inside(optimizer):
        steps = functools.partial(two_steps, optimizer)
        jax.eval_shape(
            jax.shard_map(steps, mesh=square("auto"), in_specs=(SPECS, SPECS), out_specs=P()),
            PARAMS,
            GRADIENTS,
        )

    with pytest.raises(TypeError, match="lamb: `axis_name` is 3"):
        optim.lamb(0.1, axis_name=3)
    with pytest.raises(ValueError, match=r"lamb: .*names no enclosing axis"):
        two_steps(optim.lamb(0.1, axis_name="i"), PARAMS, GRADIENTS)
    with pytest.raises(ValueError, match=r"lamb: .*stacked leaf 'layers'.*PartitionSpec"):
        inside(MEASURING["lamb"](axis_name=("i", "j")))
    with pytest.raises(ValueError, match="lamb: `axis_name` has the structure"):
        inside(optim.lamb(0.1, axis_name={"rows": P("i")}))


@pytest.mark.parametrize("mode", ["auto", "explicit"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_takes_its_parameters_sharding_and_a_step_gathers_nothing(mode, name):
    optimizer, devices = OPTIMIZERS[name](0.1), square(mode)
    params, gradients = (placed(tree, SPECS, devices) for tree in (PARAMS, GRADIENTS))
    with jax.set_mesh(devices):
        states = optimizer.init(params), jax.jit(optimizer.init)(params)
        program = quick_jit(optimizer.update).lower(gradients, states[1], params).compile()
        results = program(gradients, states[1], params)
    assert not hlo.moved(program)
    assert_close(results[0], optimizer.update(GRADIENTS, optimizer.init(PARAMS), PARAMS)[0])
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


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("layout", [None, SPECS], ids=["by type", "by specs"])
def test_noise_is_the_same_on_replicas_and_independent_across_shards(name, layout):
    sampler = getattr(optim, name)(0.5, key=KEY, axis_name=layout)

    def noise(zeros):
        updates, state = sampler.update(zeros, sampler.init(zeros))
        return jax.tree.map(lambda x: x[None, None], updates), state.key

    options = {"mesh": square("auto"), "in_specs": (SPECS,), "out_specs": (P("i", "j"), P())}
    zeros = jax.tree.map(np.zeros_like, PARAMS)
    draws, _ = quick_jit(jax.shard_map(noise, check_vma=layout is None, **options))(zeros)
    distinct = np.unique(np.concatenate([np.ravel(x) for k, x in draws.items() if k != "large"]))
    assert len(distinct) == sum(x.size for k, x in zeros.items() if k != "large")
    assert (draws["rows"][:, 0] == draws["rows"][:, 1]).all()
    assert_close(np.corrcoef(np.reshape(draws["large"], (4, -1))), np.eye(4), atol=0.08)


def posterior(**options):
    def loss(w, batch):
        return optax.l2_loss(w[None] - batch).mean()

    options = {
        "key": jax.random.key(1),
        "num_samples": 20,
        "batch_size": 4,
        "data": normal(16, 3),
    } | options
    return optim.sample_chains(loss, jnp.zeros(3), optim.sghmc(0.1, key=KEY), **options)


@pytest.mark.parametrize("mode", ["auto", "explicit"])
def test_chains_spread_over_devices_draw_what_one_device_does(mode, capsys):
    sharding = NamedSharding(mesh_for(mode), P("data"))
    draws = posterior(num_chains=8, sharding=sharding, progress=True)
    assert draws.sharding.is_equivalent_to(sharding, 3)
    assert_close(draws, posterior(num_chains=8))
    assert "20/20" in capsys.readouterr().err
    with pytest.raises(ValueError, match="sample_chains: `num_chains` is 6"):
        posterior(num_chains=6, sharding=sharding)


@modes
def test_chains_on_sharded_data(mode):
    data = normal(16, 3, seed=1)
    draws, _ = on_mesh(mode, lambda _, data: posterior(data=data), (data,), (P("data"),), P("data"))
    assert_close(draws[:4], posterior(data=data[:4] if mode == "shard_map" else data))
