"""Log-probs and ratios keep their digits beside constants, and stay finite beside subnormals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions.test_ratios import CLOSED, nudged, of_moderate_size, ratio
from tests.support import assert_close, assert_hard_case, with_subnormals

TINY = np.float32(1e-41)


def constants_in_turn(arguments):
    """The sets of arguments to close over: all but each one, in turn."""
    return [{k: v for k, v in arguments.items() if k != name} for name in arguments]


def test_a_ratio_at_a_closed_over_value():
    def at(loc):
        return fd.log_prob_ratio(fd.Normal(loc, 1.0), 1000.0, fd.Normal(1.01e-3, 1.0), 1000.0)

    assert_hard_case(jax.jit(at)(1e-3), (f.rounded(1e-3) - f.rounded(1.01e-3)) * 999.999)


@pytest.mark.extended
@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_log_probs_with_constant_arguments(form):
    cases = f.cases(form, 25)
    arguments = f.stacked(cases)
    values = jax.jit(lambda a: [form.function(**a | c) for c in constants_in_turn(arguments)])
    truth = [f.exact(form, case) for case in cases]
    assert f.relative_errors(np.stack(values(arguments)), truth).max() < 1e-5


@pytest.mark.extended
@pytest.mark.parametrize("form", CLOSED, ids=str)
def test_ratios_with_constant_arguments(form):
    rng, cases = np.random.default_rng(0), f.cases(form, 15)
    choices = [list(cases[0]), *([name] for name in cases[0])]
    moved = [nudged(form, case, choices[i % len(choices)], rng) for i, case in enumerate(cases)]
    moved, cases = zip(*of_moderate_size(form, list(zip(moved, cases, strict=True))), strict=True)
    first, second = f.stacked(moved), f.stacked(cases)
    constants = [({k: first[k]}, {k: second[k]}) for k in first] + [(first, {}), ({}, second)]
    constants += [tuple({k: side[k] for k in first if k != "x"} for side in (first, second))]
    values = jax.jit(lambda p, q: [ratio(form)(p | a, q | b) for a, b in constants])
    truth = [f.exact(form, *pair) for pair in zip(moved, cases, strict=True)]
    assert f.relative_errors(np.stack(values(first, second)), truth, 2).max() < 5e-6


@pytest.mark.extended
def test_a_transformed_ratio_at_a_closed_over_value():
    def at(shift):
        p, q = (fd.Transformed(fd.Normal(0.0, 1.0), fb.Affine(s, 1.0)) for s in (shift, 1.01e-3))
        return fd.log_prob_ratio(p, 1000.0, q, 1000.0)

    assert_hard_case(jax.jit(at)(1e-3), (f.rounded(1e-3) - f.rounded(1.01e-3)) * 999.999)


@pytest.mark.extended
def test_a_subnormal_probability():
    def score(probs):
        d = fd.Categorical(probs=probs)
        return d.log_prob(0) + d.entropy() + fd.kl_divergence(d, fd.Categorical(probs=[1, 1, 1]))

    probs = np.array([0.5, TINY, 0.5], np.float32)
    gradient = with_subnormals(jax.grad(lambda p: fd.Categorical(probs=p).log_prob(0)))(probs)
    assert_close(gradient, [1, -1, -1])
    assert np.isfinite(with_subnormals(jax.grad(score))(probs)).all()


@pytest.mark.extended
@pytest.mark.parametrize("form", [x for x in f.SCALAR_FORMS if x.variant != "logits"], ids=str)
def test_a_subnormal_argument_counts_as_zero(form):
    (parameters,) = f.parameter_sets(form, 1, (2, 3))
    case = jax.tree.map(np.float32, {"x": 1.0, **parameters})
    run = with_subnormals(jax.value_and_grad(lambda case: form.function(**case)))
    for name in case.keys() - {"x", "total_count"} if form.is_discrete else case:
        first = np.arange(case[name].size).reshape(case[name].shape) == 0
        tiny, zero = (case | {name: np.where(first, x, case[name])} for x in (TINY, 0 * TINY))
        assert_close(run(tiny), jax.device_get(run(zero)), atol=1e-37)


@pytest.mark.extended
@pytest.mark.parametrize(
    "make",
    [
        lambda s: fd.Normal(0.0, s),
        lambda s: fd.HalfNormal(s),
        lambda s: fd.Exponential(s),
        lambda s: fd.Gamma(2.0, s),
        lambda s: fd.Independent(fd.MultivariateNormalDiag(jnp.zeros(1), s), 0),
        lambda s: fd.Transformed(fd.Normal(0.0, 1.0), fb.Affine(0.0, s)),
    ],
)
def test_a_subnormal_scale_or_rate_is_reported(make):
    def score(scale):
        return make(scale).log_prob(jnp.ones(1))

    for run in (
        (lambda: jax.jit(checkify.checkify(score))(TINY)),
        jax.jit(checkify.checkify(lambda: score(TINY))),
    ):
        error, value = run()
        assert np.isnan(value).all()
        assert "subnormal" in error.get()
