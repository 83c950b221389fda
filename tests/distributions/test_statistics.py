"""Means, variances, modes, entropies and CDFs."""

import warnings

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from fnops import distributions as fd
from tests.distributions import families as f
from tests.support import assert_close, quick_jit

pytestmark = pytest.mark.extended

NO_ENTROPY = ("Poisson", "Binomial", "NegativeBinomial", "Multinomial")
SCALAR_FORMS = [form for form in f.FORMS if not form.is_vector]


def scipys(form, parameters):
    twin = form.twin(**parameters)
    with warnings.catch_warnings(action="ignore"):
        mean = twin.mean() if callable(twin.mean) else twin.mean
        covariance = getattr(twin, "cov", None)
        covariance = covariance() if callable(covariance) else covariance
        result = {
            "mean": mean,
            "variance": twin.var() if covariance is None else np.diag(covariance),
        }
        if form.name == "StudentT" and parameters["df"] <= 1:
            result["mean"] = np.nan  # SciPy says infinite.
        if form.name == "InverseGamma" and parameters["concentration"] <= 2:
            result["variance"] = np.inf
        if form.name == "TruncatedNormal":  # SciPy's is NaN at an infinite bound.
            twin = form.twin(**{k: np.clip(v, -1e8, 1e8) for k, v in parameters.items()})
        return result if form.name in NO_ENTROPY else result | {"entropy": twin.entropy()}


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_moments_and_entropy_match_scipy(form):
    # Beyond 30, SciPy's truncated normal loses the digits that this test needs.
    sets = f.parameter_sets(form, 20, (0.1, 30 if form.name == "TruncatedNormal" else 1e6))
    expected = f.stacked([scipys(form, parameters) for parameters in sets], "float64")
    results = quick_jit(lambda d: {name: getattr(d, name)() for name in expected})(
        form.cls(**f.stacked(sets))
    )
    for name, truth in expected.items():
        truth = np.where(np.abs(truth) > 3e38, np.inf, truth)
        assert_close(results[name], truth, 3e-5, atol=1e-5 * (name == "entropy"))


def test_moments_of_a_truncated_normal_far_out_and_narrow():
    d = fd.TruncatedNormal(0, [1, 1e6], [1e4, 0], [np.inf, 1])
    assert_close(d.variance(), [1e-8, 1 / 12], atol=0)
    assert_close(d.entropy(), [1 - np.log(1e4), 0])
    assert_close(fd.TruncatedNormal(-1e4, 1, 0, np.inf).mean(), 1e-4)


@pytest.mark.parametrize(
    "form", [x for x in f.FORMS if x.name not in ("Uniform", "Multinomial")], ids=str
)
def test_nothing_is_likelier_than_the_mode(form):
    sets = f.parameter_sets(form, 10, (1.5, 100))
    modes = form.cls(**f.stacked(sets)).mode()
    assert modes.dtype == (jnp.int32 if form.is_discrete else jnp.float32)
    for parameters, mode in zip(sets, np.asarray(modes), strict=True):
        others = f.values_for(form, parameters, np.linspace(0.01, 0.5, 12))
        best = max(f.exact(form, {"x": x, **parameters}) for x in others)
        assert f.exact(form, {"x": mode, **parameters}) > best - 1e-5


def test_modes_at_an_end_or_undefined():
    assert_close(fd.Beta([0.5, 1, 3, 0.5, 1], [2, 2, 1, 0.5, 1]).mode(), [0, 0, 1, np.nan, np.nan])
    modes = fd.Dirichlet([[1, 2, 2], [0.5, 3, 3], [1, 1, 1]]).mode()
    assert_close(modes, [[0, 0.5, 0.5], [np.nan] * 3, [np.nan] * 3])
    assert fd.Gamma(0.5, 1).mode() == 0
    assert np.isnan(fd.Uniform(0, 1).mode())


@pytest.mark.parametrize("form", SCALAR_FORMS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cdf_matches_scipy_and_keeps_the_lower_tails_digits(form, dtype):
    # Above 1e5, SciPy's lower tail of a gamma is off by up to 1e-6 of itself.
    cases = f.cases(form, 25, (0.1, 1e6 if dtype == "float32" else 1e5))
    extras = [cases[0] | {"x": x} for x in (-np.inf, np.inf, -1e30, 1e30, 0, 1, 2.5, np.nan)]
    arguments = f.stacked(cases + extras, dtype)
    with jax.enable_x64(dtype == "float64"):
        values = quick_jit(lambda x, **parameters: form.cls(**parameters).cdf(x))(**arguments)
    with warnings.catch_warnings(action="ignore"):
        truth = [
            form.twin(**{k: v for k, v in c.items() if k != "x"}).cdf(c["x"])
            for c in cases + extras
        ]
    assert np.isnan(values[-1])
    tolerances = (2e-4, 1e-30) if dtype == "float32" else (1e-8, 1e-200)
    assert_close(values[:-1], np.array(truth[:-1]), *tolerances)
    assert_close(values[:-1], np.array(truth[:-1]), 0, 2e-5 if dtype == "float32" else 1e-10)


@pytest.mark.parametrize("form", [x for x in SCALAR_FORMS if not x.is_discrete], ids=str)
def test_the_slope_of_the_cdf_is_the_density(form):
    arguments = f.stacked(f.cases(form, 6, (0.5, 1e3)))

    def results(x, **parameters):
        d = form.cls(**parameters)
        return jax.grad(lambda d, x: d.cdf(x).sum(), (0, 1))(d, x), d.log_prob(x), d.cdf(x)

    (by_parameters, slope), log_prob, cdf = quick_jit(results)(**arguments)
    bulk = (cdf > 1e-4) & (cdf < 1 - 1e-4)
    assert_close(slope[bulk], np.exp(log_prob[bulk]), 2e-4, atol=0)
    assert all(np.isfinite(leaf[bulk]).all() for leaf in jax.tree.leaves(by_parameters))


def test_the_beta_cdf_has_derivatives_in_its_parameters():
    gradient = jax.grad(lambda a: fd.Beta(a, 5).cdf(0.3))(2.0)
    truth = mpmath.diff(lambda a: mpmath.betainc(a, 5, 0, 0.3, regularized=True), 2)
    assert_close(gradient, float(truth))


def test_a_statistic_without_a_closed_form_says_so():
    for call in fd.Poisson(1).entropy, lambda: fd.Dirichlet([1, 1]).cdf([0.5, 0.5]):
        with pytest.raises(NotImplementedError, match=r"(Poisson|Dirichlet) has no closed form"):
            call()
