"""Test cases for each form of a family, and their exact log-probs."""

import functools
import inspect
import types
import warnings
import zlib

import mpmath
import numpy as np
import pytest

from tests.distributions.forms import FORMS, Form
from tests.reference.distributions import FORMULAS

PRECISE = types.SimpleNamespace(**vars(mpmath) | {"lgamma": mpmath.loggamma})
BY_NAME = {str(form): form for form in FORMS}
SCALAR_FORMS = [form for form in FORMS if not form.is_vector]
CDF_FORMS = [form for form in SCALAR_FORMS if form.name not in ("VonMises", "BetaBinomial")]
TAILS = (1e-25, 1e-9, 1e-3, 0.05, 0.3, 0.5)


def named(*names) -> list[Form]:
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


def sensitivity(form, parameters, name):
    """About how many widths of the distribution it moves, for each relative change in `name`."""
    is_power = name == "scale" and form.name in ("Weibull", "Pareto")
    return max(parameters["concentration"], 1) if is_power else 1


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
    if form.name == "DirichletMultinomial":
        shares = rng.dirichlet(parameters["concentration"], len(tails))
        draws = rng.multinomial(int(parameters["total_count"]), shares)
        return list(rounded(np.vstack([draws, np.roll(draws, 1, -1)])))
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
