"""Thousands of steps through zero, tiny, huge and returning gradients."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import optim
from tests.optim.support import OPTIMIZERS, run, with_defaults
from tests.reference import optimizers as reference
from tests.support import assert_close, assert_hard_case, float64, normal, with_subnormals

RATE = 1e-4
SIZES = np.repeat(
    np.float32([1, 0, 1, 1e-20, 1e-37, 1e-42, 0, 1, 1e19, 1e30, 0, 1]),
    [1, 1500, 20, 900, 300, 100, 1200, 20, 5, 5, 1500, 100],
)
WEIGHTS = 300 * normal(2, 3), normal(2, 3) / 1000
GRADIENTS = normal(len(SIZES), 2, 3, seed=1) * SIZES[:, None, None]
IDLE = slice(1400, 1500)  # The end of the first stretch of zero gradients.


def lars(variant):
    return functools.partial(optim.lars, variant=variant, trust_coefficient=1)


# Each case is an optimizer, its choices of traced options, and the largest step that a trust ratio
# allows, in units of the learning rate times the norm of the weights.
DECAY = {"weight_decay": 0.1}
CASES = {
    "lamb": (optim.lamb, [{}, {"eps": 0.0}, {"max_trust_ratio": 10.0}, DECAY], 1),
    "lamb stacked": (functools.partial(optim.lamb, stacked_mask=True), [{}], 1),
    "lars classic": (lars("classic"), [{}, DECAY], 10),
    "lars paper": (lars("paper"), [{}], 10),
    "lars post_momentum": (lars("post_momentum"), [{}], 10),
    "adamax": (optim.adamax_clip, [{}, {"eps": 0.0}], None),
    "adamax unclipped": (optim.adamax_clip, [{"clip_multiplier": None}], None),
    "normalized_descent": (OPTIMIZERS["normalized_descent"], [{}], None),
    "psgld": (OPTIMIZERS["psgld"], [{}], None),
    "sghmc": (OPTIMIZERS["sghmc"], [{}], None),
}


@pytest.fixture(scope="module", params=["flushed", "subnormals"])
def jit(request):
    if request.param == "flushed":
        return jax.jit
    with_subnormals(abs)  # If this jax must skip, it finds that out only once.
    return with_subnormals


def norms(x):
    return np.linalg.norm(float64(x).reshape(len(x), -1), axis=1)


@pytest.mark.parametrize("name", CASES)
def test_steps_stay_finite_and_bounded_and_resume(name, jit):
    make, choices, max_step = CASES[name]

    @jit
    def history(w, gradients, options):
        optimizer = make(RATE, **options)

        def step(carry, gradient):
            w, state = carry
            updates, state = optimizer.update(gradient, state, w)
            return (optax.apply_updates(w, updates), state), (w, updates, state)

        return jax.lax.scan(step, (w, optimizer.init(w)), gradients)[1]

    for options, w in itertools.product(choices, WEIGHTS):
        weights, updates, states = history(w, GRADIENTS, with_defaults(make, options))
        assert all(np.isfinite(x).all() for x in jax.tree.leaves((weights, updates, states)))
        steps = norms(updates)
        assert steps[-50:].all()
        if max_step and options is not DECAY:
            assert (steps <= 1.001 * max_step * RATE * norms(weights).max()).all()
        if name not in ("psgld", "sghmc") and options is not DECAY:
            assert not steps[IDLE].any()  # Without noise or decay, an idle leaf comes to rest.


def test_lamb_follows_the_formula_while_an_idle_leafs_momentum_fades():
    w, gradients = np.float32([300, 400]), np.zeros((1500, 2), "f4")
    gradients[0] = 1
    expected = reference.lamb(float64(w), float64(gradients[:800]), [RATE] * 800)

    # A rate of 0 ends the run early, so that one program serves both lengths.
    @jax.jit
    def weights_after(steps):
        return run(optim.lamb(lambda count: RATE * (count < steps)), w, gradients)[0]

    assert_hard_case(weights_after(800), expected)
    assert_close(weights_after(1500), expected, 1e-3)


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


def test_a_spike_whose_square_overflows_is_an_ordinary_step():
    lamb, w = optim.lamb(0.1, trust_ratio_mask=False), jnp.zeros(3)
    updates, state = lamb.update(jnp.array([1e30, -3e38, jnp.inf]), lamb.init(w), w)
    assert_hard_case(updates, [-0.1, 0.1, np.nan])
    assert np.isfinite(state.nu)[:2].all()


@pytest.mark.parametrize("make", [optim.lamb, optim.lars, lambda _: optim.scale_by_trust_ratio()])
def test_an_integer_leaf_is_refused_unless_it_is_frozen(make):
    optimizer, params = make(0.1), {"steps": jnp.ones(2, int)}
    state = optimizer.init(params)
    assert optimizer.update({"steps": None}, state, params)[0] == {"steps": None}
    with pytest.raises(TypeError, match=r"^(lamb|lars|scale_by\w+): `params` has dtype int32 at"):
        optimizer.update({"steps": jnp.ones(2)}, state, params)
