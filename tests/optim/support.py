import functools
import inspect

import jax
import numpy as np
import optax
from hypothesis import strategies as st

import optim
from tests.support import float64, normal

STEPS = 30
SCHEDULE = optax.warmup_cosine_decay_schedule(0.0, 0.05, 5, STEPS)
PARAMS = {"bias": normal(3), "kernel": normal(2, 3, seed=1)}
GRADIENTS = {"bias": normal(STEPS, 3, seed=2), "kernel": normal(STEPS, 2, 3, seed=3)}
FIRST = jax.tree.map(lambda g: g[0], GRADIENTS)
KEY = np.array([0, 7], np.uint32)  # A legacy key.
SAMPLERS = ("sgld", "psgld", "sghmc", "add_langevin_noise")


def _lamb_with_master_weights(learning_rate):
    return optim.with_master_weights(optim.lamb(learning_rate))


def _normalized_descent(learning_rate):
    scale = optim.scale_by_trust_ratio(trust_coefficient=0.1)
    return optax.chain(optim.clip_by_leaf_norm(2.0), scale, optax.sgd(learning_rate))


def _damped_coin_betting(learning_rate):
    """Each step goes a share of the way to the bet."""
    damping = optax.scale_by_learning_rate(learning_rate, flip_sign=False)
    return optax.chain(optim.recursive_coin_betting(), damping)


# Every transform, as a function of the learning rate.
OPTIMIZERS = {
    "lamb": functools.partial(optim.lamb, weight_decay=0.1),
    "lars": functools.partial(optim.lars, weight_decay=0.1, trust_coefficient=0.1),
    "adamax_clip": optim.adamax_clip,
    **{name: functools.partial(getattr(optim, name), key=KEY) for name in SAMPLERS},
    "with_master_weights": _lamb_with_master_weights,
    "normalized_descent": _normalized_descent,
    "recursive_coin_betting": _damped_coin_betting,
}


@functools.cache
def _rates(x64):
    return float64(jax.jit(SCHEDULE)(np.arange(STEPS)))


def rates():
    """The value of `SCHEDULE` at each step."""
    return _rates(jax.config.jax_enable_x64)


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


def some_of(**choices):
    """A strategy for keyword arguments, each of which is left out or is one of its choices."""
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})


def with_defaults(make, options):
    """`options`, completed by the defaults of all the numbers that `make` takes, as float32.

    One compiled program then serves every choice of options. A limit of None becomes infinite.
    """
    defaults = {
        name: np.inf if name in ("max_trust_ratio", "adapt_steps") else parameter.default
        for name, parameter in inspect.signature(make).parameters.items()
    }
    numbers = {name: value for name, value in defaults.items() if type(value) in (int, float)}
    return {k: v if v is None else np.float32(v) for k, v in (numbers | options).items()}


@functools.cache
def compiled_run(make, *args, **static):
    """A jitted `run` of `make(*args, **static, **traced)`, which returns only the parameters."""
    return jax.jit(lambda w, g, **traced: run(make(*args, **static, **traced), w, g)[0])


def random_problem(shape, seed, mean=6):
    """Weights, and a gradient for each step. Small steps leave the default weights far from 0."""
    return mean + normal(*shape, seed=seed), normal(STEPS, *shape, seed=seed + 1)
