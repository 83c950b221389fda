"""A small hierarchical model, and its log-prob from SciPy."""

import numpy as np
from scipy import stats

from fnops import distributions as fd
from tests.models.posteriordb import each

Y, SIGMA = np.array([28.0, 8.0, -3.0], np.float32), np.array([15.0, 10.0, 16.0], np.float32)
POINT = {"mu": np.float32(1), "tau": np.float32(2), "z": np.array([0.5, -1, 2], np.float32)}


def prior():
    return fd.Joint({
        "mu": fd.Normal(0.0, 5.0),
        "tau": fd.HalfCauchy(5.0),
        "z": each(fd.Normal(0.0, 1.0).expand(3)),
        "theta": lambda mu, tau, z: fd.Deterministic(mu + tau * z),
        "y": lambda theta: each(fd.Normal(theta, SIGMA)),
    })  # fmt: skip


def pointwise(mu, tau, z):
    return stats.norm(np.expand_dims(mu, -1) + np.expand_dims(tau, -1) * z, SIGMA).logpdf(Y)


def log_prob(mu, tau, z):
    rest = (stats.norm.logpdf(z) + pointwise(mu, tau, z)).sum(-1)
    return stats.norm(0, 5).logpdf(mu) + stats.halfcauchy(0, 5).logpdf(tau) + rest


def draws(*shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape), rng.exponential(size=shape), rng.normal(size=(*shape, 3))
    return {name: np.float32(x) for name, x in zip(POINT, values, strict=True)}
