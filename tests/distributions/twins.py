"""Distributions that SciPy lacks, or whose methods there are too slow for the tests."""

import numpy as np
from scipy import special, stats
from scipy.optimize import elementwise


class _HalfStudentT(stats.rv_continuous):
    """Its square has an F distribution."""

    def _pdf(self, x, df):
        return 2 * stats.t.pdf(x, df)

    def _cdf(self, x, df):
        return stats.f.cdf(x * x, 1, df)

    def _sf(self, x, df):
        return 2 * stats.t.sf(x, df)

    def _ppf(self, q, df):
        return np.where(q < 0.5, stats.f.ppf(q, 1, df) ** 0.5, self._isf(1 - q, df))

    def _isf(self, q, df):
        return stats.t.isf(q / 2, df)

    def _stats(self, df):
        mean = 2 * df / (df - 1) * stats.t.pdf(0, df)
        variance = np.where(df > 2, df / (df - 2) - mean**2, np.inf)
        return np.where(df > 1, mean, np.inf), variance, None, None

    def _entropy(self, df):
        return stats.t.entropy(df) - np.log(2)


class _BetaBinomial(type(stats.betabinom)):
    """SciPy's sums the masses anew for each value, which takes minutes at a million trials."""

    def _table(self, *parameters):
        n, a, b = (np.ravel(x)[0] for x in parameters)
        k = np.arange(n)
        logs = np.cumsum(np.log((n - k) * (k + a) / ((k + 1) * (n - k - 1 + b))))
        return np.cumsum(special.softmax(np.append(0, logs)))

    def _cdf(self, x, n, a, b):
        return self._table(n, a, b)[x.astype(int)]

    def _ppf(self, q, n, a, b):
        return np.minimum(np.searchsorted(self._table(n, a, b), q), n)


class _VonMises(type(stats.vonmises)):
    """It has the circular variance, and finds all quantiles at once."""

    def _ppf(self, q, kappa):
        def excess(x, q, kappa):
            return self._cdf(x, kappa) - np.clip(q, 1e-12, 1 - 1e-12)

        return elementwise.find_root(excess, (-np.pi, np.pi), args=(q, kappa)).x

    def _stats(self, kappa):
        return 0, 1 - special.i1e(kappa) / special.i0e(kappa), None, None


half_student_t = _HalfStudentT(a=0, name="half_student_t")
von_mises = _VonMises(name="von_mises")
beta_binomial = _BetaBinomial(name="beta_binomial")
