"""Log-probs from their formulas, for one event within the support, and bijectors.

`m` is a library of scalar functions: `math` for float64, or one of higher precision.
"""

import math
import types

import numpy as np

FORMULAS = {}
# How many last axes of each argument belong to the event.
OWN_AXES = {
    "categorical": {"logits": 1, "probs": 1},
    "multinomial": {"x": 1, "logits": 1, "probs": 1},
    "ordered_logistic": {"cutpoints": 1},
    "dirichlet_multinomial": {"x": 1, "concentration": 1},
    "dirichlet": {"x": 1, "concentration": 1},
    "multivariate_normal_diag": {"x": 1, "loc": 1, "scale_diag": 1},
    "multivariate_normal_tril": {"x": 1, "loc": 1, "scale_tril": 2},
    "multivariate_normal": {"x": 1, "loc": 1, "covariance": 2},
    "multivariate_normal_low_rank": {"x": 1, "loc": 1, "cov_factor": 2, "cov_diag": 1},
    "lkj_cholesky": {"x": 2},
    "relaxed_one_hot_categorical": {"x": 1, "logits": 1, "probs": 1},
}


def formula(function):
    FORMULAS[function.__name__] = function
    return function


@formula
def normal(m, x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - m.log(scale * m.sqrt(2 * m.pi))


@formula
def half_normal(m, x, scale):
    return normal(m, x, 0, scale) + m.log(2)


@formula
def log_normal(m, x, loc, scale):
    return normal(m, m.log(x), loc, scale) - m.log(x)


@formula
def truncated_normal(m, x, loc, scale, low, high):
    a, b = ((bound - loc) / scale / m.sqrt(2) for bound in (low, high))
    mass = m.erfc(a) - m.erfc(b) if a > 0 else m.erfc(-b) - m.erfc(-a)
    return normal(m, x, loc, scale) - m.log(mass / 2)


@formula
def laplace(m, x, loc, scale):
    return -abs(x - loc) / scale - m.log(2 * scale)


@formula
def logistic(m, x, loc, scale):
    z = (x - loc) / scale
    return -z - 2 * m.log1p(m.exp(-z)) - m.log(scale)


@formula
def cauchy(m, x, loc, scale):
    return -m.log(m.pi * scale * (1 + ((x - loc) / scale) ** 2))


@formula
def gumbel(m, x, loc, scale):
    z = (x - loc) / scale
    return -z - m.exp(-z) - m.log(scale)


@formula
def student_t(m, x, df, loc, scale):
    constant = m.lgamma((df + 1) / 2) - m.lgamma(df / 2) - m.log(scale * m.sqrt(df * m.pi))
    return constant - (df + 1) / 2 * m.log1p(((x - loc) / scale) ** 2 / df)


@formula
def half_cauchy(m, x, scale):
    return cauchy(m, x, 0, scale) + m.log(2)


@formula
def half_student_t(m, x, df, scale):
    return student_t(m, x, df, 0, scale) + m.log(2)


@formula
def weibull(m, x, concentration, scale):
    hazard = (x / scale) ** concentration
    return m.log(concentration / x) + concentration * m.log(x / scale) - hazard


@formula
def pareto(m, x, concentration, scale):
    return m.log(concentration / x) - concentration * m.log(x / scale)


@formula
def von_mises(m, x, loc, concentration):
    bessel = np.i0(concentration) if m is math else m.besseli(0, concentration)
    return concentration * m.cos(x - loc) - m.log(2 * m.pi * bessel)


@formula
def uniform(m, x, low, high):
    return -m.log(high - low)


@formula
def exponential(m, x, rate):
    return m.log(rate) - rate * x


@formula
def gamma(m, x, concentration, rate):
    return concentration * m.log(rate * x) - m.log(x) - rate * x - m.lgamma(concentration)


@formula
def inverse_gamma(m, x, concentration, scale):
    return gamma(m, 1 / x, concentration, scale) - 2 * m.log(x)


@formula
def beta(m, x, alpha, beta):
    constant = m.lgamma(alpha + beta) - m.lgamma(alpha) - m.lgamma(beta)
    return constant + (alpha - 1) * m.log(x) + (beta - 1) * m.log1p(-x)


@formula
def bernoulli(m, x, logits=None, probs=None):
    return _trials(m, x, 1 - x, logits, probs)


@formula
def binomial(m, x, total_count, logits=None, probs=None):
    ways = m.lgamma(total_count + 1) - m.lgamma(x + 1) - m.lgamma(total_count - x + 1)
    return ways + _trials(m, x, total_count - x, logits, probs)


@formula
def negative_binomial(m, x, total_count, logits=None, probs=None):
    ways = m.lgamma(x + total_count) - m.lgamma(x + 1) - m.lgamma(total_count)
    return ways + _trials(m, x, total_count, logits, probs)


@formula
def negative_binomial2(m, x, mean, concentration):
    return negative_binomial(m, x, concentration, logits=m.log(mean / concentration))


@formula
def geometric(m, x, logits=None, probs=None):
    return _trials(m, 1, x, logits, probs)


@formula
def beta_binomial(m, x, total_count, alpha, beta):
    return dirichlet_multinomial(m, [x, total_count - x], total_count, [alpha, beta])


@formula
def ordered_logistic(m, x, loc, cutpoints):
    """The difference is taken in the nearer tail."""
    low, high = (c - loc for c in [-m.inf, *cutpoints, m.inf][round(x) : round(x) + 2])
    low, high = (-high, -low) if low > 0 else (low, high)
    return m.log(1 / (1 + m.exp(-high)) - 1 / (1 + m.exp(-low)))


@formula
def poisson(m, x, rate):
    return x * m.log(rate) - rate - m.lgamma(x + 1)


@formula
def categorical(m, x, logits=None, probs=None):
    return _log_chances(m, logits, probs)[round(x)]


@formula
def multinomial(m, x, total_count, logits=None, probs=None):
    pairs = zip(x, _log_chances(m, logits, probs), strict=True)
    return m.lgamma(total_count + 1) + sum(k * log_p - m.lgamma(k + 1) for k, log_p in pairs)


@formula
def dirichlet_multinomial(m, x, total_count, concentration):
    def ways(a, k):
        return m.lgamma(a + k) - m.lgamma(a) - m.lgamma(k + 1)

    return sum(map(ways, concentration, x)) - ways(sum(concentration), total_count)


@formula
def dirichlet(m, x, concentration):
    terms = (
        (a - 1) * m.log(p / sum(x)) - m.lgamma(a) for p, a in zip(x, concentration, strict=True)
    )
    return m.lgamma(sum(concentration)) + sum(terms)


@formula
def multivariate_normal_diag(m, x, loc, scale_diag):
    return sum(normal(m, *entry) for entry in zip(x, loc, scale_diag, strict=True))


@formula
def multivariate_normal_tril(m, x, loc, scale_tril):
    """Each entry is normal, given those before it."""
    total, noise = 0, []
    for i, row in enumerate(scale_tril):
        mean = loc[i] + sum(row[j] * z for j, z in enumerate(noise))
        total += normal(m, x[i], mean, row[i])
        noise.append((x[i] - mean) / row[i])
    return total


@formula
def multivariate_normal(m, x, loc, covariance):
    """The first entry is normal, and the others are jointly normal given the first."""
    if not len(x):
        return 0
    variance, rest = covariance[0][0], range(1, len(x))
    cross = [(covariance[0][i] + covariance[i][0]) / 2 for i in range(len(x))]
    mean = [loc[i] + cross[i] / variance * (x[0] - loc[0]) for i in rest]
    left = [[covariance[i][j] - cross[i] * cross[j] / variance for j in rest] for i in rest]
    return normal(m, x[0], loc[0], m.sqrt(variance)) + multivariate_normal(m, x[1:], mean, left)


@formula
def multivariate_normal_low_rank(m, x, loc, cov_factor, cov_diag):
    factor = np.array(cov_factor, object)
    return multivariate_normal(m, x, loc, factor @ factor.T + np.diag(np.array(cov_diag, object)))


@formula
def lkj_cholesky(m, x, dimension, concentration):
    """With the normalizer of Lewandowski, Kurowicka and Joe (2009), their equation 16."""
    d, total = round(dimension), 0
    for k in range(1, d):
        diagonal = x[k][k] / m.sqrt(sum(entry**2 for entry in x[k][: k + 1]))
        total += (d - k - 3 + 2 * concentration) * m.log(diagonal)
        b = concentration + (d - k - 1) / 2
        total -= (d - k) * ((2 * b - 1) * m.log(2) + 2 * m.lgamma(b) - m.lgamma(2 * b))
    return total


@formula
def relaxed_one_hot_categorical(m, x, temperature, logits=None, probs=None):
    logs, count = [m.log(share / sum(x)) for share in x], len(x)
    pairs = zip(_log_chances(m, logits, probs), logs, strict=True)
    log_softmax = _log_chances(m, [log_p - temperature * log for log_p, log in pairs], None)
    return m.lgamma(count) + (count - 1) * m.log(temperature) + sum(log_softmax) - sum(logs)


def _trials(m, successes, failures, logits, probs):
    if probs is None:
        return -successes * m.log1p(m.exp(-logits)) - failures * m.log1p(m.exp(logits))
    return successes * m.log(probs) + failures * m.log1p(-probs)


def _log_chances(m, logits, probs):
    weights = probs if logits is None else [m.exp(z - max(logits)) for z in logits]
    return [m.log(weight / sum(weights)) for weight in weights]


def _on_arrays(name):
    function, own = FORMULAS[name], OWN_AXES.get(name, {})

    def log_prob(*args, **kwargs):
        arguments = dict(zip(function.__code__.co_varnames[1:], args, strict=False)) | kwargs
        cores = (("()", "(d)", "(d,r)")[own.get(key, 0)] for key in arguments)

        def one(*values):
            return function(math, **dict(zip(arguments, values, strict=True)))

        arrays = (np.asarray(value, np.float64) for value in arguments.values())
        return np.vectorize(one, [float], signature=f"{','.join(cores)}->()")(*arrays)

    return log_prob


distributions = types.SimpleNamespace(**{f"{name}_log_prob": _on_arrays(name) for name in FORMULAS})

# Each bijector's `forward`, `inverse` and derivative.
BIJECTORS = {
    "Exp": (np.exp, np.log, np.exp),
    "Softplus": (
        lambda x: np.logaddexp(0, x),
        lambda y: np.log(np.expm1(y)),
        lambda x: 1 / (1 + np.exp(-x)),
    ),
    "Sigmoid": (
        lambda x: 1 / (1 + np.exp(-x)),
        lambda y: np.log(y / (1 - y)),
        lambda x: 1 / (2 + 2 * np.cosh(x)),
    ),
    "Tanh": (np.tanh, np.arctanh, lambda x: np.cosh(x) ** -2),
}
