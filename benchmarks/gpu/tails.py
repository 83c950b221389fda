"""The logs of cdfs, their inverses, and the combinators that are built on them, in float32."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax.scipy import stats

from benchmarks.gpu.work import KEY, Work, ids, positive, shares, single, work
from fnops import distributions as fd


def tails(shrink: int) -> Iterator[Work]:
    """Each of 1 M values has parameters of its own."""
    shape = 16384 // shrink, 64
    x, loc, q, counts = single(*shape), single(*shape), shares(*shape), ids(10, *shape)
    size, a, b = (positive(*shape) for _ in range(3))
    for name, ours, inputs, peer in [
        ("log_cdf", lambda x, m, s: fd.Normal(m, s).log_cdf(x), (x, loc, a), stats.norm.logcdf),
        ("icdf", lambda q, m, s: fd.Normal(m, s).icdf(q), (q, loc, a), stats.norm.ppf),
    ]:
        yield work(f"Distribution.{name} of a Normal, 1 M", ours, *inputs, peer=("jax.scipy", peer))
    for name, ours, inputs in [
        ("Gamma.log_survival", lambda x, a, b: fd.Gamma(a, b).log_survival(x), (size, a, b)),
        ("Beta.log_cdf", lambda x, a, b: fd.Beta(a, b).log_cdf(x), (q, a, b)),
        ("Gamma.icdf", lambda q, a: fd.Gamma(a, 1).icdf(q), (q, a)),
        (
            "Truncated Poisson",
            lambda k, r: fd.Truncated(fd.Poisson(r), 1).log_prob(k + 1),
            (counts, a),
        ),
        (
            "Truncated Cauchy",
            lambda x, m: fd.Truncated(fd.Cauchy(m, 1), -9, 9).log_prob(x),
            (x, loc),
        ),
        (
            "Censored",
            lambda x, m: fd.Censored(fd.Normal(m, 1), 0).log_prob(jnp.maximum(x, 0)),
            (x, loc),
        ),
        (
            "ZeroInflated",
            lambda k, r, z: fd.ZeroInflated(fd.Poisson(r), logits=z).log_prob(k),
            (counts, a, x),
        ),
        ("Masked", lambda x, m: fd.Masked(fd.Normal(m, 1), x > 0).log_prob(x), (x, loc)),
    ]:
        yield work(f"{name}, 1 M", ours, *inputs)
    yield work("Poisson.icdf, 1 M", lambda q, rate: fd.Poisson(rate).icdf(q), q, a, gradients=False)
    yield work(
        "Truncated Cauchy sample, 1 M",
        lambda key, loc: fd.Truncated(fd.Cauchy(loc, 1), 0).sample(key),
        KEY,
        loc,
    )
