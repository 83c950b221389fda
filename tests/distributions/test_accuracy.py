"""Values and gradients against mpmath, from tiny parameters to huge ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fnops import distributions as fd
from tests.distributions import families as f
from tests.support import assert_hard_case, quick_jit

INF = np.inf


@pytest.mark.parametrize("form", f.FORMS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.extended)])
def test_values_and_gradients(form, dtype):
    cases = f.cases(form, 25)
    arguments = f.stacked(cases, dtype)
    with jax.enable_x64(dtype == "float64"):
        gradient = jax.grad(lambda arguments: form.function(**arguments).sum())
        values, gradients = quick_jit(lambda a: (form.function(**a), gradient(a)))(arguments)
    limit = 1e-5 if dtype == "float32" else 2e-13
    assert f.relative_errors(values, [f.exact(form, case) for case in cases]).max() < limit
    for name, argument in arguments.items():
        truth = np.array([f.exact_gradient(form, case, name) for case in cases[::3]])
        floor = 1 / np.clip(np.abs(argument[::3]), 1, 1e30)  # The size of a typical derivative.
        assert f.relative_errors(gradients[name][::3], truth, floor).max() < 10 * limit, name


@pytest.mark.parametrize(
    "name", ["Gamma", "InverseGamma", "Beta", "StudentT", "Poisson", "Dirichlet"]
)
def test_parameters_far_beyond_the_promised_range(name):
    form = f.BY_NAME[name]
    cases = f.cases(form, 25, (1e-4, 1e9))
    values = form.function(**f.stacked(cases))
    assert f.relative_errors(values, [f.exact(form, case) for case in cases]).max() < 1e-4


HARD = [
    (fd.Poisson(1e6), 1e6, -7.826694),
    (fd.Poisson(1e8), 10**8, -10.12928),
    (fd.Gamma(1e6, 1), 1e6, -7.826694),
    (fd.Gamma(jnp.bfloat16(100), jnp.bfloat16(1)), jnp.bfloat16(100), -3.222357),
    (fd.Beta(1e6, 1e6), 0.5, 7.028537),
    (fd.Beta(2, 1e6), 1e-6, 12.81551),
    (fd.Binomial(5e6, probs=3.3535e-4), 3849, -1031.618),
    (fd.NegativeBinomial(1e6, probs=0.5), 1e6, -8.173268),
    (fd.Dirichlet([1e6, 1e6, 2e6]), [0.25, 0.25, 0.5], 15.0968),
    (fd.StudentT([1e8, INF], 0, 1), 1, [-1.418939] * 2),
    (fd.StudentT(3, 0, 1), 1e20, -183.0105),
    (fd.Dirichlet([1, 2, 2]), [0, 0.5, 0.5], 1.791759),
    (fd.Binomial(10, probs=0), [0, 1], [0, -INF]),
    (fd.Gamma(1, 2), -1, -INF),
    (fd.Bernoulli(logits=[INF, -INF]), [[1, 0], [0, 1]], [[0, 0], [-INF, -INF]]),
    (fd.Binomial(5, logits=[INF, -INF]), [[5, 0], [4, 1]], [[0, 0], [-INF, -INF]]),
    (fd.NegativeBinomial(2.5, logits=[-INF, -INF, INF]), [0, 1, 3], [0, -INF, -INF]),
    (fd.Categorical(logits=[INF, 0, INF, -INF]), [0, 1, 3], [-0.693147, -INF, -INF]),
    (fd.Multinomial(2, logits=[INF, 0, -INF]), [[2, 0, 0], [1, 1, 0]], [0, -INF]),
    (fd.Multinomial(2, logits=[0, 0, -INF]), [[1, 1, 0], [1, 0, 1]], [-0.693147, -INF]),
    (fd.Binomial(4, logits=[-300, 300]), 1, [-298.6137, -898.6137]),
    (fd.NegativeBinomial(2, logits=[-300, 300]), 1, [-299.3069, -599.3069]),
    (fd.Multinomial(2, logits=[0, -300]), [1, 1], -299.3069),
    (fd.Categorical(logits=[21, 0]), 0, -7.58256e-10),
    (fd.Categorical(logits=[1e8, 1e8]), 0, -0.693147),
    (fd.Poisson([1e-10, 1e-37]), [0, 1e4], [-1e-10, -934065.4]),
    (fd.Gamma(0.1, 1e-3), 2e-38, 75.1812),
    (fd.InverseGamma(50, 1), 1e38, -4606.975),
    (fd.Cauchy(0, 0.1), 3e38, -180.6410),
    (fd.TruncatedNormal(0, 1, [1e5, -INF], [INF, -1e5]), [1e5, -1e5], [11.512925] * 2),
    (fd.TruncatedNormal(0, 1e6, 0, 0.5), 0.25, 0.693147),
    (fd.TruncatedNormal(0, 1, -INF, INF), 10, -50.918939),
]


@pytest.mark.parametrize(("d", "x", "expected"), HARD, ids=[type(row[0]).__name__ for row in HARD])
def test_hard_cases(d, x, expected):
    value, gradient = quick_jit(
        lambda d: (d.log_prob(x), jax.grad(lambda d: d.log_prob(x).sum())(d))
    )(d)
    assert value.dtype == jnp.float32
    assert_hard_case(value, expected)
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(gradient))
