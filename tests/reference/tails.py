"""The combinators that move mass, in float64. `d` is a frozen SciPy distribution."""

import numpy as np


def _is_count(d):
    return hasattr(d, "pmf")


def _log_prob(d, x):
    return d.logpmf(x) if _is_count(d) else d.logpdf(x)


def _before(d, x):
    return np.ceil(x) - 1 if _is_count(d) else x


def mass_between(d, low, high):
    start = _before(d, low)
    return np.where(d.cdf(start) < 0.5, d.cdf(high) - d.cdf(start), d.sf(start) - d.sf(high))


def truncated_log_prob(d, x, low, high):
    inside = (x >= low) & (x <= high)
    return np.where(inside, _log_prob(d, x) - np.log(mass_between(d, low, high)), -np.inf)


def censored_log_prob(d, x, low, high):
    cases = [(x < low) | (x > high), x == low, x == high]
    return np.select(cases, [-np.inf, d.logcdf(low), d.logsf(_before(d, high))], _log_prob(d, x))


def zero_inflated_log_prob(d, x, probs):
    zero = probs + (1 - probs) * (d.pmf(0) if _is_count(d) else 0)
    return np.where(x == 0, np.log(zero), np.log1p(-probs) + _log_prob(d, x))


def masked_log_prob(d, x, where):
    return np.where(where, _log_prob(d, x), 0)


def icdf_of_two_logistics(q, locs):
    """For equal weights and unit scales, `cdf(x) = q` is a quadratic in `exp(x)`."""
    a, b = np.exp(locs)
    half = (a + b) * (0.5 - q) / 2
    return np.log((np.sqrt(half**2 + (1 - q) * q * a * b) - half) / (1 - q))
