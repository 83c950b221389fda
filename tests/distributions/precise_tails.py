"""Each family's CDF and 1 minus it, between the bounds, by mpmath, which does not underflow."""

import mpmath as m

TAILS = {}


def formula(function):
    TAILS[function.__name__] = function
    return function


def logs(lower, upper):
    """The log of the larger comes from the smaller, whose digits reach further."""
    if lower < upper:
        return m.log(lower), _log_complement(lower)
    return _log_complement(upper), m.log(upper)


@formula
def normal(x, loc, scale):
    z = (x - loc) / scale / m.sqrt(2)
    return m.erfc(-z) / 2, m.erfc(z) / 2


@formula
def half_normal(x, scale):
    return m.erf(x / scale / m.sqrt(2)), m.erfc(x / scale / m.sqrt(2))


@formula
def log_normal(x, loc, scale):
    return normal(m.log(x), loc, scale)


@formula
def truncated_normal(x, loc, scale, low, high):
    def mass(a, b):
        side = int(a > loc)
        return abs(normal(b, loc, scale)[side] - normal(a, loc, scale)[side])

    return mass(low, x) / mass(low, high), mass(x, high) / mass(low, high)


@formula
def laplace(x, loc, scale):
    return _from_one(x < loc, m.exp(-abs(x - loc) / scale) / 2)


@formula
def logistic(x, loc, scale):
    return _chances((x - loc) / scale, None)


@formula
def cauchy(x, loc, scale):
    return m.atan2(scale, loc - x) / m.pi, m.atan2(scale, x - loc) / m.pi


@formula
def gumbel(x, loc, scale):
    return exponential(m.exp((loc - x) / scale), 1)[::-1]


@formula
def student_t(x, df, loc, scale):
    square = ((x - loc) / scale) ** 2
    both, _ = _beta(df / 2, m.mpf(0.5), df / (df + square), square / (df + square))
    return _from_one(x < loc, both / 2)


@formula
def uniform(x, low, high):
    return (x - low) / (high - low), (high - x) / (high - low)


@formula
def exponential(x, rate):
    return -m.expm1(-rate * x), m.exp(-rate * x)


@formula
def gamma(x, concentration, rate):
    """DLMF 8.9.1 and 8.9.2."""
    a, x = concentration, rate * x
    front = m.exp(a * m.log(x) - x - m.loggamma(a))
    if x < a + 1:
        fraction = _fraction(a, lambda n: (x * (n // 2 if n % 2 == 0 else -a - n // 2), a + n))
    else:
        fraction = _fraction(x + 1 - a, lambda n: (n * (a - n), x + 2 * n + 1 - a))
    return _from_one(x < a + 1, front / fraction)


@formula
def inverse_gamma(x, concentration, scale):
    return gamma(1 / x, concentration, scale)[::-1]


@formula
def beta(x, alpha, beta):
    return _beta(alpha, beta, x, 1 - x)


@formula
def bernoulli(x, logits=None, probs=None):
    return _chances(logits, probs)[::-1]


@formula
def binomial(x, total_count, logits=None, probs=None):
    return _beta(x + 1, total_count - x, *_chances(logits, probs))[::-1]


@formula
def negative_binomial(x, total_count, logits=None, probs=None):
    return _beta(x + 1, total_count, *_chances(logits, probs))[::-1]


@formula
def poisson(x, rate):
    return gamma(rate, x + 1, 1)[::-1]


@formula
def categorical(x, logits=None, probs=None):
    weights = probs if logits is None else list(map(m.exp, logits))
    return sum(weights[: int(x) + 1]) / sum(weights), sum(weights[int(x) + 1 :]) / sum(weights)


@formula
def half_cauchy(x, scale):
    return 2 * m.atan2(x, scale) / m.pi, 2 * m.atan2(scale, x) / m.pi


@formula
def half_student_t(x, df, scale):
    square = (x / scale) ** 2
    return _beta(m.mpf(0.5), df / 2, square / (df + square), df / (df + square))


@formula
def weibull(x, concentration, scale):
    return exponential((x / scale) ** concentration, 1)


@formula
def pareto(x, concentration, scale):
    return exponential(m.log(x / scale), concentration)


@formula
def negative_binomial2(x, mean, concentration):
    return negative_binomial(x, concentration, logits=m.log(mean / concentration))


@formula
def geometric(x, logits=None, probs=None):
    return exponential(x + 1, -logs(*_chances(logits, probs))[1])


@formula
def ordered_logistic(x, loc, cutpoints):
    return logistic(cutpoints[int(x)], loc, 1)


def _log_complement(p):
    return -p if p < 1e-60 else m.log1p(-p)


def _from_one(is_lower, tail):
    other = 1 if tail < 1e-200 else 1 - tail
    return (tail, other) if is_lower else (other, tail)


def _chances(logits, probs):
    if logits is None:
        return probs, 1 - probs
    return _from_one(logits < 0, 1 / (1 + m.exp(abs(logits))))


def _beta(a, b, p, q):
    """DLMF 8.17.22."""
    if p * (b + 1) > q * (a + 1):
        return _beta(b, a, q, p)[::-1]

    def term(n):
        k = n // 2
        top = k * (b - k) if n % 2 == 0 else -(a + k) * (a + b + k)
        return p * top / ((a + n - 1) * (a + n)), 1

    front = p**a * q**b * m.exp(m.loggamma(a + b) - m.loggamma(a) - m.loggamma(b)) / a
    return _from_one(True, front / _fraction(m.mpf(1), term))


def _fraction(start, term):
    """`start + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method, where `term(n)` is `an, bn`."""
    value, c, d, n, tolerance = start, start, 0, 0, m.eps * 1000
    while n == 0 or abs(c * d - 1) > tolerance:
        a, b = term(n := n + 1)
        c, d = b + a / c, 1 / (b + a * d)
        value *= c * d
    return value
