"""`log_prob_ratio` against mpmath."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from fnops import bijectors as fb
from fnops import distributions as fd
from fnops.distributions._family import Family
from tests.distributions import families as f
from tests.reference.distributions import BIJECTORS
from tests.support import assert_close, assert_hard_case, normal

# A diagonal normal takes Normal's form for each entry. The other normals have a test of their own.
CLOSED = [form for form in f.SCALAR_FORMS if form.cls._ratio_terms is not Family._ratio_terms]
CLOSED += f.named("MultivariateNormalDiag", "DirichletMultinomial")
CORRELATED = f.named("MultivariateNormalTriL", "MultivariateNormal", "MultivariateNormalLowRank")


def test_the_docstring_lists_the_closed_forms():
    listed = re.findall(r"\w+", fd.log_prob_ratio.__doc__.split("have a closed form")[0])
    assert {form.name for form in CLOSED} == {form.name for form in f.FORMS} & set(listed)
    assert {"LKJCholesky", "RelaxedOneHotCategorical"} < set(listed)


def ratio(form):
    """`log_prob_ratio` as a function of two dicts, each of `x` and the parameters."""

    def of_cases(first, second):
        (p, x), (q, y) = (
            (form.cls(**{k: v for k, v in c.items() if k != "x"}), c["x"]) for c in (first, second)
        )
        return fd.log_prob_ratio(p, x, q, y)

    return of_cases


@functools.cache
def jitted_ratio(form):
    return jax.jit(ratio(form))


def ratios(form, pairs):
    """The pairs of cases are padded to one number, so that each form is compiled once."""
    sides = [f.stacked(side) for side in zip(*pairs, strict=True)]
    padded = jax.tree.map(lambda x: np.resize(x, (600, *x.shape[1:])), sides)
    return np.asarray(jitted_ratio(form)(*padded), np.float64)[: len(pairs)]


def nudged(form, case, names, rng):
    """Changes counts by one, and other values by a fraction from 1e-7 to 1e-3."""
    case = dict(case)
    for name in names:
        value = case[name]
        if name == "total_count":
            case[name] = value + 1
        elif name == "x" and form.name == "DirichletMultinomial":
            first = np.arange(len(value)) == value.argmax()
            case[name] = value - first + np.roll(first, 1)
        elif name == "x" and form.is_discrete:
            case[name] = f.rounded(value - 1) if value else 1.0
        else:
            share = rng.choice([-1, 1], np.shape(value)) * 10 ** rng.uniform(-7, -3)
            moved = f.rounded(value * (1 + share))
            case[name] = np.where((moved < 1) | (name != "probs"), moved, value)
    if form.name == "DirichletMultinomial":
        case["x"] = case["x"] + (case["total_count"] - case["x"].sum()) * (
            np.arange(len(case["x"])) == 0
        )
    if form.name == "Pareto":
        case["x"] = max(case["x"], case["scale"])
    if form.name == "OrderedLogistic":
        case["cutpoints"] = np.sort(case["cutpoints"])
    return case


def of_moderate_size(form, pairs):
    """Drops the pairs that are astronomically far into a Weibull's upper tail."""
    if form.name != "Weibull":
        return pairs
    return [pair for pair in pairs if all(f.exact(form, case) > -1e4 for case in pair)]


@pytest.mark.parametrize("form", CLOSED, ids=str)
def test_small_changes_and_large_ones(form):
    rng, cases = np.random.default_rng(0), f.cases(form, 15)
    choices = [["x"], [k for k in cases[0] if k != "x"], list(cases[0]), *([k] for k in cases[0])]
    pairs = [(nudged(form, c, choices[i % len(choices)], rng), c) for i, c in enumerate(cases * 2)]
    far = [(cases[i], c) for i, c in zip(rng.permutation(len(cases)), cases, strict=True)]
    count, pairs = len(of_moderate_size(form, pairs)), of_moderate_size(form, pairs + far)
    values = ratios(form, pairs)
    truth = np.array([f.exact(form, *pair) for pair in pairs])
    assert f.relative_errors(values[:count], truth[:count], 2).max() < 5e-6
    sizes = [1 + abs(f.exact(form, a)) + abs(f.exact(form, b)) for a, b in pairs[count:]]
    assert f.relative_errors(values[count:], truth[count:], sizes).max() < 1e-5


