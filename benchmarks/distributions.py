"""Log-probs of four million values, beside `jax.scipy.stats`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import stats

from benchmarks.harness import Case, Contestant, forward
from fnops import distributions as fd
from fnops._special.quick_log import quick_log

SIZE = 4_000_000


class Pair(NamedTuple):
    """`make` builds our distribution from `parameters`, and `peer` takes `x` and the same."""

    make: Callable
    parameters: tuple
    peer: Callable
    has_gamma: bool = False


def _truncated(x: Any, loc: Any, scale: Any, low: Any, high: Any) -> jax.Array:
    return stats.truncnorm.logpdf(x, (low - loc) / scale, (high - loc) / scale, loc, scale)


def _multinomial(x: Any, weights: Any) -> jax.Array:
    probs = jnp.broadcast_to(weights / weights.sum(-1, keepdims=True), x.shape)
    return jax.vmap(lambda x, p: stats.multinomial.logpmf(x, 40, p))(x, probs)


def _gaussian(x: Any, loc: Any, factor: Any) -> jax.Array:
    return stats.multivariate_normal.logpdf(x, loc, jnp.tril(factor) @ jnp.tril(factor).mT)


VECTOR, FACTOR = jnp.linspace(1.0, 4.0, 8), jnp.eye(8) + 0.1
PAIRS = {
    "Normal": Pair(fd.Normal, (0.5, 2.0), stats.norm.logpdf),
    "TruncatedNormal": Pair(fd.TruncatedNormal, (0.5, 2.0, -1.0, 3.0), _truncated),
    "Laplace": Pair(fd.Laplace, (0.5, 2.0), stats.laplace.logpdf),
    "Logistic": Pair(fd.Logistic, (0.5, 2.0), stats.logistic.logpdf),
    "Cauchy": Pair(fd.Cauchy, (0.5, 2.0), stats.cauchy.logpdf),
    "Gumbel": Pair(fd.Gumbel, (0.5, 2.0), stats.gumbel_r.logpdf),
    "Uniform": Pair(fd.Uniform, (0.5, 2.0), lambda x, a, b: stats.uniform.logpdf(x, a, b - a)),
    "Exponential": Pair(fd.Exponential, (2.0,), lambda x, r: stats.expon.logpdf(x, scale=1 / r)),
    "Bernoulli": Pair(lambda p: fd.Bernoulli(probs=p), (0.3,), stats.bernoulli.logpmf),
    "MultivariateNormalTriL": Pair(fd.MultivariateNormalTriL, (VECTOR, FACTOR), _gaussian),
    "StudentT": Pair(fd.StudentT, (4.0, 0.5, 2.0), stats.t.logpdf, True),
    "Gamma": Pair(
        fd.Gamma, (4.0, 2.0), lambda x, a, r: stats.gamma.logpdf(x, a, scale=1 / r), True
    ),
    "Beta": Pair(fd.Beta, (4.0, 2.0), stats.beta.logpdf, True),
    "Poisson": Pair(fd.Poisson, (12.0,), stats.poisson.logpmf, True),
    "Binomial": Pair(
        lambda p: fd.Binomial(40, probs=p), (0.3,), lambda x, p: stats.binom.logpmf(x, 40, p), True
    ),
    "NegativeBinomial": Pair(
        lambda r, p: fd.NegativeBinomial(r, probs=p),
        (12.0, 0.3),
        lambda x, r, p: stats.nbinom.logpmf(x, r, 1 - p),
        True,
    ),
    "Multinomial": Pair(lambda p: fd.Multinomial(40, probs=p), (VECTOR,), _multinomial, True),
    "Dirichlet": Pair(
        fd.Dirichlet,
        (VECTOR,),
        lambda x, a: jax.vmap(stats.dirichlet.logpdf, (0, 0 if a.ndim > 1 else None))(x, a),
        True,
    ),
}


def cases() -> Iterator[Case]:
    for name, pair in PAIRS.items():
        floors = {"jax.scipy": 0.67 if pair.has_gamma else 0.9}
        for label, shared in ("shared", True), ("own", False):
            yield Case(
                f"{name}, {label} parameters", functools.partial(_build, pair, shared), floors
            )
        if name != "Gumbel":  # The peer fails under `grad`.
            build = functools.partial(_build, pair, False, True)
            floors = {"jax.scipy": 0.67 if pair.has_gamma else 0.8}
            yield Case(f"{name}, own, with gradient", build, floors, tolerance=1e-3)
    yield Case("quick_log, in an exponential's log-prob", _logarithms, {"jnp.log": 1})


def _logarithms() -> list[Contestant]:
    """`quick_log` is there only for speed, so it has to beat the logarithm that it replaces."""
    x, rate = jax.random.uniform(jax.random.key(0), (2, SIZE), minval=0.1)
    return [
        forward(name, lambda x, rate, log=log: log(rate) - rate * x, x, rate)
        for name, log in (("fnops", quick_log), ("jnp.log", jnp.log))
    ]


def _build(pair: Pair, shared: bool, gradient: bool = False) -> list[Contestant]:
    """Shared parameters are one set for all values. Otherwise each value has its own."""
    parameters = [jnp.asarray(p, jnp.float32) for p in pair.parameters]
    event_size = parameters[0].size
    x = pair.make(*parameters).sample(jax.random.key(0), SIZE // event_size // 4)
    x = jnp.concatenate([x] * 4)
    if not shared:
        parameters = [jnp.broadcast_to(p, (len(x), *p.shape)).copy() for p in parameters]

    def timed(name: str, log_prob: Callable) -> Contestant:
        def with_gradient(x: jax.Array, *parameters: jax.Array) -> tuple:
            value, pullback = jax.vjp(lambda *p: log_prob(x, *p), *parameters)
            return value, pullback(jnp.ones_like(value))

        return forward(name, with_gradient if gradient else log_prob, x, *parameters)

    return [timed("fnops", lambda x, *p: pair.make(*p).log_prob(x)), timed("jax.scipy", pair.peer)]
