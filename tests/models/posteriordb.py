"""Seven of posteriordb's models. `posteriordb.json` has their data, reference and credit."""

import jax.numpy as jnp
from jax import lax, nn

from fnops import constraints
from fnops import distributions as fd


def each(distribution):
    return fd.Independent(distribution, 1)


def eight_schools(y, sigma):
    return fd.Joint({
        "mu": fd.Normal(0.0, 5.0),
        "tau": fd.HalfCauchy(5.0),
        "z": each(fd.Normal(0.0, 1.0).expand(len(y))),
        "theta": lambda mu, tau, z: fd.Deterministic(mu + tau * z),
        "y": lambda theta: each(fd.Normal(theta, sigma)),
    }).condition(y=y)  # fmt: skip


def kidiq(kid_score, mom_iq):
    return fd.Joint({
        "beta": fd.Flat(constraints.real, (2,)),
        "sigma": fd.HalfCauchy(2.5),
        "kid_score": lambda beta, sigma: each(fd.Normal(beta[0] + beta[1] * mom_iq, sigma)),
    }).condition(kid_score=kid_score)  # fmt: skip


def arK(K, y):
    lags = jnp.stack([y[K - k : -k] for k in range(1, K + 1)], -1)
    return fd.Joint({
        "alpha": fd.Normal(0.0, 10.0),
        "beta": each(fd.Normal(0.0, 10.0).expand(K)),
        "sigma": fd.HalfCauchy(2.5),
        "y": lambda alpha, beta, sigma: each(fd.Normal(alpha + lags @ beta, sigma)),
    }).condition(y=y[K:])  # fmt: skip


def garch(y, sigma1):
    def likelihood(mu, alpha0, alpha1, beta1):
        def step(variance, y):
            return alpha0 + alpha1 * (y - mu) ** 2 + beta1 * variance, variance

        return each(fd.Normal(mu, jnp.sqrt(lax.scan(step, sigma1**2, y)[1])))

    return fd.Joint({
        "mu": fd.Flat(constraints.real),
        "alpha0": fd.Flat(constraints.positive),
        "alpha1": fd.Flat(constraints.interval(0.0, 1.0)),
        "beta1": lambda alpha1: fd.Flat(constraints.interval(0.0, 1 - alpha1)),
        "y": likelihood,
    }).condition(y=y)  # fmt: skip


def low_dim_gauss_mix(y):
    def likelihood(theta, mu, sigma):
        weights = fd.Categorical(probs=jnp.stack([theta, 1 - theta]))
        return each(fd.MixtureSameFamily(weights, fd.Normal(mu, sigma)).expand(len(y)))

    return fd.Joint({
        "mu": fd.Flat(constraints.ordered, (2,)),
        "mu_prior": lambda mu: fd.Factor(fd.Normal(0.0, 2.0).log_prob(mu)),
        "sigma": each(fd.HalfNormal(2.0).expand(2)),
        "theta": fd.Beta(5.0, 5.0),
        "y": likelihood,
    }).condition(y=y)  # fmt: skip


def gp_pois_regr(x, k):
    def process(rho, alpha, z):
        covariance = alpha**2 * jnp.exp(-((x[:, None] - x[None]) ** 2) / (2 * rho**2))
        return fd.Deterministic(jnp.linalg.cholesky(covariance + 1e-10 * jnp.eye(len(x))) @ z)

    return fd.Joint({
        "rho": fd.Gamma(25.0, 4.0),
        "alpha": fd.HalfNormal(2.0),
        "z": each(fd.Normal(0.0, 1.0).expand(len(x))),
        "f": process,
        "k": lambda f: each(fd.Poisson(jnp.exp(f))),
    }).condition(k=k)  # fmt: skip


def hmm_example(y):
    def forward_algorithm(theta1, theta2, mu):
        log_transitions = jnp.log(jnp.stack([theta1, theta2]))
        emissions = fd.Normal(mu, 1.0).log_prob(y[:, None])

        def step(log_alpha, emission):
            return nn.logsumexp(log_alpha[:, None] + log_transitions, 0) + emission, None

        return fd.Factor(nn.logsumexp(lax.scan(step, emissions[0], emissions[1:])[0]))

    return fd.Joint({
        "theta1": fd.Flat(constraints.simplex, (2,)),
        "theta2": fd.Flat(constraints.simplex, (2,)),
        "mu": fd.Flat(constraints.positive_ordered, (2,)),
        "mu_prior": lambda mu: fd.Factor(fd.Normal([3.0, 10.0], 1.0).log_prob(mu)),
        "y": forward_algorithm,
    })  # fmt: skip


MODELS = eight_schools, kidiq, arK, garch, low_dim_gauss_mix, gp_pois_regr, hmm_example
