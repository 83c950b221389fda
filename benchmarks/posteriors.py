"""The value and gradient of a model's `log_density`, beside those of NumPyro's potential."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.harness import Case, Contestant, forward
from fnops import distributions as fd


class Data(NamedTuple):
    x: np.ndarray
    group: np.ndarray
    groups: int


def _data(size: int) -> Data:
    rng, groups = np.random.default_rng(0), min(size // 3, 100)
    return Data(rng.standard_normal((size, 4), np.float32), rng.integers(groups, size=size), groups)


def _predictor(data: Data, mu: Any, tau: Any, z: Any, beta: Any) -> jax.Array:
    return (mu + tau * z)[data.group] + data.x @ beta


def model(likelihood: str, size: int) -> tuple[fd.Joint, Data]:
    """A regression with four slopes and an intercept for each group, and its drawn data."""
    data = _data(size)
    family = LIKELIHOODS[likelihood][0]
    joint = fd.Joint(
        {
            "mu": fd.Normal(0.0, 5.0),
            "tau": fd.HalfCauchy(1.0),
            "z": fd.Independent(fd.Normal(0.0, 1.0).expand(data.groups), 1),
            "beta": fd.Independent(fd.Normal(0.0, 1.0).expand(4), 1),
            "spread": fd.Exponential(1.0),
            "eta": lambda mu, tau, z, beta: fd.Deterministic(_predictor(data, mu, tau, z, beta)),
            "y": lambda eta, spread: fd.Independent(family(fd, eta, spread), 1),
        }
    )
    truth = {"mu": 1.0, "tau": 0.5, "beta": np.full(4, 0.3), "spread": 2.0}
    return joint.condition(y=joint.sample(jax.random.key(0), given=truth)["y"]), data


# For each likelihood, how to build it in either library, and the numbers of observations.
LIKELIHOODS: dict[str, tuple[Callable, tuple[int, ...]]] = {
    "normal": (lambda d, eta, spread: d.Normal(eta, spread), (10, 1000, 100_000)),
    "Poisson": (lambda d, eta, _: d.Poisson(jnp.exp(eta)), (10, 1000, 100_000)),
    "negative binomial": (
        lambda d, eta, spread: d.NegativeBinomial2(jnp.exp(eta), spread),
        (10, 1000, 100_000),
    ),
}


def numpyro_log_density(likelihood: str, data: Data, y: jax.Array) -> Callable:
    import numpyro
    from numpyro import distributions as nd

    def peer() -> None:
        mu = numpyro.sample("mu", nd.Normal(0.0, 5.0))
        tau = numpyro.sample("tau", nd.HalfCauchy(1.0))
        z = numpyro.sample("z", nd.Normal(0.0, 1.0).expand([data.groups]).to_event(1))
        beta = numpyro.sample("beta", nd.Normal(0.0, 1.0).expand([4]).to_event(1))
        spread = numpyro.sample("spread", nd.Exponential(1.0))
        eta = _predictor(data, mu, tau, z, beta)
        numpyro.sample("y", LIKELIHOODS[likelihood][0](nd, eta, spread), obs=y)

    potential = numpyro.infer.util.initialize_model(jax.random.key(0), peer).potential_fn
    return lambda u: -potential(u)


def cases() -> Iterator[Case]:
    for likelihood, (_, sizes) in LIKELIHOODS.items():
        for size in sizes:
            steps = min(1000, 1_000_000 // size)
            name = f"{likelihood} regression, {size} observations, {steps} steps"
            build = functools.partial(_build, likelihood, size, steps)
            yield Case(name, build, {"NumPyro": 1}, tolerance=1e-3)


def _build(likelihood: str, size: int, steps: int) -> list[Contestant]:
    """The steps run in one loop, as a sampler's do, so that the cost of a call does not count."""
    posterior, data = model(likelihood, size)
    free = posterior.unconstrained()
    start = jax.tree.map(lambda u: u / 4, free.init(jax.random.key(1)))

    def timed(name: str, log_density: Callable) -> Contestant:
        def step(carry: tuple, _: None) -> tuple[tuple, None]:
            value, gradient = jax.value_and_grad(log_density)(carry[0])
            u = jax.tree.map(lambda u, g: u + 1e-4 / size * g, carry[0], gradient)
            return (u, value, gradient), None

        return forward(name, lambda u: lax.scan(step, (u, 0.0, u), length=steps)[0], start)

    peer = numpyro_log_density(likelihood, data, (posterior.observed or {})["y"])
    return [timed("fnops", free.log_density), timed("NumPyro", peer)]