@pytest.mark.extended
@pytest.mark.parametrize("form", CLOSED, ids=str)
def test_the_errors_of_a_million_terms_do_not_add_up(form):
    for parameters in f.parameter_sets(form, 2, (0.5, 5)) + f.parameter_sets(form, 2, (1e3, 1e6)):
        values = f.values_for(form, parameters, np.linspace(0.01, 0.49, 20))
        cases = [{"x": x, **parameters} for x in values]
        rng = np.random.default_rng(0)
        shift = {
            k: f.rounded(
                v * (1 + 3e-6 * rng.random(np.shape(v)) / f.sensitivity(form, parameters, k))
            )
            for k, v in parameters.items()
            if k != "total_count"
        }
        pairs = [(case | shift, case) for case in cases]
        weights = np.exp([f.exact(form, case) if form.is_discrete else 0 for case in cases])
        counts = rng.multinomial(10**6, weights / weights.sum())
        errors = ratios(form, pairs) - [f.exact(form, *pair) for pair in pairs]
        assert abs(counts @ errors) < 1e-3, parameters


@pytest.mark.parametrize(
    "form", f.with_extended(CORRELATED, lambda form: form.name != "MultivariateNormal")
)
def test_the_error_for_correlated_normals_shrinks_with_the_change(form):
    rng, cases = np.random.default_rng(0), f.cases(form, 6)
    choices = [list(cases[0]), *([name] for name in cases[0])]
    pairs = [(nudged(form, c, choices[i % len(choices)], rng), c) for i, c in enumerate(cases * 2)]
    far = [(cases[i], c) for i, c in zip(rng.permutation(len(cases)), cases, strict=True)]
    values, count = ratios(form, pairs + far), len(pairs)
    truth = np.array([f.exact(form, *pair) for pair in pairs + far])
    sizes = np.array([1 + abs(f.exact(form, a)) + abs(f.exact(form, b)) for a, b in pairs + far])
    # A subtraction would err by 1e-7 of the log-probs, however small the change is.
    assert f.relative_errors(values[:count], truth[:count], 1e-4 * sizes[:count]).max() < 2e-5
    assert f.relative_errors(values[count:], truth[count:], sizes[count:]).max() < 1e-5


def lkj_case(size, rng):
    rows = np.tril(rng.normal(size=(4, 4)), -1) + np.sqrt(2 * size + 2) * np.eye(4)
    return {"x": rows / np.linalg.norm(rows, axis=1, keepdims=True), "concentration": size}


def relaxed_case(size, rng):
    logits = rng.normal(size=4)
    x = special.softmax((logits + rng.gumbel(size=4)) / size)
    return {"x": np.maximum(x, 1e-30), "temperature": size, "logits": logits}


def relaxed_case_of_probs(size, rng):
    case = relaxed_case(size, rng)
    return {"probs": np.exp(case.pop("logits")), **case}


@pytest.mark.extended
@pytest.mark.parametrize("make", [lkj_case, relaxed_case, relaxed_case_of_probs])
def test_the_error_for_shares_shrinks_with_the_change(make):
    name, fixed = "RelaxedOneHotCategorical", {}
    if make is lkj_case:
        name, fixed = "LKJCholesky", {"dimension": 4}
    form, rng = f.Form(name, None, None), np.random.default_rng(0)
    cases = [jax.tree.map(f.rounded, make(s, rng)) for s in [0.1, 1, 3, 30, 1e3, 1e6] * 8]
    near = [
        c | {k: f.rounded(c[k] * (1 + 1e-5 * rng.uniform(-1, 1, np.shape(c[k])))) for k in names}
        for c, names in zip(cases, itertools.cycle([*([k] for k in cases[0]), cases[0], []]))
    ]
    run = jax.jit(lambda first, second: ratio(form)(first | fixed, second | fixed))
    for others, floor in (near, 1e-4), (cases[1:] + cases[:1], 1):
        pairs = [(a | fixed, b | fixed) for a, b in zip(others, cases, strict=True)]
        sizes = np.array([10 + abs(f.exact(form, a)) + abs(f.exact(form, b)) for a, b in pairs])
        values = run(f.stacked(others), f.stacked(cases))
        truth = [f.exact(form, *pair) for pair in pairs]
        assert f.relative_errors(values, truth, floor * sizes).max() < 2e-5


