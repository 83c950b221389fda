"""Small leaves that are updated together take the steps that each would take alone."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fnops
import optim
from tests.optim.support import run
from tests.support import assert_close, float64, normal

SHAPES = [(), (3,), (2, 3), (0,), (200,), (3,), (4, 2), (5000,), *[(300,), (2, 200)] * 2]
NAMES = [f"leaf{i:02}" for i in range(len(SHAPES))]
DECAYED, TRUSTED = optim.exclude("leaf01", "leaf08"), optim.exclude("leaf02")
OPTIONS = {"weight_decay": 0.1, "weight_decay_mask": DECAYED, "trust_ratio_mask": TRUSTED}
OPTIMIZERS = {
    "lamb": optim.lamb(0.1, eps=0.0, stacked_mask=optim.include("leaf06"), **OPTIONS),
    "lars": optim.lars(0.1, trust_coefficient=0.5, variant="paper", **OPTIONS),
    "scale_by_trust_ratio": optim.scale_by_trust_ratio(trust_coefficient=0.1, mask=TRUSTED),
    "clip_by_norm": optax.stateless(lambda g, _: fnops.tree.clip_by_norm(g, 1.0)),
}
every = pytest.mark.parametrize("name", OPTIMIZERS)


def leaves(*leading, seed=0):
    pairs = enumerate(zip(NAMES, SHAPES, strict=True))
    return {name: normal(*leading, *shape, seed=seed + i) for i, (name, shape) in pairs}


@functools.cache
def program(name):
    return jax.jit(lambda w, g: run(OPTIMIZERS[name], w, g))


def assert_same_as_alone(name, params, gradients):
    together = program(name)(params, gradients)
    with fnops.implementation("reference"):
        alone = program(name)(params, gradients)
    assert jax.eval_shape(lambda: together) == jax.eval_shape(lambda: alone)
    for x, expected in zip(*map(jax.tree.leaves, (together, alone)), strict=True):
        expected = np.asarray(expected, complex)
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        tolerance = 1e-2 if x.dtype == jnp.bfloat16 else 1e-5
        np.testing.assert_allclose(np.asarray(x, complex), expected, 0, tolerance * size)


@every
@pytest.mark.also_under("gpu", extended=True)
def test_each_leaf_keeps_its_own_scale_masks_and_nan(name):
    params, gradients = leaves(), leaves(3, seed=50)
    assert_same_as_alone(name, params, gradients)
    extremes = {"leaf01": 1e-25, "leaf04": 1e25, "leaf09": 0}
    params |= {leaf: params[leaf] * np.float32(factor) for leaf, factor in extremes.items()}
    assert_same_as_alone(name, params, gradients | {"leaf10": gradients["leaf10"] * 1e25})
    assert_same_as_alone(name, params, gradients | {"leaf05": gradients["leaf05"] * np.nan})


@every
@pytest.mark.extended
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.complex64])
def test_dtypes_may_differ(name, dtype):
    def cast(tree):
        return tree | {leaf: jnp.asarray(tree[leaf], dtype) for leaf in NAMES[:5]}

    assert_same_as_alone(name, cast(leaves()), cast(leaves(3, seed=50)))


def test_frozen_leaves_and_traced_masks():
    params = [normal(3, seed=i) for i in range(6)]
    gradients = [None, *params[:5]]

    def step(flags):
        lars = optim.lars(1.0, trust_coefficient=1.0, trust_ratio_mask=list(flags))
        return lars.update(gradients, lars.init(params), params)

    updates, state = jax.jit(step)(np.arange(6) > 2)
    ratios = [
        1,
        1,
        1,
        *(np.linalg.norm(params[i]) / np.linalg.norm(params[i - 1]) for i in (3, 4, 5)),
    ]
    assert_close(state.trust_ratios, ratios)
    assert_close(updates, [None, *(-r * g for r, g in zip(ratios[1:], params, strict=False))])


@pytest.mark.extended
def test_derivatives_and_vmap_pass_through():
    def slopes(params):
        def loss(scale):
            end = run(OPTIMIZERS["lamb"], jax.tree.map(lambda w: w * scale, params), leaves(2))[0]
            return fnops.tree.norm(end)

        return jax.vmap(jax.grad(loss))(jnp.array([1.0, 2.0]))

    together = jax.jit(slopes)(leaves(seed=9))
    with fnops.implementation("reference"):
        assert_close(together, float64(jax.jit(slopes)(leaves(seed=9))), 1e-4)


@pytest.mark.extended
@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_split_leaves_stay_split(kind):
    mesh, lamb = jax.make_mesh((4,), ("data",), (kind,)), optim.lamb(0.1)
    params = [normal(8, seed=i) for i in range(10)]
    placed = jax.device_put(
        params, [jax.NamedSharding(mesh, s) for s in [jax.P(), jax.P("data")] * 5]
    )
    step = jax.jit(lambda w: lamb.update(fnops.tree.clip_by_norm(w, 1.0), lamb.init(w), w)[0])
    assert_close(step(placed), step(params))
    assert "all-gather" not in step.lower(placed).compile().as_text()


@pytest.mark.parametrize("name", ["lamb", "clip_by_norm"])
def test_the_arithmetic_is_written_once(name):
    def square_roots_and_sums(count):
        params = {leaf: np.ones(3, np.float32) for leaf in map(str, range(count))}
        optimizer = optim.lamb(0.1) if name == "lamb" else OPTIMIZERS[name]
        state = jax.eval_shape(optimizer.init, params)
        text = jax.jit(optimizer.update).lower(params, state, params).compile().as_text()
        return text.count(" sqrt(") + text.count(" reduce(")

    assert square_roots_and_sums(24) <= square_roots_and_sums(12)


def test_leaves_on_different_devices_stay_there():
    params = [jax.device_put(jnp.ones(3), jax.devices("cpu")[i % 2]) for i in range(8)]
    updates, _ = (lars := optim.lars(0.1)).update(params, lars.init(params), params)
    assert [u.devices() for u in updates] == [w.devices() for w in params]
