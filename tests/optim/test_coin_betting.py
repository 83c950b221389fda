import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import optim
from tests.optim.support import FIRST, PARAMS, STEPS, compiled_run, run
from tests.reference import optimizers as reference
from tests.support import assert_close, assert_close_normwise, float64, normal, seeds


@given(seed=seeds, wealth=st.sampled_from([1e-3, 1.0, 50.0]), drift=st.sampled_from([0, 1, 30]))
def test_two_leaves_play_one_game(seed, wealth, drift):
    # A steady gradient in one entry takes its inner bet past the limit of 1/2.
    g = normal(STEPS, 5, seed=seed) + np.float32([[drift, 0, 0, 0, 0]])
    w, program = wealth * normal(5, seed=seed + 1), compiled_run(optim.recursive_coin_betting)
    result = program([w[:2], w[2:]], [g[:, :2], g[:, 2:]], initial_wealth=wealth)
    expected = reference.recursive_coin_betting(float64(w), float64(g), initial_wealth=wealth)
    assert_close_normwise(np.concatenate(result), expected)


@jax.jit
def fit(x, y, start, scale):
    optimizer = optim.recursive_coin_betting()

    def step(carry, _):
        w, state = carry
        gradient = jax.grad(lambda w: scale * jnp.mean((x @ w.astype(x.dtype) - y) ** 2))(w)
        updates, state = optimizer.update(gradient, state, w)
        return (optax.apply_updates(w, updates), state), None

    return jax.lax.scan(step, (start, optimizer.init(start)), length=2000)[0][0]


@pytest.mark.parametrize("scale", [1e-20, 1e-4, 1e4, 1e20])
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 1e-2)])
def test_it_fits_least_squares_at_any_scale(scale, dtype, tolerance):
    x, y = normal(100, 10), 50 * normal(100, seed=1)
    w, best = fit(x, y, jnp.full(10, 3, dtype), scale), np.linalg.lstsq(float64(x), y)[0]
    assert np.linalg.norm(float64(w) - best) < tolerance * np.linalg.norm(best)


def test_zero_gradients_move_nothing():
    zeros = jax.tree.map(lambda w: np.zeros((3, *w.shape), w.dtype), PARAMS)
    assert_close(run(optim.recursive_coin_betting(), PARAMS, zeros)[0], PARAMS, 0)


def test_a_frozen_leaf_takes_no_part():
    optimizer, alone = optim.recursive_coin_betting(), {"bias": PARAMS["bias"]}
    updates, _ = optimizer.update(FIRST | {"kernel": None}, optimizer.init(PARAMS), PARAMS)
    assert updates.pop("kernel") is None
    assert_close(
        updates, optimizer.update({"bias": FIRST["bias"]}, optimizer.init(alone), alone)[0]
    )


def test_a_norm_that_overflows_does_not_freeze_it_silently():
    optimizer, w = optim.recursive_coin_betting(), jnp.zeros(4)
    assert np.isnan(optimizer.update(jnp.full(4, 3e38), optimizer.init(w), w)[0]).all()
