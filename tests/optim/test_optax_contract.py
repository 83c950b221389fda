"""Every optimizer as an ordinary optax transform."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import optim
from tests.optim.support import FIRST, GRADIENTS, KEY, OPTIMIZERS, PARAMS, SAMPLERS, STEPS, run
from tests.support import assert_close, assert_close_normwise, flax_nnx

every = pytest.mark.parametrize("name", OPTIMIZERS)
RATES = np.linspace(0.05, 0.01, STEPS, dtype=np.float32)


def schedule_of(rates):
    return lambda count: jnp.asarray(rates)[count]


@functools.cache
def plain_run(name):
    """A run without wrappers, as one program that all the tests share. It donates its inputs."""

    @jax.jit(donate_argnums=(0, 1))
    def program(params, state, gradients, rates):
        return run(OPTIMIZERS[name](schedule_of(rates)), params, gradients, state)

    def final_params(gradients=GRADIENTS, rates=RATES):
        params = jax.tree.map(jnp.array, PARAMS)
        state = OPTIMIZERS[name](schedule_of(RATES)).init(params)
        result, _ = program(params, state, gradients, rates)
        assert params["kernel"].is_deleted()
        return jax.device_get(result)

    return final_params


@functools.cache
def wrapped_run(name):
    """The same run inside optax's wrappers, on twice as many gradients and one bad one."""

    @jax.jit
    def program(gradients, rates):
        injected = optax.inject_hyperparams(lambda rate: OPTIMIZERS[name](rate))(schedule_of(rates))
        parts = optax.partition(
            {"on": optax.chain(optax.scale(2.0), injected), "off": optax.set_to_zero()},
            {"bias": "on", "kernel": "on", "frozen": "off"},
        )
        optimizer = optax.apply_if_finite(optax.MultiSteps(parts, 2).gradient_transformation(), 5)
        return run(optimizer, PARAMS | {"frozen": PARAMS["bias"]}, gradients)[0]

    def spread(g):
        """Pairs whose means are `g / 2`, with a NaN after the third."""
        pairs = np.stack([g / 4, 3 * g / 4], 1).reshape(-1, *g.shape[1:])
        return np.insert(pairs, 3, np.nan, 0)

    def final_params(gradients=GRADIENTS, rates=RATES):
        params = program(jax.tree.map(spread, gradients | {"frozen": gradients["bias"]}), rates)
        assert_close(params.pop("frozen"), PARAMS["bias"], 0)
        return params

    return final_params


@every
def test_optax_wrappers_change_nothing(name):
    # A weight is a sum of steps of both signs.
    assert_close_normwise(wrapped_run(name)(), plain_run(name)())


@every
def test_a_linear_decay_that_rounds_to_below_zero_stops_the_steps(name):
    # Compiled, `optax.linear_schedule(1e-3, 0, 1000)` can end at this rate.
    rates = np.full(STEPS, -4.7e-11, np.float32)
    zeros = jax.tree.map(np.zeros_like, GRADIENTS)
    for final_params in plain_run(name), wrapped_run(name):
        gradients = zeros if name == "add_langevin_noise" else GRADIENTS
        assert_close(final_params(gradients, rates), PARAMS)


@every
@pytest.mark.parametrize("leaf", ["bias", "kernel"])
def test_nan_stays_in_its_leaf_unless_a_norm_spans_all(name, leaf):
    params = plain_run(name)(GRADIENTS | {leaf: GRADIENTS[leaf] * np.nan})
    assert {key for key, w in params.items() if np.isnan(w).any()} == (
        set(PARAMS) if name == "recursive_coin_betting" else {leaf}
    )


@pytest.mark.parametrize("name", ["lamb", "psgld"])
def test_vmap_over_learning_rates(name):
    batched = jax.jit(jax.vmap(lambda rate: run(OPTIMIZERS[name](rate), PARAMS, GRADIENTS)[0]))
    params = jax.device_get(batched(np.float32([0, 0.01])))
    expected = plain_run(name)(rates=np.full(STEPS, 0.01, np.float32))
    assert_close(jax.tree.map(lambda w: w[0], params), PARAMS)
    assert_close(jax.tree.map(lambda w: w[1], params), expected, 1e-4)


@every
def test_extra_arguments_are_accepted(name):
    optimizer = OPTIMIZERS[name](0.1)
    assert isinstance(optimizer, optax.GradientTransformationExtraArgs)
    jax.eval_shape(optimizer.update, FIRST, optimizer.init(PARAMS), PARAMS, value=1.0)


@every
@pytest.mark.parametrize("tree", [{}, None, {"a": None, "b": [PARAMS["bias"], np.ones((0, 3))]}])
def test_none_leaves_and_empty_trees(name, tree):
    optimizer = OPTIMIZERS[name](0.1)
    updates, _ = jax.eval_shape(lambda t: optimizer.update(t, optimizer.init(t), t), tree)
    assert jax.tree.map(lambda u: u.shape, updates) == jax.tree.map(np.shape, tree)


