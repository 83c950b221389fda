"""`log_prob_ratio`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.distributions import families as f
from tests.reference.distributions import BIJECTORS
from tests.support import assert_close, assert_hard_case, normal, quick_jit

pytestmark = pytest.mark.extended

NAMES = "Normal HalfNormal MultivariateNormalDiag Laplace Exponential Gamma"
NAMES += " Poisson Bernoulli Binomial Categorical"
CLOSED = [form for form in f.FORMS if form.name in NAMES.split()]


def ratio(form):
    def of_cases(first, second):
        (p, x), (q, y) = (
            (form.cls(**{k: v for k, v in c.items() if k != "x"}), c["x"]) for c in (first, second)
        )
        return fd.log_prob_ratio(p, x, q, y)

    return of_cases


def nudged(form, case, names, rng):
    """Counts move by one, and the rest by a share from 1e-7 to 1e-3."""
    case = dict(case)
    for name in names:
        value = case[name]
        if name == "total_count":
            case[name] = value + 1
        elif name == "x" and form.is_discrete:
            case[name] = value - 1 if value else 1.0
        else:
            share = rng.choice([-1, 1], np.shape(value)) * 10 ** rng.uniform(-7, -3)
            moved = f.rounded(value * (1 + share))
            case[name] = np.where((moved < 1) | (name != "probs"), moved, value)
    return case


@pytest.mark.parametrize("form", CLOSED, ids=str)
def test_small_changes_and_large_ones(form):
    rng, cases = np.random.default_rng(0), f.cases(form, 15)
    choices = [["x"], [k for k in cases[0] if k != "x"], list(cases[0]), *([k] for k in cases[0])]
    pairs = [(nudged(form, c, choices[i % len(choices)], rng), c) for i, c in enumerate(cases * 2)]
    count = len(pairs)
    pairs += [(cases[i], c) for i, c in zip(rng.permutation(len(cases)), cases, strict=True)]
    values = quick_jit(ratio(form))(*(f.stacked(side) for side in zip(*pairs, strict=True)))
    truth = np.array([f.exact(form, *pair) for pair in pairs])
    assert f.relative_errors(values[:count], truth[:count], 2).max() < 5e-6
    sizes = [1 + abs(f.exact(form, a)) + abs(f.exact(form, b)) for a, b in pairs[count:]]
    assert f.relative_errors(values[count:], truth[count:], sizes).max() < 1e-5


@pytest.mark.parametrize("form", CLOSED, ids=str)
def test_a_million_terms(form):
    for parameters in f.parameter_sets(form, 2, (0.5, 5)) + f.parameter_sets(form, 2, (1e3, 1e6)):
        values = f.values_for(form, parameters, np.linspace(0.01, 0.49, 20))
        cases = [{"x": x, **parameters} for x in values]
        rng = np.random.default_rng(0)
        shift = {
            k: f.rounded(v * (1 + 3e-6 * rng.random(np.shape(v))))
            for k, v in parameters.items()
            if k != "total_count"
        }
        moved = [case | shift for case in cases]
        picks = rng.integers(len(cases), size=10**6)
        if form.is_discrete:
            weights = np.exp([f.exact(form, case) for case in cases])
            picks = rng.choice(len(cases), 10**6, p=weights / weights.sum())
        truth = np.array([f.exact(form, *pair) for pair in zip(moved, cases, strict=True)])[
            picks
        ].sum()
        x = f.stacked(cases)["x"][picks]
        total = ratio(form)(parameters | shift | {"x": x}, parameters | {"x": x}).sum()
        assert abs(total - truth) < 1e-3, parameters


def test_hard_cases():
    standard, counts = fd.Normal(0, 1), fd.Poisson(1e6)
    assert_hard_case(fd.log_prob_ratio(standard, 10000.001, standard, 10000), -9.765625)
    assert_hard_case(fd.log_prob_ratio(counts, 1001000, counts, 1001001), 0.0010005)
    k = np.random.RandomState(1).poisson(1000, 10**6)
    p, q = (fd.Independent(fd.Poisson(jnp.full(10**6, rate)), 1) for rate in (1000.01, 1000))
    assert abs(fd.log_prob_ratio(p, k, q, k) + 0.4156) < 1e-3


def test_constants_that_xla_can_fold():
    def constant():
        return fd.log_prob_ratio(fd.Normal(1e4, 0.1), 0.25 + 2**-20, fd.Normal(1e4, 0.1), 0.25)

    assert_hard_case(jax.jit(constant)(), 2**-20 * (1e4 - 0.25) * 100)


def test_edges_outsiders_and_invalid_parameters():
    p, q = fd.Poisson([0, 0, 1, 1, -1, 1]), fd.Poisson([1, 1, 0, 1, 1, 1])
    ratios = fd.log_prob_ratio(p, [0, 1, 1, 0.5, 1, 1], q, [0, 1, 1, 1, 1, -1])
    assert_close(ratios, [1, -np.inf, np.inf, -np.inf, np.nan, np.inf])
    masked = fd.Categorical(logits=[-np.inf, 0, 1e-6]), fd.Categorical(logits=[-np.inf, 0, 0])
    assert_hard_case(fd.log_prob_ratio(masked[0], 2, masked[1], 2), 5e-7)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda d: fd.Independent(d, 1),
        lambda d: fd.Transformed(
            fd.Independent(d, 1), fb.Chain([fb.Affine(0, 2.0**40), fb.Affine(0, -1)])
        ),
        lambda d: fd.Independent(fd.Transformed(d, fb.Affine(0, -(2.0**40))), 1),
    ],
)
def test_pairs_without_a_formula_subtract_before_they_sum(wrap):
    x = normal(10**5) * 100
    y = x.copy()
    y[0] += 0.25
    d = fd.Logistic(jnp.zeros(10**5), 1)
    stretch = np.float32(1 if wrap(d).distribution is d else -(2.0**40))
    expected = np.diff(stats.logistic.logpdf(np.float64([y[0], x[0]])))[0]
    assert_close(fd.log_prob_ratio(wrap(d), x * stretch, wrap(d), y * stretch), expected, 1e-4)


def test_the_rounding_of_an_inverse_is_made_good():
    def stretched(shift, scale):
        return fd.Transformed(fd.Normal(0, 1), fb.Affine(shift, scale))

    assert_hard_case(
        fd.log_prob_ratio(stretched(0, 3), 30000.002, stretched(0, 3), 30000), -6.510417
    )
    assert_hard_case(fd.log_prob_ratio(stretched(1e-6, 1), 100, stretched(0, 1), 100), 1e-4)
    x, scale = 3 * normal(10**6), float(np.float32(3.0001))
    truth = (
        stats.norm(0, scale).logpdf(np.float64(x)) - stats.norm(0, 3).logpdf(np.float64(x))
    ).sum()
    assert abs(fd.log_prob_ratio(stretched(0, scale), x, stretched(0, 3), x).sum() - truth) < 1e-3


@pytest.mark.parametrize("name", BIJECTORS)
def test_a_small_move_through_a_bijector(name):
    (_, inverse, slope), d = (
        BIJECTORS[name],
        fd.Transformed(fd.Normal(3, 0.01), getattr(fb, name)()),
    )
    x = np.array([0.3 + 2e-6, 0.3], np.float32)
    z = inverse(np.float64(x))
    truth = stats.norm(3, f.rounded(0.01)).logpdf(z) - np.log(slope(z))
    assert_close(fd.log_prob_ratio(d, x[0], d, x[1]), truth[0] - truth[1])


def test_through_a_joint_with_gradients():
    def model(scale):
        return fd.Joint(
            {
                "rate": fd.Transformed(fd.Normal(13, scale), fb.Exp()),
                "counts": lambda rate: fd.Independent(fd.Poisson(rate * jnp.ones(1000)), 1),
            }
        )

    counts = np.random.default_rng(0).poisson(1e6, 1000)
    x, y = ({"rate": rate, "counts": counts} for rate in (1e6 + 0.5, 1e6))
    change = np.log1p(0.5e-6)
    prior = -change * (1 + (np.log(1e6) - 13 + change / 2) / 4)
    assert_close(
        fd.log_prob_ratio(model(2), x, model(2), y), counts.sum() * change - 500 + prior, 1e-3
    )

    def both(rate, scale):
        p, q, moved = model(scale), model(3), x | {"rate": rate}
        return fd.log_prob_ratio(p, moved, q, y), p.log_prob(moved) - q.log_prob(y)

    assert_close(*quick_jit(jax.jacrev(both, (0, 1)))(1e6 + 100, 2.0))


def test_different_families_and_forms():
    pairs = [
        (fd.Normal(0, 1), fd.Laplace(1, 2)),
        (fd.Bernoulli(probs=0.2), fd.Bernoulli(logits=1.0)),
        (fd.Categorical(logits=[0, 1]), fd.Categorical(logits=[0, 1, 2])),
        (fd.Transformed(fd.Normal(0, 1), fb.Exp()), fd.LogNormal(1, 1)),
    ]
    for p, q in pairs:
        assert_close(fd.log_prob_ratio(p, [1, -1], q, 1), p.log_prob([1, -1]) - q.log_prob(1))


def test_a_registered_rule_is_used_inside_combinators_and_by_subclasses():
    class Mine(fd.Normal):
        def log_prob(self, x):
            return 2 * super().log_prob(x)

    class Renamed(Mine):
        pass

    p = Renamed(jnp.zeros(3), 1)
    assert_close(fd.log_prob_ratio(p, 1, p, 0), [-1.0] * 3)
    fd.register_log_prob_ratio(Mine, Mine)(lambda p, x, q, y: x + y)
    vectors = fd.Independent(p, 1)
    assert fd.log_prob_ratio(vectors, jnp.ones(3), vectors, jnp.ones(3)) == 6
