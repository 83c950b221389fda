"""The effect of coaching on test scores in eight schools, fitted by BlackJAX's NUTS.

The data are from Rubin (1981), and the priors from posteriordb. With only eight observations, ArviZ
may warn that one of them is too influential for its estimate of LOO.
"""

import argparse
from pathlib import Path
from typing import Any

import arviz_base
import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from arviz_stats.loo import loo
from arviz_stats.summary import summary
from jax import Array
from matplotlib.figure import Figure

from fnops.distributions import Deterministic, HalfCauchy, Independent, Joint, Normal

EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
CHAINS = 4


def schools() -> Joint:
    """Each school's true effect `theta` is written through `z`, which spares NUTS a funnel."""
    return Joint(
        {
            "mu": Normal(0.0, 5.0),
            "tau": HalfCauchy(5.0),
            "z": Independent(Normal(0.0, 1.0).expand(8), 1),
            "theta": lambda mu, tau, z: Deterministic(mu + tau * z),
            "y": lambda theta: Independent(Normal(theta, ERRORS), 1),
        }
    )


def nuts(posterior: Joint, key: Array, count: int) -> tuple[dict[str, Array], Array]:
    """Draws with the axes `(chain, draw, ...)`, and which of them diverged."""
    free = posterior.unconstrained()
    sampler: Any = blackjax.nuts

    def chain(key: Array) -> tuple[Any, Array]:
        start_key, warm_key, key = jax.random.split(key, 3)
        adapt: Any = blackjax.window_adaptation(
            sampler, free.log_density, target_acceptance_rate=0.95
        )
        (state, settings), _ = adapt.run(warm_key, free.init(start_key), 1000)

        def step(state: Any, key: Array) -> tuple:
            kernel: Any = sampler(free.log_density, **settings)
            state, info = kernel.step(key, state)
            return state, (state.position, info.is_divergent)

        return jax.lax.scan(step, state, jax.random.split(key, count))[1]

    u, diverged = jax.jit(jax.vmap(chain))(jax.random.split(key, CHAINS))
    return free.constrain(u), diverged


def plot_predictions(replicas: Array, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, names = figure.add_subplot(xlabel="school", ylabel="effect"), list("ABCDEFGH")
    for mass, width in (0.95, 2), (0.5, 7):
        ends = np.quantile(replicas, [(1 - mass) / 2, (1 + mass) / 2], axis=(0, 1))
        axes.vlines(names, *ends, linewidth=width, label=f"{mass:.0%} of the posterior predictive")
    axes.plot(names, EFFECTS, "ko", label="observed")
    figure.legend(loc="outside upper center", ncols=3)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000, help="for each chain")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save the posterior predictive")
    args = parser.parse_args()
    model, (fit_key, replica_key) = schools(), jax.random.split(jax.random.key(0))
    posterior = model.condition(y=EFFECTS)
    draws, diverged = nuts(posterior, fit_key, args.draws)
    groups = {"posterior": draws, "log_likelihood": {"y": posterior.pointwise_log_prob(draws, "y")}}
    fit = arviz_base.from_dict(jax.device_get(groups))
    print(summary(fit, var_names=["mu", "tau", "theta"]).to_string())
    print(f"\n{jnp.sum(diverged)} of {diverged.size} draws diverged.\n")
    print(loo(fit))
    if args.plot:
        plot_predictions(model.sample(replica_key, given=draws)["y"], args.plot)


if __name__ == "__main__":
    main()
