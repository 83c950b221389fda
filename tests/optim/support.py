import functools

import jax
import numpy as np
import optax

import optim
from tests.support import float64, normal

STEPS = 30
SCHEDULE = optax.warmup_cosine_decay_schedule(0.0, 0.05, 5, STEPS)
PARAMS = {"bias": normal(3), "kernel": normal(2, 3, seed=1)}
GRADIENTS = {"bias": normal(STEPS, 3, seed=2), "kernel": normal(STEPS, 2, 3, seed=3)}
FIRST = jax.tree.map(lambda g: g[0], GRADIENTS)
KEY = np.array([0, 7], np.uint32)  # A legacy key.
SAMPLERS = ("sgld", "psgld", "sghmc", "add_langevin_noise")


def _mastered(learning_rate):
    return optim.with_master_weights(optim.lamb(learning_rate))


def _normalized_descent(learning_rate):
    scale = optim.scale_by_trust_ratio(trust_coefficient=0.1)
    return optax.chain(optim.clip_by_leaf_norm(2.0), scale, optax.sgd(learning_rate))


# Every transform, as a function of the learning rate.
OPTIMIZERS = {
    "lamb": functools.partial(optim.lamb, weight_decay=0.1),
    "lars": functools.partial(optim.lars, weight_decay=0.1, trust_coefficient=0.1),
    "adamax_clip": optim.adamax_clip,
    **{name: functools.partial(getattr(optim, name), key=KEY) for name in SAMPLERS},
    "with_master_weights": _mastered,
    "normalized_descent": _normalized_descent,
}


def rates():
    return float64(SCHEDULE(np.arange(STEPS)))


@functools.cache
def _noise(key, steps, shape, x64):
    sampler, zeros = optim.sgld(0.5, key=np.array(key, np.uint32)), np.zeros(shape)
    state, draws = sampler.init(zeros), []
    for _ in range(steps):
        draw, state = sampler.update(zeros, state)
        draws.append(draw)
    return float64(np.stack(draws))


def noise_of(key, steps, shape):
    """The standard normal draws that any sampler with this key makes for a single leaf."""
    return _noise(tuple(key), steps, shape, jax.config.jax_enable_x64)


def run(optimizer, params, gradients, state=None):
    """The parameters and state after one step for each entry of the leading axis of `gradients`."""

    def step(carry, gradient):
        params, state = carry
        updates, state = optimizer.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), None

    start = params, optimizer.init(params) if state is None else state
    return jax.lax.scan(step, start, gradients)[0]
