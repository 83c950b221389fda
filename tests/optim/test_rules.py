"""Every update rule but LAMB's, against the references, optax and the hard cases."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import optim
from tests.optim.support import GRADIENTS, KEY, PARAMS, SCHEDULE, STEPS, noise_of, rates, run
from tests.reference import optimizers as reference
from tests.support import assert_close, assert_hard_case, float64, normal, seeds

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=3)
VARIANTS = ["classic", "paper", "post_momentum"]


def some_of(**choices):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})


def problem(shape, seed):
    return 3 + normal(*shape, seed=seed), normal(STEPS, *shape, seed=seed + 1)


@given(
    shapes,
    st.sampled_from(VARIANTS),
    some_of(momentum=[0.0, 0.5], weight_decay=[0.3], eps=[0.5], nesterov=[True]),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_lars(shape, variant, options, trusted, stacked, seed):
    (w, gradients), options = (
        problem(shape, seed),
        {**options, "trust_coefficient": 0.1, "variant": variant},
    )
    lars = optim.lars(SCHEDULE, trust_ratio_mask=trusted, stacked_mask=stacked, **options)
    expected = reference.lars(
        *float64((w, gradients)), rates(), trusted=trusted, stacked=stacked, **options
    )
    assert_close(run(lars, w, gradients)[0], expected, 1e-4)


@given(
    shapes,
    some_of(
        b1=[0.0], b2=[0.9], clip_multiplier=[None, 0.5, 3.0], clip_eps=[0.3], bias_correction=[True]
    ),
    seeds,
)
def test_adamax_clip(shape, options, seed):
    w, gradients = problem(shape, seed)
    expected = reference.adamax_clip(*float64((w, gradients)), rates(), **options)
    assert_close(run(optim.adamax_clip(SCHEDULE, **options), w, gradients)[0], expected)


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("sgld", {}),
        ("add_langevin_noise", {}),
        ("sghmc", {"momentum": [0.0, 0.5]}),
        ("psgld", {"decay": [0.5], "eps": [0.1], "adapt_steps": [0, 7]}),
    ],
)
@settings(max_examples=8)  # There are few options, and each example compiles a generator.
@given(data=st.data(), seed=seeds)
def test_samplers(name, choices, data, seed):
    options = data.draw(some_of(temperature=[0.0, 0.3], num_data=[50], **choices))
    (w, gradients), noise = problem((2, 3), seed), noise_of(KEY, STEPS, (2, 3))
    expected = getattr(reference, name)(*float64((w, gradients)), rates(), noise=noise, **options)
    assert_close(run(getattr(optim, name)(SCHEDULE, key=KEY, **options), w, gradients)[0], expected)


@given(shapes, some_of(eps=[0.5], max_trust_ratio=[0.02]), st.booleans(), seeds)
def test_scale_by_trust_ratio(shape, options, stacked, seed):
    (w, updates), options = problem(shape, seed), {**options, "trust_coefficient": 0.01}
    expected = reference.scale_by_trust_ratio(*float64((w, updates)), stacked=stacked, **options)
    scale = optim.scale_by_trust_ratio(stacked_mask=stacked, **options)
    assert_close(run(scale, w, updates)[0], expected)


@given(shapes, st.sampled_from([1e-30, 1, 1e30]), seeds)
def test_clip_by_leaf_norm(shape, size, seed):
    w, updates = (x * np.float32(size) for x in problem(shape, seed))
    expected = reference.clip_by_leaf_norm(*float64((w, updates)), max_norm=size)
    assert_close(run(optim.clip_by_leaf_norm(size), w, updates)[0], expected)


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
        (optim.sgld(SCHEDULE, key=KEY, temperature=0), optax.sgd(SCHEDULE)),
        (
            optim.lamb(SCHEDULE, trust_ratio_mask=False, weight_decay=0.1),
            optax.adamw(SCHEDULE, eps=1e-6, weight_decay=0.1),
        ),
        (
            optim.scale_by_trust_ratio(trust_coefficient=0.01),
            optax.scale_by_trust_ratio(trust_coefficient=0.01),
        ),
    ],
    ids=["lars", "adamax", "sgd", "adamw", "trust ratio"],
)
def test_agrees_with_optax(ours, theirs):
    assert_close(run(ours, PARAMS, GRADIENTS)[0], run(theirs, PARAMS, GRADIENTS)[0], 1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("size", "dtype"), [(1, "float16"), (1e20, "float32"), (1e-25, "float32")])
def test_lars_norms_do_not_overflow(variant, size, dtype):
    w, g = jnp.array([300, 400], dtype) * size, jnp.array([[1, 2]], dtype)
    lars = optim.lars(0.1, trust_coefficient=1.0, variant=variant)
    assert_hard_case(run(lars, w, g)[0], np.array([277.6393, 355.2786]) * size)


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
    w, _ = run(optim.psgld(0.01, key=KEY), jnp.zeros(10_000), jnp.zeros((1, 10_000)))
    assert_close(w.std(), 0.02**0.5, 0.03)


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