@pytest.mark.extended
@pytest.mark.parametrize(
    "d",
    [
        lambda a: fd.LKJCholesky(3, a),
        lambda a: fd.RelaxedOneHotCategorical(a, logits=[0.0, -np.inf, 1.0]),
    ],
)
def test_a_ratio_takes_the_shares_that_log_prob_takes(d):
    @jax.jit
    def run(a):
        x = d(a).sample(jax.random.key(0), 3).astype(jnp.bfloat16)
        x, y = x.at[0].mul(2), x[1]
        return fd.log_prob_ratio(d(a), x, d(2.0), y), d(a).log_prob(x) - d(2.0).log_prob(y)

    values, expected = run(2.25)
    assert np.isfinite(expected).tolist() == [False, True, True]
    assert_close(values, expected, 1e-4)


def normal_ratio(x, y):
    pair = [{"x": value, "loc": 0, "scale": 1} for value in (x, y)]
    return ratios(f.BY_NAME["Normal"], [pair])[0]


def poisson_ratios(*rows):
    """Each row is the first rate and count, and then the second."""
    pairs = [({"rate": a, "x": x}, {"rate": b, "x": y}) for a, x, b, y in rows]
    return ratios(f.BY_NAME["Poisson"], pairs)


def test_hard_cases():
    assert_close(normal_ratio(10000.001, 10000), -9.765625, 1e-4)
    assert_close(poisson_ratios((1e6, 1001000, 1e6, 1001001)), [0.0010005], 1e-4)


def test_a_sum_over_a_million_counts():
    def total(k, *rates):
        p, q = (fd.Independent(fd.Poisson(jnp.full(k.shape, rate)), 1) for rate in rates)
        return fd.log_prob_ratio(p, k, q, k)

    k = np.random.RandomState(1).poisson(1000, 10**6)
    assert abs(float(jax.jit(total)(k, 1000.01, 1000.0)) + 0.4156) < 1e-3


def test_constants_that_xla_can_fold():
    def constant():
        return fd.log_prob_ratio(fd.Normal(1e4, 0.1), 0.25 + 2**-20, fd.Normal(1e4, 0.1), 0.25)

    assert_hard_case(jax.jit(constant)(), 2**-20 * (1e4 - 0.25) * 100)


def test_edges_outsiders_and_invalid_parameters():
    rows = (0, 0, 1, 0), (0, 1, 1, 1), (1, 1, 0, 1), (1, 0.5, 1, 1), (-1, 1, 1, 1), (1, 1, 1, -1)
    assert_close(poisson_ratios(*rows), [1, -np.inf, np.inf, -np.inf, np.nan, np.inf])
    pair = [{"x": 2, "logits": [-np.inf, 0, last, -np.inf]} for last in (1e-6, 0)]
    assert_close(ratios(f.BY_NAME["Categorical logits"], [pair]), [5e-7], 1e-4)


SCALE = -(2.0**40)
WRAPPERS = [
    pytest.param(lambda d: fd.Independent(d, 1), 1, id="Independent"),
    pytest.param(
        lambda d: fd.Transformed(
            fd.Independent(d, 1), fb.Chain([fb.Affine(0, -SCALE), fb.Affine(0, -1)])
        ),
        SCALE,
        id="Transformed outside",
        marks=pytest.mark.extended,
    ),
    pytest.param(
        lambda d: fd.Independent(fd.Transformed(d, fb.Affine(0, SCALE)), 1),
        SCALE,
        id="Transformed inside",
        marks=pytest.mark.extended,
    ),
]


@pytest.mark.parametrize(("wrap", "scale"), WRAPPERS)
def test_pairs_without_a_formula_subtract_before_they_sum(wrap, scale):
    def run(x, y):
        d = wrap(fd.Logistic(jnp.zeros_like(x), 1))
        return fd.log_prob_ratio(d, x, d, y)

    x = normal(10**4) * 100
    y = x.copy()
    y[0] += 0.25
    expected = np.diff(stats.logistic.logpdf(np.float64([y[0], x[0]])))[0]
    assert_close(jax.jit(run)(x * np.float32(scale), y * np.float32(scale)), expected, 1e-4)


