"""A normalizing flow of spline coupling layers, fitted to two moons by maximum likelihood.

Each layer keeps one coordinate, from which a small network sets a spline of the other (Durkan et
al., "Neural Spline Flows", arXiv:1906.04032).
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial
from matplotlib.figure import Figure

from fnops.bijectors import Bijector, Chain, MaskedCoupling, RationalQuadraticSpline
from fnops.distributions import MultivariateNormalDiag, Transformed

BINS, WIDTH, BATCH, NOISE = 8, 32, 256, 0.15


def two_moons(key: Array, count: int) -> Array:
    """Points near two half circles of radius 1.5, each of which ends inside the other."""
    side_key, angle_key, noise_key = jax.random.split(key, 3)
    side = jax.random.rademacher(side_key, (count, 1), float)
    angle = jax.random.uniform(angle_key, (count,), maxval=jnp.pi)
    arc = jnp.stack([jnp.cos(angle) - 0.5, jnp.sin(angle) - 0.25], -1)
    return 1.5 * side * arc + NOISE * jax.random.normal(noise_key, (count, 2))


def network(layers: list[tuple[Array, Array]], x: Array) -> Array:
    """The parameters of a spline for each coordinate of one point."""
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return (x @ weights + bias).reshape(2, 3 * BINS + 1)


def spline(params: Array) -> Bijector:
    return RationalQuadraticSpline(params, -4.0, 4.0)


def new_bijector(depth: int) -> Bijector:
    """The networks end in zeros, so the flow starts as the identity."""
    rng, sizes, couplings = np.random.default_rng(0), [2, WIDTH, WIDTH, 2 * (3 * BINS + 1)], []
    for i in range(depth):
        weights = [rng.normal(0, m**-0.5, (m, n)) for m, n in itertools.pairwise(sizes)]
        weights[-1] *= 0
        layers = [(jnp.asarray(w), jnp.zeros(w.shape[1])) for w in weights]
        couplings.append(MaskedCoupling(np.arange(2) == i % 2, Partial(network, layers), spline))
    return Chain(couplings)


def flow(bijector: Bijector) -> Transformed:
    return Transformed(MultivariateNormalDiag(jnp.zeros(2), jnp.ones(2)), bijector)


@jax.jit
def log_density(bijector: Bijector, points: Array) -> Array:
    return flow(bijector).log_prob(points)


def train(steps: int, depth: int) -> Bijector:
    """The bijector is a pytree of the networks' weights, so the optimizer takes it as it is."""
    optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, steps))

    def step(carry: tuple, key: Array) -> tuple[tuple, None]:
        bijector, state = carry
        gradient = jax.grad(lambda b: -log_density(b, two_moons(key, BATCH)).mean())(bijector)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(bijector, updates), state), None

    bijector: Any = new_bijector(depth)
    keys = jax.random.split(jax.random.key(0), steps)
    return jax.lax.scan(step, (bijector, optimizer.init(bijector)), keys)[0][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--depth", type=int, default=4, help="the number of coupling layers")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save the data and the density")
    args = parser.parse_args()
    bijector, held_out = train(args.steps, args.depth), two_moons(jax.random.key(1), 10_000)
    print(f"held-out log-likelihood {log_density(bijector, held_out).mean():.3f} nats per point")
    if args.plot:
        xs, ys = np.meshgrid(np.linspace(-3, 3, 240), np.linspace(-2, 2, 160))
        figure = Figure(figsize=(10, 3.4), layout="constrained")
        data, fit = figure.subplots(1, 2, sharex=True, sharey=True, subplot_kw={"aspect": 1})
        data.set(title="held-out points", xlim=(-3, 3), ylim=(-2, 2))
        data.scatter(*held_out[:2000].T, s=2)
        fit.set_title("the flow's density")
        density = np.exp(log_density(bijector, np.stack([xs, ys], -1)))
        figure.colorbar(fit.pcolormesh(xs, ys, density), shrink=0.8)
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
