import jax.numpy as jnp
import numpy as np

from fnops import constraints
from fnops import distributions as fd
from tests.contracts.rows.distributions import LOC, SCALE, X, composed
from tests.reference.distributions import distributions as true


def log_density(u, y):
    parts = {
        "a": fd.Flat(constraints.positive),
        "f": lambda a: fd.Factor(-a),
        "m": lambda a: fd.Deterministic(2 * a),
        "y": lambda a, m: fd.Independent(fd.Normal(m, a).expand(y.shape), y.ndim),
    }
    y = jnp.asarray(y)
    return fd.Joint(parts).condition(y=y).unconstrained().log_density({"a": u})


def true_log_density(u, y):
    a = np.exp(u)
    terms = true.normal_log_prob(np.ravel(y), 2 * a[..., None], a[..., None])
    return u - a + terms.sum(-1)


ROWS = [
    composed(
        "distributions.Distribution expand",
        lambda x, loc, scale: fd.Normal(loc, scale).expand(np.shape(x)).log_prob(x),
        true.normal_log_prob,
        X,
        LOC,
        SCALE,
    ),
    composed(
        "distributions.Joint unconstrained",
        lambda u: log_density(u, np.array([0.5, 2, 3], np.float16)),
        lambda u: true_log_density(u, np.array([0.5, 2, 3])),
        X / 4,
    ),
]