@every
@pytest.mark.parametrize("gradient_dtype", ["bfloat16", "float32"])
def test_state_is_plain_wide_and_stable(name, gradient_dtype):
    optimizer, w = OPTIMIZERS[name](0.1), jnp.asarray(PARAMS["bias"], "bfloat16")
    state, g = optimizer.init(w), jnp.asarray(FIRST["bias"], gradient_dtype)
    updates, new = jax.eval_shape(optimizer.update, g, state, w)
    assert jax.eval_shape(lambda: state) == new
    assert {leaf.dtype.name for leaf in jax.tree.leaves(new)} <= {"float32", "int32", "uint32"}
    assert updates.dtype == gradient_dtype


@every
def test_mismatched_gradients_are_refused(name):
    optimizer = OPTIMIZERS[name](0.1)
    with pytest.raises(ValueError, match=r"^\w+: `(updates|params)` .* 'kernel'"):
        optimizer.update({"bias": FIRST["bias"]}, optimizer.init(PARAMS), PARAMS)


@pytest.mark.parametrize("name", [*SAMPLERS, "adamax_clip", "recursive_coin_betting"])
def test_complex_gradients_are_refused_by_real_rules(name):
    optimizer = OPTIMIZERS[name](0.1)
    with pytest.raises(TypeError, match=f"^{name}: `updates` has dtype complex64 at 'bias'"):
        optimizer.update(FIRST | {"bias": FIRST["bias"] * 1j}, optimizer.init(PARAMS))


@pytest.mark.parametrize(
    "name", ["lamb", "lars", "with_master_weights", "normalized_descent", "recursive_coin_betting"]
)
def test_missing_params_are_named(name):
    optimizer = OPTIMIZERS[name](0.1)
    with pytest.raises(ValueError, match="`params` is missing"):
        jax.eval_shape(optimizer.update, FIRST, optimizer.init(PARAMS))


@pytest.mark.parametrize(
    "make",
    [
        *(functools.partial(getattr(optim, name), 0.1, key=KEY) for name in SAMPLERS),
        *(functools.partial(f, 0.1) for f in (optim.lamb, optim.lars, optim.clip_by_leaf_norm)),
        functools.partial(optim.scale_by_trust_ratio),
        functools.partial(optim.recursive_coin_betting),
    ],
    ids=lambda make: make.func.__name__,
)
def test_a_wrong_axis_name(make):
    name, optimizer = make.func.__name__, make(axis_name="i")
    with pytest.raises(TypeError, match=f"^{name}: `axis_name` is 3"):
        make(axis_name=3)
    with pytest.raises(ValueError, match=f"^{name}: .*names no enclosing axis"):
        jax.eval_shape(optimizer.update, FIRST, optimizer.init(PARAMS), PARAMS)


class Dense(eqx.Module):
    bias: jax.Array
    kernel: jax.Array
    activation: Callable | None = None


@every
def test_an_equinox_model_may_be_passed_whole(name):
    optimizer, model = OPTIMIZERS[name](0.1), Dense(**PARAMS, activation=jax.nn.relu)
    state = optimizer.init(eqx.filter(model, eqx.is_array))
    updates, new = eqx.filter_eval_shape(optimizer.update, Dense(**FIRST), state, model)
    assert updates == jax.eval_shape(lambda: Dense(**FIRST))
    assert jax.tree.structure(new) == jax.tree.structure(state)


def nnx_linear():
    nnx = flax_nnx()
    return nnx.Dict({name: nnx.Param(jnp.asarray(w)) for name, w in PARAMS.items()})


@pytest.mark.parametrize("name", ["with_master_weights", "sghmc", "normalized_descent"])
def test_flax_nnx_takes_the_same_steps(name):
    nnx, model = flax_nnx(), nnx_linear()
    optimizer = nnx.Optimizer(model, OPTIMIZERS[name](schedule_of(RATES)), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, gradients):
        def loss(model):
            return sum((model[leaf][...] * g).sum() for leaf, g in gradients.items())

        optimizer.update(model, nnx.grad(loss)(model))

    for i in range(STEPS):
        step(model, optimizer, {leaf: g[i] for leaf, g in GRADIENTS.items()})
    # A weight is a sum of steps of both signs.
    assert_close_normwise({leaf: model[leaf][...] for leaf in PARAMS}, plain_run(name)())


@pytest.mark.parametrize("make", [optim.lamb, optim.lars])
@pytest.mark.parametrize("library", ["equinox", "flax"])
def test_selectors_match_the_paths_of_real_models(make, library):
    if library == "flax":
        params = model = flax_nnx().state({"layers": [nnx_linear()]})
    else:
        model = {"layers": [Dense(**PARAMS, activation=jax.nn.relu)]}
        params = eqx.filter(model, eqx.is_array)
    optimizer = make(0.1, weight_decay=0.1, weight_decay_mask=optim.include("^layers/0/kernel$"))
    zeros = jax.tree.map(np.zeros_like, params)
    bias, kernel = jax.tree.leaves(optimizer.update(zeros, optimizer.init(params), model)[0])
    assert not np.asarray(bias).any()
    assert np.asarray(kernel).all()
