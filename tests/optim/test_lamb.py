import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify

import optim
from tests.optim.support import (
    FIRST,
    GRADIENTS,
    PARAMS,
    SCHEDULE,
    STEPS,
    compiled_run,
    random_problem,
    rates,
    run,
    some_of,
    with_defaults,
)
from tests.reference import optimizers as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_hard_case,
    float64,
    normal,
    seeds,
)

OPTIONS = some_of(
    b1=[0.0, 0.5], b2=[0.0, 0.9999], eps=[0.0, 1e-2], weight_decay=[0.3], max_trust_ratio=[0.5]
)


@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize(
    ("shape", "stacked", "bias_correction"), [((2, 3), False, True), ((3, 1, 2), True, False)]
)
@given(options=OPTIONS, trusted=st.booleans(), seed=seeds)
def test_against_the_reference(shape, stacked, bias_correction, options, trusted, seed):
    w, gradients = random_problem(shape, seed)
    lamb = compiled_run(optim.lamb, SCHEDULE, stacked_mask=stacked, bias_correction=bias_correction)
    actual = lamb(w, gradients, trust_ratio_mask=trusted, **with_defaults(optim.lamb, options))
    expected = reference.lamb(
        *float64((w, gradients)),
        rates(),
        trusted=trusted,
        stacked=stacked,
        bias_correction=bias_correction,
        **float64(jax.tree.map(np.float32, options)),
    )
    assert_close(actual, expected, 1e-4)


def test_a_decay_near_one_keeps_its_digits():
    lamb, ones = optim.lamb(0.1, b1=0.99999, b2=0.999999), np.ones(3, np.float32)
    _, state = lamb.update(ones, lamb.init(ones), ones)
    assert_close([state.mu, state.nu], [1e-5 * ones, 1e-6 * ones])


def test_agrees_with_optax():
    kernels = optim.exclude("bias")
    ours = optim.lamb(SCHEDULE, weight_decay=0.1, weight_decay_mask=kernels)
    theirs = optax.lamb(SCHEDULE, weight_decay=0.1, mask=kernels.mask)
    assert_close(run(ours, PARAMS, GRADIENTS)[0], run(theirs, PARAMS, GRADIENTS)[0], 1e-4)


def test_complex_parameters():
    w, gradients = normal(3) + 1j * normal(3, seed=1), GRADIENTS["bias"] * np.complex64(1 + 2j)
    expected = reference.lamb(w, gradients, [0.01] * STEPS, weight_decay=0.1)
    np.testing.assert_allclose(
        run(optim.lamb(0.01, weight_decay=0.1), w, gradients)[0], expected, 1e-4
    )


def test_float16_gradients_do_not_overflow():
    w, g = jnp.array([3, 4], jnp.float16), jnp.array([[300, 400]], jnp.float16)
    assert_hard_case(run(optim.lamb(0.1), w, g)[0], [2.646, 3.646])


@pytest.mark.also_under("gpu", extended=True)
@pytest.mark.parametrize(("w_size", "g_size"), [(1e20, 1), (1e-25, 1), (1, 1e-28), (1, 1e19)])
def test_extreme_magnitudes(w_size, g_size):
    w, g = np.float32([3, 4]) * np.float32(w_size), np.float32([[3, 4]]) * np.float32(g_size)
    actual = compiled_run(optim.lamb, 0.1)(w, g, weight_decay=0.0)
    assert_hard_case(actual, reference.lamb(float64(w), float64(g), [0.1]))


def test_decay_enters_the_trust_ratio():
    w = compiled_run(optim.lamb, 0.1)(np.float32([3, 4]), np.float32([[1, -2]]), weight_decay=0.5)
    assert_hard_case(w, [2.535762, 3.814305])


@pytest.mark.parametrize("gradient_dtype", ["bfloat16", "float32"])
def test_the_second_moment_does_not_stall_in_bfloat16(gradient_dtype):
    _, state = run(optim.lamb(1e-3), jnp.ones((), jnp.bfloat16), jnp.ones(3000, gradient_dtype))
    assert_hard_case(state.nu, 0.9503)


@pytest.mark.also_under("gpu", extended=True)
def test_zero_weights_or_gradients_have_ratio_one_and_finite_derivatives():
    def total_update(w, g):
        lamb = optim.lamb(0.1, eps=0.0)
        updates, state = lamb.update(g, lamb.init(w), w)
        return updates.sum(), state.trust_ratios

    gradient = jax.jit(jax.grad(total_update, (0, 1), has_aux=True))
    zeros, ones = np.float32([[0, 0], [1, 1]])
    for w, g in (zeros, ones), (ones, zeros):
        derivatives, ratio = jax.device_get(gradient(w, g))
        assert ratio == 1
        assert np.isfinite(derivatives).all()


def test_a_selector_survives_inject_hyperparams():
    lamb = optax.inject_hyperparams(optim.lamb)(
        0.1, weight_decay=0.5, weight_decay_mask=optim.exclude("bias")
    )
    params = jax.device_get(
        jax.jit(lambda g: run(lamb, PARAMS, g)[0])(jax.tree.map(np.zeros_like, GRADIENTS))
    )
    assert (params["bias"] == PARAMS["bias"]).all()
    assert (abs(params["kernel"]) < abs(PARAMS["kernel"])).all()