def test_the_rounding_of_an_inverse_is_corrected():
    @jax.jit
    def run(p, x, q, y):
        p, q = (fd.Transformed(fd.Normal(0, 1), fb.Affine(*affine)) for affine in (p, q))
        return fd.log_prob_ratio(p, x, q, y)

    x = 3 * normal(10**5)
    assert_hard_case(
        run((0.0, 3.0), 0 * x + 30000.002, (0.0, 3.0), 0 * x + 30000), 0 * x - 6.510417
    )
    assert_hard_case(run((1e-6, 1.0), 0 * x + 100, (0.0, 1.0), 0 * x + 100), 0 * x + 1e-4)
    scale = float(np.float32(3.0001))
    truth = stats.norm(0, scale).logpdf(np.float64(x)) - stats.norm(0, 3).logpdf(np.float64(x))
    errors = np.asarray(run((0.0, scale), x, (0.0, 3.0), x)) - truth
    assert abs(errors.sum()) < 1e-4


@pytest.mark.parametrize("name", BIJECTORS)
def test_a_small_change_through_a_bijector(name):
    def run(scale, x, y):
        d = fd.Transformed(fd.Normal(3, scale), getattr(fb, name)())
        return fd.log_prob_ratio(d, x, d, y)

    (_, inverse, derivative), x = BIJECTORS[name], np.float32([0.3 + 2e-6, 0.3])
    z = inverse(np.float64(x))
    truth = stats.norm(3, f.rounded(0.01)).logpdf(z) - np.log(derivative(z))
    values = jax.jit(run)(0.01, np.float32([x[0], -2, 0.3]), np.float32([x[1], 0.3, -2]))
    assert_close(values, [truth[0] - truth[1], -np.inf, np.inf])


@pytest.mark.extended
def test_through_a_joint_with_gradients():
    def model(scale):
        return fd.Joint(
            {
                "rate": fd.Transformed(fd.Normal(13, scale), fb.Exp()),
                "counts": lambda rate: fd.Independent(fd.Poisson(rate * jnp.ones(1000)), 1),
            }
        )

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def run(rate, scale, counts):
        x, y = ({"rate": value, "counts": counts} for value in (rate, 1e6))
        return fd.log_prob_ratio(model(scale), x, model(2), y)

    counts = np.random.default_rng(0).poisson(1e6, 1000)
    change = np.log1p(0.5e-6)
    prior = -change * (1 + (np.log(1e6) - 13 + change / 2) / 4)
    assert_close(run(1e6 + 0.5, 2.0, counts)[0], counts.sum() * change - 500 + prior, 1e-3)
    rate = 1e6 + 100
    z = (np.log(rate) - 13) / 3
    gradients = (counts.sum() - 1 - z / 3) / rate - 1000, (z * z - 1) / 3
    assert_close(run(rate, 3.0, counts)[1], gradients)


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (fd.Normal(0, 1), fd.Laplace(1, 2)),
        lambda: (fd.Bernoulli(probs=0.2), fd.Bernoulli(logits=1.0)),
        pytest.param(
            lambda: (fd.Categorical(logits=[0, 1]), fd.Categorical(logits=[0, 1, 2])),
            marks=pytest.mark.extended,
        ),
        pytest.param(
            lambda: (fd.Transformed(fd.Normal(0, 1), fb.Exp()), fd.LogNormal(1, 1)),
            marks=pytest.mark.extended,
        ),
    ],
)
def test_different_families_and_forms(pair):
    def run(x, y):
        p, q = pair()
        return fd.log_prob_ratio(p, x, q, y), p.log_prob(x) - q.log_prob(y)

    assert_close(*jax.jit(run)(np.float32([1, -1]), np.float32([1, 1])))


def test_a_registered_rule_is_used_inside_combinators_and_by_subclasses():
    class Mine(fd.Normal):
        def log_prob(self, x):
            return 2 * super().log_prob(x)

    class Renamed(Mine):
        pass

    def run(x):
        p = Renamed(jnp.zeros(3), 1)
        before = fd.log_prob_ratio(p, x, p, 0 * x)
        fd.register_log_prob_ratio(Mine, Mine)(lambda p, x, q, y: x + y)
        return before, fd.log_prob_ratio(fd.Independent(p, 1), x, fd.Independent(p, 1), x)

    assert_close(jax.jit(run)(np.ones(3)), (-np.ones(3), 6))
