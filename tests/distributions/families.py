"""Every family in each of its forms: its SciPy twin, random parameters, and exact log-probs."""

import dataclasses
import functools
import inspect
import types
import warnings
import zlib
from collections.abc import Callable

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from fnops import distributions
from tests.reference.distributions import FORMULAS, OWN_AXES

PRECISE = types.SimpleNamespace(**vars(mpmath) | {"lgamma": mpmath.loggamma})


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
]
BY_NAME = {str(form): form for form in FORMS}
SCALAR_FORMS = [form for form in FORMS if not form.is_vector]
TAILS = (1e-25, 1e-9, 1e-3, 0.05, 0.3, 0.5)


def named(*names):
    return [BY_NAME[name] for name in names]


def with_extended(forms, is_extended):
    """Test parameters for `forms`, of which those that `is_extended` picks are extended tests."""
    return [
        pytest.param(form, id=str(form), marks=[pytest.mark.extended] * bool(is_extended(form)))
        for form in forms
    ]


def has_a_quicker_variant(form):
    """Whether this costly form's sampler and CDF differ from those of `probs` only in `p`."""
    return form.variant == "logits" and form.name in ("Binomial", "NegativeBinomial", "Multinomial")


def rounded(x):
    """`x` rounded to float32, as a float64."""
    return np.asarray(x, np.float32).astype(np.float64)[()]


def parameter_sets(form, count, sizes=(0.1, 1e6), seed=0):
    """Random parameters. A size is log-uniform between `sizes`, or one of them 20% of the time."""
    rng = np.random.default_rng([zlib.crc32(str(form).encode()), seed])

    def size():
        return rng.choice(sizes) if rng.random() < 0.2 else np.exp(rng.uniform(*np.log(sizes)))

    return [{k: rounded(v) for k, v in form.parameters(size, rng).items()} for _ in range(count)]


def stacked(dicts, dtype="float32"):
    return {key: np.array([d[key] for d in dicts], dtype) for key in dicts[0]}


def parameter_names(form):
    """The parameters of this form, in the order of the class's signature."""
    unused = {"logits", "probs"} - {form.variant}
    return [name for name in inspect.signature(form.cls).parameters if name not in unused]


def table(form, rows):
    """Stacked arguments and expected results, from rows of `x`, the parameters and a result."""
    names = ["x", *parameter_names(form)]
    cases = [dict(zip(names, row[:-1], strict=True)) for row in rows]
    return stacked(cases), np.array([row[-1] for row in rows], float)


def values_for(form, parameters, tails=TAILS):
    """Values in the bulk and in both tails, strictly within a continuous support."""
    twin, rng = form.twin(**parameters), np.random.default_rng(0)
    if form.is_vector:
        draws = twin.rvs(len(tails), random_state=rng)
        if form.name == "Dirichlet":
            tilted = np.maximum(draws, 1e-35) * np.exp(rng.normal(0, 1, draws.shape) * 0.03)
            draws = np.vstack([np.maximum(draws, 1e-35), tilted / tilted.sum(-1, keepdims=True)])
        elif form.name == "Multinomial":
            draws = np.vstack([draws, np.roll(draws, 1, -1)])
        else:
            draws = np.vstack([draws, 30 * draws - 29 * parameters["loc"]])
        return list(rounded(draws))
    with warnings.catch_warnings(action="ignore"):
        values = np.concatenate([twin.ppf(tails), twin.isf(np.maximum(tails, 1e-15))])
    values, (low, high) = rounded(np.clip(values[~np.isnan(values)], -1e37, 1e37)), twin.support()
    if form.is_discrete:
        return list(np.unique(np.clip(values, low, high)))
    return list(np.unique(values[(values > low) & (values < high) & (np.abs(values) > 1e-37)]))


@functools.cache
def cases(form, count, sizes=(0.1, 1e6)):
    """Dicts of `x` and the parameters."""
    sets = parameter_sets(form, count, sizes)
    return [{"x": x, **parameters} for parameters in sets for x in values_for(form, parameters)]


def _precise(case):
    def convert(x):
        return list(map(convert, x)) if isinstance(x, list) else mpmath.mpf(x)

    return {name: convert(np.float64(value).tolist()) for name, value in case.items()}


@mpmath.workdps(80)
def exact(form, case, minus=None):
    """The log-prob by mpmath, less that of another case if given."""
    first, *second = (FORMULAS[form.snake](PRECISE, **_precise(c)) for c in (case, minus) if c)
    return float(first - sum(second))


@mpmath.workdps(80)
def exact_gradient(form, case, name):
    """By central differences, with a step far below what float64 resolves."""
    gradient, precise = np.zeros(np.shape(case[name])), _precise(case)
    for index in np.ndindex(gradient.shape):
        entries = np.array(precise[name], object)
        if mpmath.isfinite(here := entries[index]):
            step, ends = (abs(here) or 1) * mpmath.mpf(10) ** -25, []
            for entries[index] in (here + step, here - step):
                moved = precise | {name: entries.tolist()}
                ends.append(FORMULAS[form.snake](PRECISE, **moved))
            gradient[index] = (ends[0] - ends[1]) / (2 * step)
    return gradient


@mpmath.workdps(80)
def precise_value_and_gradient(function, point):
    """Of a function that takes a list of mpmath's numbers."""
    point = np.array([mpmath.mpf(x) for x in point])
    steps = np.eye(len(point), dtype=int) * mpmath.mpf(10) ** -25
    slopes = [(function(list(point + h)) - function(list(point - h))) / sum(2 * h) for h in steps]
    return float(function(list(point))), np.array(slopes, float)


def relative_errors(actual, truth, floor=1.0):
    """`|error| / max(floor, |truth|)`, and infinite for a result that is not finite."""
    errors = np.abs(np.asarray(actual, np.float64) - truth) / np.maximum(floor, np.abs(truth))
    return np.where(np.isnan(errors), np.inf, errors)
