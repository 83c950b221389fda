"""Hamiltonian Monte Carlo for the rate of large Poisson counts, in float32.

The log-posterior is a sum of many large terms. Subtracting two such sums leaves rounding error, so
the chain sticks where that error is favourable. `log_prob_ratio` subtracts first.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats
from matplotlib.figure import Figure

import fnops
from fnops.distributions import Gamma, Independent, Joint, Poisson, log_prob_ratio

COUNTS = np.random.default_rng(0).poisson(1e6, 200)
CONCENTRATION, RATE = 2.0, 1e-6  # Of the gamma prior. The exact posterior is a gamma too.
MEAN = (CONCENTRATION + COUNTS.sum()) / (RATE + len(COUNTS))
DEVIATION = (MEAN / (RATE + len(COUNTS))) ** 0.5

MODEL = Joint(
    {
        "rate": Gamma(CONCENTRATION, RATE),
        "counts": lambda rate: Independent(Poisson(jnp.full(len(COUNTS), rate)), 1),
    }
)


def observed(rate: Array) -> dict:
    return {"rate": rate, "counts": COUNTS}


def by_ratio(new: Array, old: Array) -> Array:
    return log_prob_ratio(MODEL, observed(new), MODEL, observed(old))


def by_subtraction(new: Array, old: Array) -> Array:
    def log_prob(rate: Array) -> Array:
        prior = stats.gamma.logpdf(rate, CONCENTRATION, scale=1 / RATE)
        return prior + stats.poisson.logpmf(COUNTS, rate).sum()

    return log_prob(new) - log_prob(old)


def chain(gain: Callable[[Array, Array], Array], key: Array, steps: int = 1500) -> Array:
    """Draws of the rate. `gain(new, old)` is the rise in the log-posterior."""
    force = jax.grad(lambda rate: MODEL.log_prob(observed(rate)))

    def transition(old: Array, key: Array) -> tuple[Array, Array]:
        kick, jitter, coin = jax.random.split(key, 3)
        size = DEVIATION * jax.random.uniform(jitter, minval=0.3, maxval=1.2)
        new, start = old, jax.random.normal(kick)
        momentum = start
        for _ in range(3):
            momentum += size / 2 * force(new)
            new += size * momentum
            momentum += size / 2 * force(new)
        energy = fnops.tree.kinetic_energy
        log_chance = fnops.safe_sum([gain(new, old), energy(start), -energy(momentum)])
        rate = jnp.where(jnp.log(jax.random.uniform(coin)) < log_chance, new, old)
        return rate, rate

    first = jnp.float32(COUNTS.mean())
    return jax.lax.scan(transition, first, jax.random.split(key, steps))[1][steps // 5 :]


def sample() -> dict[str, np.ndarray]:
    keys = jax.random.split(jax.random.key(0), 16)
    gains = {"log_prob_ratio": by_ratio, "naive subtraction": by_subtraction}
    run = jax.jit(jax.vmap(chain, (None, 0)), static_argnums=0)
    return {name: np.asarray(run(gain, keys), np.float64) for name, gain in gains.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save the three posteriors")
    args, results = parser.parse_args(), sample()
    print(f"{'exact':18} {MEAN:.1f} +- {DEVIATION:.1f}")
    for name, draws in results.items():
        moved = (np.diff(draws) != 0).mean()
        print(f"{name:18} {draws.mean():.1f} +- {draws.std():.1f}, accepting {moved:.0%}")
    if args.plot:
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="rate less 1,000,000", ylabel="posterior density")
        grid = MEAN + DEVIATION * np.linspace(-4, 4, 61)
        for name, draws in results.items():
            axes.hist(
                draws.ravel() - 1e6, list(grid - 1e6), density=True, histtype="step", label=name
            )
        exact = Gamma(CONCENTRATION + COUNTS.sum(), RATE + len(COUNTS))
        axes.plot(grid - 1e6, np.exp(exact.log_prob(grid)), "k--", label="exact")
        axes.legend()
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
