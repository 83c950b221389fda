"""Thousands of steps through zero, tiny, huge and returning gradients."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import optim
from tests.optim.support import OPTIMIZERS, SAMPLERS, run
from tests.reference import optimizers as reference
from tests.support import assert_close, assert_hard_case, float64, normal, with_subnormals

RATE = 1e-4
SIZES = np.repeat(
    np.float32([1, 0, 1, 1e-20, 1e-37, 1e-42, 0, 1, 1e19, 1e30, 0, 1]),
    [1, 1500, 20, 900, 300, 100, 1200, 20, 5, 5, 1500, 100],
)
WEIGHTS = {"large": 300 * normal(5), "small": normal(2, 3) / 1000}
GRADIENTS = {
    name: (normal(len(SIZES), *w.shape, seed=1).T * SIZES).T for name, w in WEIGHTS.items()
}
# With the share of a leaf's norm that one step may be, where a trust ratio bounds it.
CASES = {
    **{name: (make, None) for name, make in OPTIMIZERS.items()},
    "lamb without decay": (optim.lamb, 1),
    "lamb without eps": (functools.partial(optim.lamb, eps=0.0), 1),
    "lamb stacked": (functools.partial(optim.lamb, stacked_mask=True), 1),
    "lamb limited": (functools.partial(optim.lamb, max_trust_ratio=10.0), 1),
    "adamax without eps": (functools.partial(optim.adamax_clip, eps=0.0), None),
    "adamax unclipped": (functools.partial(optim.adamax_clip, clip_multiplier=None), None),
    **{
        f"lars {variant}": (functools.partial(optim.lars, variant=variant, trust_coefficient=1), 10)
        for variant in ("classic", "paper", "post_momentum")
    },
}


def history(optimizer):
    def step(carry, gradient):
        updates, state = optimizer.update(gradient, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), (carry[0], updates, state)

    return lambda w, gradients: jax.lax.scan(step, (w, optimizer.init(w)), gradients)[1]


def norms(x):
    return np.linalg.norm(float64(x).reshape(len(x), -1), axis=1)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("compiled", [jax.jit, with_subnormals], ids=["flushed", "subnormals"])
def test_steps_stay_finite_and_bounded_and_resume(name, compiled):
    make, share = CASES[name]
    weights, updates, states = compiled(history(make(RATE)))(WEIGHTS, GRADIENTS)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((weights, updates, states)))
    for leaf in WEIGHTS:
        steps = norms(updates[leaf])
        assert steps[-50:].all()
        if share:
            assert (steps <= 1.001 * share * RATE * norms(weights[leaf]).max()).all()
        if name not in (*SAMPLERS, "lamb", "lars"):  # Without noise or decay, an idle leaf rests.
            assert not steps[1400:1500].any()


def test_lamb_follows_the_formula_while_an_idle_leafs_momentum_fades():
    w, gradients = np.float32([300, 400]), np.zeros((1500, 2), "f4")
    gradients[0] = 1
    expected = reference.lamb(float64(w), float64(gradients[:800]), [RATE] * 800)
    assert_hard_case(run(optim.lamb(RATE), w, gradients[:800])[0], expected)
    assert_close(run(optim.lamb(RATE), w, gradients)[0], expected, 1e-3)


@pytest.mark.parametrize("w_size", [1e-30, 1.0, 8e37])
@pytest.mark.parametrize("size", [2, 5000])
def test_a_ratio_may_leave_the_range_of_the_dtype(w_size, size):
    def scaled(w, u, **options):
        scale = optim.scale_by_trust_ratio(trust_coefficient=0.5, **options)
        return scale.update(u, scale.init(w), w)[0]

    w, direction = (np.resize(np.float32(x), size) for x in ([3, 4], [4, -3]))
    w *= np.float32(w_size)
    for u_size in 1e-37, 1e-20, 1.0, 8e37:
        u = direction * np.float32(u_size)
        length, w_length = (np.linalg.norm(float64(x)) for x in (u, w))
        assert_hard_case(scaled(w, u), direction * w_size / 2)
        for eps, limit in (1e-30, np.inf), (0.0, 2.0), (1e30, np.inf):
            expected = min(w_length / 2 / (length + eps), limit) * float64(u)
            assert_close(scaled(w, u, eps=eps, max_trust_ratio=limit), expected, 1e-4, 1e-37)


def test_the_hard_cases_of_rescaling():
    scale, w = optim.scale_by_trust_ratio(), jnp.array([30.0, 40.0])
    assert_hard_case(scale.update(jnp.array([1e-37, 0]), scale.init(w), w)[0], [50, 0])
    clip = optim.clip_by_leaf_norm(1.0)
    assert_hard_case(clip.update(jnp.full(2, 3e38), clip.init(w))[0], [0.5**0.5] * 2)


@pytest.mark.parametrize("variant", ["classic", "paper", "post_momentum"])
@pytest.mark.parametrize(("w_size", "g_size"), [(1e30, 1e-30), (8e37, 1.0), (1e-25, 8e37)])
def test_lars_at_extreme_ratios(variant, w_size, g_size):
    w, g = np.float32([3, 4]) * np.float32(w_size), np.float32([[4, 3]]) * np.float32(g_size)
    options = {"variant": variant, "trust_coefficient": 1.0}
    expected = reference.lars(float64(w), float64(g), [0.1], **options)
    assert_hard_case(run(optim.lars(0.1, **options), w, g)[0], expected)


def test_a_spike_whose_square_overflows_is_an_ordinary_step():
    lamb, w = optim.lamb(0.1, trust_ratio_mask=False), jnp.zeros(3)
    updates, state = lamb.update(jnp.array([1e30, -3e38, jnp.inf]), lamb.init(w), w)
    assert_hard_case(updates, [-0.1, 0.1, np.nan])
    assert np.isfinite(state.nu[:2]).all()


@pytest.mark.parametrize("make", [optim.lamb, optim.lars, lambda _: optim.scale_by_trust_ratio()])
def test_an_integer_leaf_is_refused_unless_it_is_frozen(make):
    optimizer, params = make(0.1), {"steps": jnp.ones(2, int)}
    state = optimizer.init(params)
    assert optimizer.update({"steps": None}, state, params)[0] == {"steps": None}
    with pytest.raises(TypeError, match=r"^(lamb|lars|scale_by\w+): `params` has dtype int32 at"):
        optimizer.update({"steps": jnp.ones(2)}, state, params)
