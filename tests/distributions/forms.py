"""Every family in each of its forms, with its SciPy twin and random parameters."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import special, stats

from fnops import distributions
from tests.distributions.twins import beta_binomial, half_student_t, von_mises
from tests.reference.distributions import FORMULAS, OWN_AXES


@dataclasses.dataclass(frozen=True)
class Form:
    """One way to give a family its parameters. A row in `FORMS` puts it in all families' tests.

    Attributes:
        name: The class. Its formula must be in tests/reference/distributions.py.
        parameters: `parameters(size, rng)` makes a valid dict of them. Each call of `size()` gives
            a random positive number, which may be very large or very small.
        twin: `twin(**parameters)` makes the same distribution in SciPy.
        variant: "logits" or "probs", for a family that takes either.
    """

    name: str
    parameters: Callable
    twin: Callable
    variant: str = ""

    def __str__(self):
        return f"{self.name} {self.variant}".strip()

    @property
    def snake(self):
        return next(n for n in FORMULAS if n.replace("_", "") == self.name.lower())

    @property
    def cls(self):
        return getattr(distributions, self.name)

    @property
    def function(self):
        return getattr(distributions, f"{self.snake}_log_prob")

    @property
    def is_discrete(self):
        return self.cls._integer_valued

    @property
    def is_vector(self):
        return "x" in OWN_AXES.get(self.snake, {})


def _class_probabilities(rng):
    weights = rng.dirichlet(np.ones(4)) ** rng.uniform(0.5, 4)
    return weights / weights.sum()


def _probability(rng):
    return special.expit(rng.uniform(-13, 13) * rng.random())


def _both_forms(name, others, probabilities, twin):
    """`twin(p, **others)` takes normalized probabilities."""
    many = probabilities is _class_probabilities
    to_logits = np.log if many else special.logit
    from_logits = special.softmax if many else special.expit
    return [
        Form(
            name,
            lambda size, rng: others(size) | {"probs": probabilities(rng)},
            lambda probs, **k: twin(probs / probs.sum() if many else probs, **k),
            "probs",
        ),
        Form(
            name,
            lambda size, rng: others(size) | {"logits": to_logits(probabilities(rng))},
            lambda logits, **k: twin(from_logits(logits), **k),
            "logits",
        ),
    ]


def _sizes(*names):
    return lambda size, rng: {name: size() for name in names}


def _loc_scale(*names):
    def parameters(size, rng):
        values = {name: size() for name in (*names, "scale")}
        return values | {"loc": rng.choice([-1, 1]) * min(size(), 1e4 * values["scale"])}

    return parameters


def _truncated(size, rng):
    values = _loc_scale()(size, rng)
    start = rng.choice([-1, 1]) * np.sqrt(size()) * rng.random()
    low = values["loc"] + values["scale"] * start
    high = low + max(values["scale"] * 3 / size() ** 0.5, 1e-3 * abs(low))
    return (
        values
        | [
            {"low": low, "high": high},
            {"low": low, "high": np.inf},
            {"low": -np.inf, "high": high},
        ][rng.choice([0, 0, 1, 2])]
    )


def _interval(size, rng):
    values = _loc_scale()(size, rng)
    return {"low": values["loc"], "high": values["loc"] + values["scale"]}


def _cholesky(size, rng):
    scales = np.array([[size()] for _ in range(3)])
    factor = scales * (np.tril(rng.uniform(-1, 1, (3, 3)), -1) + np.eye(3))
    return {"loc": scales[:, 0] * rng.normal(0, 10, 3), "scale_tril": factor}


def _diagonal(size, rng):
    values = _cholesky(size, rng)
    return {"loc": values["loc"], "scale_diag": np.diag(values["scale_tril"])}


def _covariance(size, rng):
    values = _cholesky(size, rng)
    return {"loc": values["loc"], "covariance": values["scale_tril"] @ values["scale_tril"].T}


def _low_rank(size, rng):
    values = _diagonal(size, rng)
    factor = values["scale_diag"][:, None] * rng.uniform(-2, 2, (3, 2))
    return {"loc": values["loc"], "cov_factor": factor, "cov_diag": values["scale_diag"] ** 2}


def _gaussian(loc, factor):
    return stats.multivariate_normal(loc, stats.Covariance.from_cholesky(factor))


def _trials(size):
    return {"total_count": np.ceil(size())}


def _angles(size, rng):
    return {"loc": rng.uniform(-4, 7), "concentration": size()}


def _cutpoints(size, rng):
    cutpoints = [rng.choice([-1, 1]) * size() ** 0.5]
    for _ in range(2):
        cutpoints.append(cutpoints[-1] + 1e-5 * abs(cutpoints[-1]) + 3 / size() ** 0.5)
    return {"loc": cutpoints[0] + rng.normal(0, 3), "cutpoints": np.array(cutpoints)}


def _ordered_logistic(loc, cutpoints):
    return stats.rv_discrete(values=(range(4), np.diff([0, *special.expit(cutpoints - loc), 1])))


# A new form goes last, since the saved pickles drew their parameters in this order.
FORMS = [
    Form("Normal", _loc_scale(), stats.norm),
    Form("HalfNormal", _sizes("scale"), stats.halfnorm),
    Form(
        "LogNormal",
        lambda size, rng: {"loc": np.log(size()), "scale": size() ** 0.25 / 5},
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    ),
    Form(
        "TruncatedNormal",
        _truncated,
        lambda loc, scale, low, high: stats.truncnorm(
            (low - loc) / scale, (high - loc) / scale, loc, scale
        ),
    ),
    Form("Laplace", _loc_scale(), stats.laplace),
    Form("Logistic", _loc_scale(), stats.logistic),
    Form("Cauchy", _loc_scale(), stats.cauchy),
    Form("Gumbel", _loc_scale(), stats.gumbel_r),
    Form("StudentT", _loc_scale("df"), stats.t),
    Form("Uniform", _interval, lambda low, high: stats.uniform(low, high - low)),
    Form("Exponential", _sizes("rate"), lambda rate: stats.expon(scale=1 / rate)),
    Form(
        "Gamma",
        _sizes("concentration", "rate"),
        lambda concentration, rate: stats.gamma(concentration, scale=1 / rate),
    ),
    Form(
        "InverseGamma",
        _sizes("concentration", "scale"),
        lambda concentration, scale: stats.invgamma(concentration, scale=scale),
    ),
    Form("Beta", _sizes("alpha", "beta"), lambda alpha, beta: stats.beta(alpha, beta)),
    *_both_forms("Bernoulli", lambda size: {}, _probability, stats.bernoulli),
    *_both_forms(
        "Binomial", _trials, _probability, lambda p, total_count: stats.binom(int(total_count), p)
    ),
    *_both_forms(
        "NegativeBinomial",
        lambda size: {"total_count": size()},
        lambda rng: _probability(rng) * 0.85,
        lambda p, total_count: stats.nbinom(total_count, 1 - p),
    ),
    Form("Poisson", _sizes("rate"), lambda rate: stats.poisson(rate)),
    *_both_forms(
        "Categorical",
        lambda size: {},
        _class_probabilities,
        lambda p: stats.rv_discrete(values=(range(4), p)),
    ),
    *_both_forms(
        "Multinomial",
        _trials,
        _class_probabilities,
        lambda p, total_count: stats.multinomial(int(total_count), p),
    ),
    Form(
        "Dirichlet",
        lambda size, rng: {"concentration": np.array([size() for _ in range(3)])},
        lambda concentration: stats.dirichlet(concentration),
    ),
    Form(
        "MultivariateNormalDiag",
        _diagonal,
        lambda loc, scale_diag: _gaussian(loc, np.diag(scale_diag)),
    ),
    Form("MultivariateNormalTriL", _cholesky, lambda loc, scale_tril: _gaussian(loc, scale_tril)),
    Form(
        "MultivariateNormal",
        _covariance,
        lambda loc, covariance: _gaussian(loc, np.linalg.cholesky((covariance + covariance.T) / 2)),
    ),
    Form(
        "MultivariateNormalLowRank",
        _low_rank,
        lambda loc, cov_factor, cov_diag: _gaussian(
            loc, np.linalg.cholesky(cov_factor @ cov_factor.T + np.diag(cov_diag))
        ),
    ),
    Form("HalfCauchy", _sizes("scale"), stats.halfcauchy),
    Form("HalfStudentT", _sizes("df", "scale"), lambda df, scale: half_student_t(df, scale=scale)),
    Form(
        "Weibull",
        _sizes("concentration", "scale"),
        lambda concentration, scale: stats.weibull_min(concentration, scale=scale),
    ),
    Form(
        "Pareto",
        _sizes("concentration", "scale"),
        lambda concentration, scale: stats.pareto(concentration, scale=scale),
    ),
    Form("VonMises", _angles, lambda loc, concentration: von_mises(concentration, loc)),
    Form(
        "NegativeBinomial2",
        _sizes("mean", "concentration"),
        lambda mean, concentration: stats.nbinom(concentration, 1 / (1 + mean / concentration)),
    ),
    *_both_forms("Geometric", lambda size: {}, _probability, lambda p: stats.geom(p, -1)),
    Form(
        "BetaBinomial",
        lambda size, rng: _trials(size) | {"alpha": size(), "beta": size()},
        lambda total_count, alpha, beta: beta_binomial(int(total_count), alpha, beta),
    ),
    Form("OrderedLogistic", _cutpoints, _ordered_logistic),
    Form(
        "DirichletMultinomial",
        lambda size, rng: _trials(size) | {"concentration": np.array([size() for _ in range(4)])},
        lambda total_count, concentration: stats.dirichlet_multinomial(concentration, total_count),
    ),
]