def test_inject_hyperparams_in_bfloat16_needs_a_wider_dtype():
    w = jnp.ones(2, jnp.bfloat16)
    with pytest.raises(ValueError, match="hyperparam_dtype"):
        optax.inject_hyperparams(optim.lamb)(0.1).init(w)
    lamb = optax.inject_hyperparams(optim.lamb, hyperparam_dtype=jnp.float32)(0.1)
    assert_hard_case(run(lamb, w, w[None])[0], [0.9, 0.9])


def test_a_gradient_of_none_freezes_its_leaf():
    lamb = optim.lamb(0.1)
    updates, state = lamb.update({**FIRST, "bias": None}, lamb.init(PARAMS), PARAMS)
    assert updates["bias"] is None
    assert not np.asarray(state.mu["bias"]).any()
    assert np.asarray(state.mu["kernel"]).all()


def test_a_traced_value_out_of_range_gives_nan_and_a_message():
    step = jax.jit(lambda b1: run(optim.lamb(0.1, b1=b1), 1.0, jnp.ones(1))[0])
    error, w = checkify.checkify(step)(1.5)
    assert jnp.isnan(w)
    assert "`b1` must be at least 0 and below 1" in error.get()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"learning_rate": -1.0}, ValueError, "`learning_rate` must be at least 0, got -1"),
        ({"b2": 1.0}, ValueError, "`b2` must be at least 0 and below 1"),
        ({"eps": float("nan")}, ValueError, "`eps` must be at least 0"),
        ({"max_trust_ratio": 0}, ValueError, "`max_trust_ratio` must be above 0"),
        ({"weight_decay": SCHEDULE}, TypeError, "`weight_decay` must be a number.*inject_hyperp"),
        ({"trust_ratio_mask": {"bias": True}}, ValueError, "`trust_ratio_mask` does not match"),
        ({"weight_decay_mask": optim.exclude("scale")}, ValueError, "'scale' matches no leaf"),
    ],
)
def test_wrong_hyperparameters(options, error, message):
    with pytest.raises(error, match=f"^lamb: .*{message}"):
        run(optim.lamb(**{"learning_rate": 0.1, **options}), PARAMS, GRADIENTS)


@pytest.mark.parametrize(
    ("gradients", "params", "error", "message"),
    [
        (FIRST, None, ValueError, "`params` is missing"),
        ({"bias": FIRST["bias"]}, PARAMS, ValueError, "`updates` lacks 'kernel'"),
        (FIRST, {**PARAMS, "gain": 1.0}, ValueError, "`params` has the extra leaves 'gain'"),
        ({**FIRST, "bias": np.ones((1, 3))}, PARAMS, ValueError, r"shape \(1, 3\) at 'bias'"),
        ({**FIRST, "bias": np.ones(3, int)}, PARAMS, TypeError, "dtype int32 at 'bias'"),
    ],
)
def test_wrong_trees(gradients, params, error, message):
    lamb = optim.lamb(0.1)
    with pytest.raises(error, match=f"^lamb: .*{message}"):
        lamb.update(gradients, lamb.init(PARAMS), params)


def test_a_wrong_state():
    with pytest.raises(TypeError, match=r"^lamb: `state` is a dict; pass the LambState"):
        optim.lamb(0.1).update(FIRST, PARAMS, PARAMS)


def test_a_stacked_mask_cannot_be_traced():
    with pytest.raises(TypeError, match=r"^lamb: `stacked_mask` sets shapes"):
        jax.eval_shape(lambda mask: optim.lamb(0.1, stacked_mask=mask).init(PARAMS), True)


def test_a_scalar_cannot_be_stacked():
    with pytest.raises(ValueError, match=r"^lamb: `stacked_mask` chooses the scalar at 'gain'"):
        optim.lamb(0.1, stacked_mask=True).init({"gain": 1.0})


def test_tensorflows_sparse_update_is_ours_on_the_scatter_added_gradient():
    table, ids = normal(6, 4), np.random.default_rng(0).integers(5, size=(STEPS, 4))
    rows = normal(STEPS, 4, 4, seed=1)
    w, m, v = float64(table), np.zeros((6, 4)), np.zeros((6, 4))
    for t, (touched, g) in enumerate(zip(ids, float64(rows), strict=True), 1):
        unique = np.unique(touched)
        summed = np.stack([g[touched == row].sum(0) for row in unique])
        m, v = 0.9 * m, 0.999 * v
        m[unique] += 0.1 * summed
        v[unique] += 0.001 * summed**2
        u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.1 * w
        w -= 0.01 * np.linalg.norm(w) / np.linalg.norm(u) * u
    dense = jax.vmap(lambda ids, rows: jnp.zeros((6, 4)).at[ids].add(rows))(ids, rows)
    assert_close_normwise(run(optim.lamb(0.01, weight_decay=0.1), table, dense)[0], w)
