"""The log-density of a regression, beside the same formula in `jax.scipy.stats`, in float32."""

import functools
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array
from jax.scipy import stats

from benchmarks.gpu.work import Work, ids, single, work
from fnops import constraints
from fnops import distributions as fd


def _ours(is_count: bool, w: Array, u: Array, x: Array, y: Array) -> Array:
    def likelihood(eta: Array, scale: Array) -> fd.Distribution:
        return fd.Independent(fd.Poisson(jnp.exp(eta)) if is_count else fd.Normal(eta, scale), 1)

    model = fd.Joint(
        {
            "w": fd.Flat(constraints.real, w.shape),
            "lasso": lambda w: fd.Factor(-jnp.abs(w)),
            "scale": fd.Exponential(1.0),
            "eta": lambda w: fd.Deterministic(x @ w),
            "y": likelihood,
        }
    )
    return model.condition(y=y).unconstrained().log_density({"w": w, "scale": u})


def _by_hand(is_count: bool, w: Array, u: Array, x: Array, y: Array) -> Array:
    eta, scale = x @ w, jnp.exp(u)
    terms = stats.poisson.logpmf(y, jnp.exp(eta)) if is_count else stats.norm.logpdf(y, eta, scale)
    return terms.sum() - jnp.abs(w).sum() - scale + u


def posteriors(shrink: int) -> Iterator[Work]:
    size = 2**20 // shrink
    inputs = single(4), single(), ids(2, size, 4), ids(10, size)
    for name, is_count in ("normal", False), ("Poisson", True):
        ours, peer = (functools.partial(f, is_count) for f in (_ours, _by_hand))
        yield work(f"log_density, {name} regression, 1 M", ours, *inputs, peer=("jax.scipy", peer))
