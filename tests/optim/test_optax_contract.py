"""Every optimizer as an ordinary optax transform."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import optim
from tests.optim.support import FIRST, GRADIENTS, OPTIMIZERS, PARAMS, SAMPLERS, SCHEDULE, run
from tests.support import assert_close, flax_nnx, normal

every = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def gradients(function):
    return jax.tree.map(function, GRADIENTS)


def first_updates(optimizer):
    return jax.jit(optimizer.update)(FIRST, optimizer.init(PARAMS), PARAMS)[0]


@every
def test_chain_passes_extra_arguments(make):
    chained = optax.chain(optax.scale(2.0), make(0.1))
    updates, _ = chained.update(
        jax.tree.map(lambda g: g / 2, FIRST), chained.init(PARAMS), PARAMS, value=1.0
    )
    assert isinstance(make(0.1), optax.GradientTransformationExtraArgs)
    assert_close(updates, first_updates(make(0.1)))


@every
def test_inject_hyperparams_matches_a_schedule(make):
    injected = optax.inject_hyperparams(make)(SCHEDULE)
    assert_close(
        run(injected, PARAMS, GRADIENTS)[0], run(make(SCHEDULE), PARAMS, GRADIENTS)[0], 1e-4
    )


@every
def test_multi_steps_averages(make):
    accumulated = optax.MultiSteps(make(SCHEDULE), 2).gradient_transformation()
    means = gradients(lambda g: (g[0::2] + g[1::2]) / 2)
    assert_close(
        run(accumulated, PARAMS, GRADIENTS)[0], run(make(SCHEDULE), PARAMS, means)[0], 1e-4
    )


@every
def test_masked_and_partition(make):
    expected = run(make(0.01), PARAMS["kernel"], GRADIENTS["kernel"])[0]
    masked = optax.masked(make(0.01), optim.include("kernel").mask)
    parts = optax.partition(
        {"on": make(0.01), "off": optax.set_to_zero()}, {"kernel": "on", "bias": "off"}
    )
    for optimizer in masked, parts:
        assert_close(run(optimizer, PARAMS, GRADIENTS)[0]["kernel"], expected)


@every
def test_apply_if_finite_skips_a_bad_step(make):
    spoiled = gradients(lambda g: np.insert(g, 3, np.nan, 0))
    guarded = optax.apply_if_finite(make(SCHEDULE), 5)
    assert_close(run(guarded, PARAMS, spoiled)[0], run(make(SCHEDULE), PARAMS, GRADIENTS)[0], 1e-4)


@every
def test_ema(make):
    smoothed = first_updates(optax.chain(make(0.1), optax.ema(0.75, debias=False)))
    assert_close(jax.tree.map(lambda u: 4 * u, smoothed), first_updates(make(0.1)))


@every
def test_vmap_over_learning_rates(make):
    batched = jax.vmap(lambda rate: run(make(rate), PARAMS, GRADIENTS)[0])(jnp.array([0.0, 0.01]))
    assert_close(jax.tree.map(lambda w: w[1], batched), run(make(0.01), PARAMS, GRADIENTS)[0], 1e-4)


@every
def test_donation(make):
    optimizer, params = make(0.1), jax.tree.map(jnp.array, PARAMS)

    def step(params, state):
        updates, state = optimizer.update(FIRST, state, params)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    moved, _ = jax.jit(step, donate_argnums=(0, 1))(params, state)
    assert params["kernel"].is_deleted()
    assert_close(moved, optax.apply_updates(PARAMS, first_updates(optimizer)))


@every
@pytest.mark.parametrize("tree", [{}, None, {"a": None, "b": [jnp.ones(2), jnp.ones((0, 3))]}])
def test_none_leaves_and_empty_trees(make, tree):
    updates, _ = make(0.1).update(tree, make(0.1).init(tree), tree)
    assert jax.tree.map(jnp.shape, updates) == jax.tree.map(jnp.shape, tree)


@every
@pytest.mark.parametrize("gradient_dtype", ["bfloat16", "float32"])
def test_state_is_plain_wide_and_stable(make, gradient_dtype):
    optimizer, params = make(0.1), jax.tree.map(lambda w: jnp.asarray(w, "bfloat16"), PARAMS)
    state, first = (
        optimizer.init(params),
        jax.tree.map(lambda g: jnp.asarray(g, gradient_dtype), FIRST),
    )
    updates, new = jax.eval_shape(optimizer.update, first, state, params)
    assert jax.eval_shape(lambda: state) == new
    assert {leaf.dtype.name for leaf in jax.tree.leaves(new)} <= {"float32", "int32", "uint32"}
    assert {leaf.dtype.name for leaf in jax.tree.leaves(updates)} == {gradient_dtype}


@every
@pytest.mark.parametrize("spoiled", ["bias", "kernel"])
def test_nan_stays_in_its_leaf(make, spoiled):
    params, _ = run(make(0.1), PARAMS, {**GRADIENTS, spoiled: GRADIENTS[spoiled] * np.nan})
    assert {name for name, w in params.items() if jnp.isnan(w).any()} == {spoiled}


@every
def test_mismatched_gradients_are_refused(make):
    with pytest.raises(ValueError, match=r"^\w+: `(updates|params)` .* 'kernel'"):
        make(0.1).update({"bias": FIRST["bias"]}, make(0.1).init(PARAMS), PARAMS)


@pytest.mark.parametrize(
    "name", [name for name in OPTIMIZERS if name not in (*SAMPLERS, "adamax_clip")]
)
def test_missing_params_are_named(name):
    optimizer = OPTIMIZERS[name](0.1)
    with pytest.raises(ValueError, match="`params` is missing"):
        optimizer.update(FIRST, optimizer.init(PARAMS))


@every
def test_an_equinox_model_may_be_passed_whole(make):
    model = eqx.nn.MLP(2, 1, 3, 1, key=jax.random.key(0))
    arrays = eqx.filter(model, eqx.is_array)
    gradients = eqx.filter_grad(lambda model: model(jnp.ones(2))[0])(model)
    state = make(0.1).init(arrays)
    assert eqx.tree_equal(
        make(0.1).update(gradients, state, model), make(0.1).update(gradients, state, arrays)
    )


@every
def test_flax_nnx_takes_the_same_steps(make):
    nnx = flax_nnx()
    model = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    model.kernel[...], model.bias[...] = PARAMS["kernel"], PARAMS["bias"]
    optimizer = nnx.Optimizer(model, make(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        def loss(model):
            return (model.kernel[...] * FIRST["kernel"]).sum() + model.bias[...] @ FIRST["bias"]

        optimizer.update(model, nnx.grad(loss)(model))

    for _ in range(2):
        step(model, optimizer)
    expected, _ = run(make(0.1), PARAMS, jax.tree.map(lambda g: np.stack([g, g]), FIRST))
    assert_close([model.bias[...], model.kernel[...]], expected)


@pytest.mark.parametrize("make", [optim.lamb, optim.lars])
def test_selectors_match_the_paths_of_real_models(make):
    nnx = flax_nnx()
    layers = nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(0)), nnx.LayerNorm(2, rngs=nnx.Rngs(0)))
    mlp = eqx.nn.MLP(2, 1, 3, 1, key=jax.random.key(0))
    for params, pattern in [
        (nnx.state(layers, nnx.Param), "^layers/1/scale$"),
        (eqx.filter(mlp, eqx.is_array), "^layers/0/weight$"),
    ]:
        params = jax.tree.map(lambda w: normal(*w.shape), params)
        optimizer = make(0.1, weight_decay=0.1, weight_decay_mask=optim.include(pattern))
        updates, _ = optimizer.update(
            jax.tree.map(np.zeros_like, params), optimizer.init(params), params
        )
        moved = [bool(u.any()) for u in jax.tree.leaves(updates)]
        assert moved == jax.tree.leaves(optim.include(pattern).mask(params))
        assert sum(moved) == 1


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_linear_decay_that_rounds_to_below_zero_stops_the_steps(name):
    def rate(count):  # Compiled, `optax.linear_schedule(1e-3, 0, 1000)` can end here.
        return jnp.full_like(count, -4.7e-11, jnp.float32)

    optimizer = OPTIMIZERS[name](rate)
    injected = optax.inject_hyperparams(lambda learning_rate: OPTIMIZERS[name](learning_rate))(rate)
    zeros = jax.tree.map(np.zeros_like, GRADIENTS) if name == "add_langevin_noise" else GRADIENTS
    for transform in optimizer, injected:
        assert_close(run(transform, PARAMS, zeros)[0], PARAMS)
