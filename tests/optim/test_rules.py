"""Every update rule but LAMB's, against the references, optax and the hard cases."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import optim
from tests.optim.support import (
    GRADIENTS,
    KEY,
    PARAMS,
    SCHEDULE,
    STEPS,
    compiled_run,
    noise_of,
    random_problem,
    rates,
    run,
    some_of,
    with_defaults,
)
from tests.reference import optimizers as reference
from tests.support import assert_close, assert_close_normwise, assert_hard_case, float64, seeds

VARIANTS = ["classic", "paper", "post_momentum"]


@pytest.mark.parametrize(
    ("variant", "nesterov", "stacked"),
    [("classic", False, True), ("paper", True, True), ("post_momentum", False, False)],
)
@given(
    options=some_of(momentum=[0.0, 0.5], weight_decay=[0.3], eps=[0.5], trust_coefficient=[0.1]),
    trusted=st.booleans(),
    seed=seeds,
)
def test_lars(variant, nesterov, stacked, options, trusted, seed):
    w, gradients = random_problem((2, 3), seed)
    static = {"variant": variant, "nesterov": nesterov}
    lars = compiled_run(optim.lars, SCHEDULE, stacked_mask=stacked, **static)
    actual = lars(w, gradients, trust_ratio_mask=trusted, **with_defaults(optim.lars, options))
    expected = reference.lars(
        *float64((w, gradients)), rates(), trusted=trusted, stacked=stacked, **static, **options
    )
    assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("bias_correction", [False, True])
@given(
    options=some_of(b1=[0.0], b2=[0.9], eps=[0.1], clip_multiplier=[0.5, 3.0], clip_eps=[0.3]),
    seed=seeds,
)
def test_adamax_clip(bias_correction, options, seed):
    w, gradients = random_problem((2, 3), seed)
    static = {"bias_correction": True} if bias_correction else {}
    adamax = compiled_run(optim.adamax_clip, SCHEDULE, **static)
    expected = reference.adamax_clip(*float64((w, gradients)), rates(), **static, **options)
    assert_close(adamax(w, gradients, **with_defaults(optim.adamax_clip, options)), expected)


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("sgld", {}),
        ("add_langevin_noise", {}),
        ("sghmc", {"momentum": [0.0, 0.5]}),
        ("psgld", {"decay": [0.5], "eps": [0.1], "adapt_steps": [0, 7]}),
    ],
)
@given(data=st.data(), seed=seeds)
def test_samplers(name, choices, data, seed):
    options = data.draw(some_of(temperature=[0.0, 0.3], num_data=[50], **choices))
    (w, gradients), make = random_problem((2, 3), seed, mean=0), getattr(optim, name)
    actual = compiled_run(make, SCHEDULE)(w, gradients, key=KEY, **with_defaults(make, options))
    noise = noise_of(KEY, STEPS, (2, 3))
    expected = getattr(reference, name)(*float64((w, gradients)), rates(), noise=noise, **options)
    assert_close_normwise(actual, expected)  # A weight is a sum of steps of both signs.


@pytest.mark.parametrize("stacked", [False, True])
@given(options=some_of(eps=[0.5], max_trust_ratio=[0.02]), seed=seeds)
def test_scale_by_trust_ratio(stacked, options, seed):
    (w, updates), options = random_problem((2, 3), seed), options | {"trust_coefficient": 0.01}
    scale = compiled_run(optim.scale_by_trust_ratio, stacked_mask=stacked)
    traced = with_defaults(optim.scale_by_trust_ratio, options)
    expected = reference.scale_by_trust_ratio(*float64((w, updates)), stacked=stacked, **options)
    assert_close(scale(w, updates, mask=True, **traced), expected)
    assert_close_normwise(scale(w, updates, mask=False, **traced), w + float64(updates).sum(0))


@given(st.sampled_from([1e-30, 1, 1e30]), st.sampled_from([1, 2.5]), seeds)
def test_clip_by_leaf_norm(size, limit, seed):
    w, updates = (x * np.float32(size) for x in random_problem((2, 3), seed, mean=0))
    max_norm = np.float32(limit * size)
    expected = reference.clip_by_leaf_norm(*float64((w, updates)), max_norm=float(max_norm))
    actual = compiled_run(optim.clip_by_leaf_norm)(w, updates, max_norm=max_norm)
    assert_close_normwise(actual, expected)  # A weight is a sum of steps of both signs.


KERNELS = optim.exclude("bias")
SHARED = {"weight_decay": 0.1, "trust_coefficient": 0.1, "nesterov": True}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            optim.lars(SCHEDULE, weight_decay_mask=KERNELS, trust_ratio_mask=KERNELS, **SHARED),
            optax.lars(
                SCHEDULE, weight_decay_mask=KERNELS.mask, trust_ratio_mask=KERNELS.mask, **SHARED
            ),
        ),
        (
            optim.adamax_clip(SCHEDULE, clip_multiplier=None, bias_correction=True),
            optax.adamax(SCHEDULE),
        ),
        (
            optim.lamb(SCHEDULE, trust_ratio_mask=False, weight_decay=0.1),
            optax.adamw(SCHEDULE, eps=1e-6, weight_decay=0.1),
        ),
        (
            optim.scale_by_trust_ratio(trust_coefficient=0.01),
            optax.scale_by_trust_ratio(trust_coefficient=0.01),
        ),
    ],
    ids=["lars", "adamax", "adamw", "trust ratio"],
)
def test_agrees_with_optax(ours, theirs):
    assert_close(run(ours, PARAMS, GRADIENTS)[0], run(theirs, PARAMS, GRADIENTS)[0], 1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_lars_at_extreme_norms_and_ratios(variant):
    options = {"variant": variant, "trust_coefficient": 1.0}
    lars = compiled_run(optim.lars, 0.1, **options)
    for w_size, g_size in (1e22, 1.0), (1e-23, 1.0), (1e30, 1e-30), (8e37, 1.0), (1e-25, 8e37):
        w, g = np.float32([3, 4]) * np.float32(w_size), np.float32([[4, 3]]) * np.float32(g_size)
        assert_hard_case(lars(w, g), reference.lars(float64(w), float64(g), [0.1], **options))


def test_lars_norms_do_not_overflow_in_float16():
    lars = compiled_run(optim.lars, 0.1, trust_coefficient=1.0)
    assert_hard_case(lars(np.float16([300, 400]), np.float16([[1, 2]])), [277.6393, 355.2786])


def test_clipping_float16_does_not_zero_it():
    clip, g = optim.clip_by_leaf_norm(1.0), jnp.array([300, 400], jnp.float16)
    assert_hard_case(clip.update(g, clip.init(g))[0], [0.6, 0.8])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_master_weights_follow_small_steps(dtype):
    w, state = run(
        optim.with_master_weights(optim.lamb(1e-3)), jnp.ones((), dtype), jnp.ones(20, dtype)
    )
    assert_hard_case(w, 0.980)
    assert_close(state.weights, 0.999**20)
    assert w == state.weights.astype(dtype)


def test_master_weights_respect_changes_to_float32_parameters():
    sgd = optim.with_master_weights(optax.sgd(0.5))
    updates, state = sgd.update(jnp.array(2.0), sgd.init(jnp.array(1.0)), jnp.array(10.0))
    assert (updates, state.weights) == (-1, 9)


def test_master_weights_pass_extra_arguments_on():
    w, polyak = jnp.array(3.0), optim.with_master_weights(optax.polyak_sgd())
    assert polyak.update(jnp.array(2.0), polyak.init(w), w, value=1.0)[0] == -0.5


def test_psgld_takes_a_usual_step_at_the_mode():
    zeros = np.zeros((1, 10_000), np.float32)
    w = compiled_run(optim.psgld, 0.01)(zeros[0], zeros, key=KEY)
    assert_close(float64(w).std(), 0.02**0.5, 0.03)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: optim.lars(0.1, variant="new"), ValueError, "^lars: unknown `variant` 'new'"),
        (lambda: optim.lars(0.1, momentum=1.5), ValueError, "^lars: `momentum` must be"),
        (lambda: optim.adamax_clip(0.1, clip_multiplier=0), ValueError, "`clip_multiplier` must"),
        (lambda: optim.sgld(0.1, key=0), TypeError, "^sgld: `key` must be one key"),
        (lambda: optim.sgld(0.1, key=jax.random.split(KEY)), TypeError, "`key` must be one key"),
        (lambda: optim.sghmc(0.1, key=KEY, temperature=-1), ValueError, "^sghmc: `temperature`"),
        (lambda: optim.psgld(0.1, key=KEY, num_data=0), ValueError, "^psgld: `num_data`"),
        (lambda: optim.psgld(0.1, key=KEY, adapt_steps=-1), ValueError, "^psgld: `adapt_steps`"),
        (
            lambda: optim.scale_by_trust_ratio(mask=None).init(PARAMS),
            ValueError,
            ": `mask` is None",
        ),
        (lambda: optim.clip_by_leaf_norm(-1), ValueError, "^clip_by_leaf_norm: `max_norm`"),
        (lambda: optim.with_master_weights(optim.lamb), TypeError, "`transform` is <function"),
        (
            lambda: optim.lars(0.1, trust_ratio_mask=optim.exclude("b_")).init(PARAMS),
            ValueError,
            "matches no leaf",
        ),
    ],
)
def test_mistakes(make, error, message):
    with pytest.raises(error, match=message):
        make()
