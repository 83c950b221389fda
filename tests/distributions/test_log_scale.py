"""HalfCauchy, HalfStudentT, Weibull and Pareto, in the unconstrained space of their supports."""

import jax
import mpmath
import numpy as np
import pytest

from fnops import distributions as fd
from fnops.distributions._unconstraining import unconstrained_log_prob
from tests.distributions import families as f
from tests.reference.distributions import FORMULAS
from tests.support import assert_close

FORMS = f.named("HalfCauchy", "HalfStudentT", "Weibull", "Pareto")


@pytest.mark.parametrize("form", f.with_extended(FORMS, lambda form: form.name != "HalfCauchy"))
def test_the_density_of_u_keeps_its_digits_where_the_value_rounds_or_overflows(form):
    names = f.parameter_names(form)
    sets = f.parameter_sets(form, 8, (0.1, 100 if form.name == "Weibull" else 1e6))
    rows = f.rounded(
        [
            [u, *(p[name] for name in names)]
            for p in sets
            for u in (-200, -30, *np.log(p["scale"]) + np.array([-9, -0.5, 0.1]), 30, 200)
        ]
    )

    def exact(row):
        u, parameters = row[0], dict(zip(names, row[1:], strict=True))
        x = mpmath.exp(u) + parameters["scale"] * (form.name == "Pareto")
        return u + FORMULAS[form.snake](f.PRECISE, x, **parameters)

    def ours(row):
        return unconstrained_log_prob(form.cls(*row[1:]), row[0])

    invalid = [[0, *[-1] * len(names)]]
    results = jax.jit(jax.vmap(jax.value_and_grad(ours)))(np.float32([*rows, *invalid]))
    for row, value, gradient in zip(rows, *map(np.asarray, results), strict=False):
        truth, slopes = f.precise_value_and_gradient(exact, row)
        if truth < -3.4e38:
            assert (value, gradient.any()) == (-np.inf, False)
        else:
            assert f.relative_errors(value, truth) < 2e-5, row
            assert f.relative_errors(gradient, slopes, 1 / np.abs(row).clip(1)).max() < 1e-4, row
    assert np.isnan(results[0][-1])


@pytest.mark.extended
def test_infinite_degrees_of_freedom_give_the_half_normal():
    u = np.array([-200, 0.5, 30])
    values = jax.jit(unconstrained_log_prob)(fd.HalfStudentT(np.inf, 1), np.float32(u))
    assert_close(values, u - np.exp(2 * u) / 2 + np.log(2 / np.pi) / 2)


def test_a_paretos_support_starts_at_its_scale():
    assert_close(fd.Pareto(2, 3).support.bijector().forward(np.float32([0, -200])), [4, 3])
