import numpy as np
from scipy import special, stats

from fnops import distributions as fd
from tests.contracts.rows.distributions import (
    COUNTS,
    HIGH,
    LOC,
    LOW,
    SCALE,
    SHAPE,
    SHARES,
    SIZES,
    X,
    composed,
)
from tests.reference import tails as true

KEEP = np.array([True, False, True])


def two_logistics(locs):
    components = fd.Logistic(locs, 1)
    return fd.MixtureSameFamily(fd.Categorical(logits=0 * components.loc), components)


ROWS = [
    composed(
        "distributions.Distribution log_cdf",
        lambda x, loc, scale: fd.Normal(loc, scale).log_cdf(x),
        lambda x, loc, scale: special.log_ndtr((x - loc) / scale),
        X,
        LOC,
        SCALE,
    ),
    composed(
        "distributions.Distribution icdf",
        lambda q, loc, scale: fd.Normal(loc, scale).icdf(q),
        lambda q, loc, scale: loc + scale * special.ndtri(q),
        SHARES,
        LOC,
        SCALE,
        integers=None,
        cancels=True,
    ),
    composed(
        "distributions.Distribution icdf by search",
        lambda q, loc: two_logistics(loc).icdf(q),
        true.icdf_of_two_logistics,
        SHARES,
        LOC[:2] + 4,
        integers=None,
    ),
    composed(
        "distributions.Distribution icdf of a quadrature",
        lambda q, a: fd.Gamma(a, 2).icdf(q),
        lambda q, a: special.gammaincinv(a, q) / 2,
        SHARES,
        2 * SHAPE,
        integers=None,
    ),
    composed(
        "distributions.Truncated",
        lambda x, loc, low, high: fd.Truncated(fd.Logistic(loc, 2), low, high).log_prob(x),
        lambda x, loc, low, high: true.truncated_log_prob(stats.logistic(loc, 2), x, low, high),
        X,
        LOC,
        LOW,
        HIGH,
    ),
    composed(
        "distributions.Censored",
        lambda loc, scale: fd.Censored(fd.Logistic(loc, scale), 0, 5).log_prob(COUNTS),
        lambda loc, scale: true.censored_log_prob(stats.logistic(loc, scale), COUNTS, 0, 5),
        X,
        SCALE,
    ),
    composed(
        "distributions.ZeroInflated",
        lambda rate, z: fd.ZeroInflated(fd.Poisson(rate), logits=z).log_prob(COUNTS),
        lambda rate, z: true.zero_inflated_log_prob(stats.poisson(rate), COUNTS, special.expit(z)),
        SIZES,
        LOC,
    ),
    composed(
        "distributions.Masked",
        lambda x, loc: fd.Masked(fd.Logistic(loc, 1), KEEP).log_prob(x),
        lambda x, loc: true.masked_log_prob(stats.logistic(loc), x, KEEP),
        X,
        LOC,
    ),
]
