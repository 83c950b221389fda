"""Means, variances, modes, entropies and CDFs."""

import warnings

import jax
import mpmath
import numpy as np
import pytest

import fnops
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import programs
from tests.support import assert_close, assert_hard_case

NO_ENTROPY = ("Poisson", "Binomial", "NegativeBinomial", "Multinomial")
NO_ENTROPY += ("NegativeBinomial2", "BetaBinomial", "DirichletMultinomial")
INF, NAN = np.inf, np.nan


def scipy_statistics(form, parameters):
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
        if form.name == "VonMises":
            result["mean"] = np.angle(np.exp(1j * mean))
        if form.name == "Weibull":  # SciPy's variance cancels.
            with mpmath.workdps(40):
                first, second = (mpmath.gamma(1 + n / mpmath.mpf(twin.args[0])) for n in (1, 2))
                result["variance"] = float(second - first**2) * parameters["scale"] ** 2
        if form.name == "TruncatedNormal":  # SciPy's is NaN at an infinite bound.
            twin = form.twin(**{k: np.clip(v, -1e8, 1e8) for k, v in parameters.items()})
        return result if form.name in NO_ENTROPY else result | {"entropy": twin.entropy()}


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_moments_and_entropy_match_scipy(form):
    # Beyond 30, SciPy's truncated normal loses the digits that this test needs.
    sets = f.parameter_sets(form, 20, (0.1, 30 if form.name == "TruncatedNormal" else 1e6))
    expected = f.stacked([scipy_statistics(form, parameters) for parameters in sets], "float64")
    results = programs.statistics(form, f.stacked(sets))
    for name, truth in expected.items():
        truth = np.where(np.abs(truth) > 3e38, np.inf, truth)
        assert_close(results[name], truth, 3e-5, atol=1e-5 * (name == "entropy"))


@pytest.mark.parametrize("form", f.named("TruncatedNormal"), ids=str)
def test_moments_far_in_a_tail_and_in_a_narrow_range(form):
    rows = np.float32([[0, 1, 1e4, INF], [0, 1e6, 0, 1], [-1e4, 1, 0, INF]])
    results = programs.statistics(form, dict(zip(f.parameter_names(form), rows.T, strict=True)))
    assert_close(results["variance"][:2], [1e-8, 1 / 12])
    assert_close(results["entropy"][:2], [1 - np.log(1e4), 0], atol=1e-6)  # log(1), as rounded.
    assert_close(results["mean"][2], 1e-4)


@pytest.mark.parametrize(
    "form", [x for x in f.FORMS if not x.name.endswith(("Uniform", "Multinomial"))], ids=str
)
def test_nothing_is_likelier_than_the_mode(form):
    sets = f.parameter_sets(form, 10, (1.5, 100))
    modes = programs.statistics(form, f.stacked(sets))["mode"]
    assert modes.dtype == (np.int32 if form.is_discrete else np.float32)
    for parameters, mode in zip(sets, modes, strict=True):
        others = f.values_for(form, parameters, np.linspace(0.01, 0.5, 12))
        best = max(f.exact(form, {"x": x, **parameters}) for x in others)
        assert f.exact(form, {"x": mode, **parameters}) > best - 1e-5


# Parameters whose mode is on the edge of the support or undefined, and those modes.
EDGE_MODES = {
    "Beta": ({"alpha": [0.5, 1, 3, 0.5, 1], "beta": [2, 2, 1, 0.5, 1]}, [0, 0, 1, NAN, NAN]),
    "Dirichlet": (
        {"concentration": [[1, 2, 2], [0.5, 3, 3], [1, 1, 1]]},
        [[0, 0.5, 0.5], [NAN] * 3, [NAN] * 3],
    ),
    "Weibull": ({"concentration": [0.5, 1], "scale": [2, 2]}, [0, 0]),
    "NegativeBinomial2": ({"mean": [9], "concentration": [0.5]}, [0]),
    "BetaBinomial": (
        {"total_count": [5] * 4, "alpha": [0.5, 2, 0.6, 0.5], "beta": [2, 1, 0.5, 0.6]},
        [0, 5, 5, 0],
    ),
    "Gamma": ({"concentration": [0.5], "rate": [1]}, [0]),
    "NegativeBinomial probs": ({"total_count": [0.5], "probs": [0.9]}, [0]),
    "Binomial probs": ({"total_count": [5], "probs": [1]}, [5]),
    "Uniform": ({"low": [0], "high": [1]}, [NAN]),
}


@pytest.mark.parametrize("form", f.named(*EDGE_MODES), ids=str)
def test_modes_at_an_end_or_undefined(form):
    parameters, modes = EDGE_MODES[str(form)]
    arrays = {name: np.float32(values) for name, values in parameters.items()}
    assert_close(programs.statistics(form, arrays)["mode"], modes)


def check_cdf(form, dtype="float32"):
    """Compares with SciPy, absolutely and relatively. The second checks the lower tail's digits."""
    # Above 1e5, SciPy's lower tail of a gamma is off by up to 1e-6 of itself.
    sets = f.parameter_sets(form, 25, (0.1, 1e6 if dtype == "float32" else 1e5))
    cases, truth = [], []
    for parameters in sets:
        values = f.values_for(form, parameters)
        if parameters is sets[0]:
            values += [-INF, INF, -1e30, 1e30, 0, 1, 2.5]
        cases += [{"x": x, **parameters} for x in values]
        with warnings.catch_warnings(action="ignore"):
            truth += list(form.twin(**parameters).cdf(values))
    results = programs.cdf(form, f.stacked([*cases, cases[0] | {"x": NAN}], dtype))
    assert np.isnan(results[-1])
    assert_close(results[:-1], truth, *((2e-4, 1e-30) if dtype == "float32" else (1e-8, 1e-200)))
    assert_close(results[:-1], truth, 0, 2e-5 if dtype == "float32" else 1e-10)


CDF_FORMS = f.with_extended(f.CDF_FORMS, f.has_a_quicker_variant)
BY_QUADRATURE = ["Gamma", "StudentT", "TruncatedNormal", "Poisson", "Binomial logits"]


@pytest.mark.parametrize("form", CDF_FORMS)
def test_the_cdf_matches_scipy(form):
    check_cdf(form)


@pytest.mark.extended
@pytest.mark.parametrize("form", f.named("Normal", "Categorical logits", *BY_QUADRATURE), ids=str)
def test_the_cdf_matches_scipy_in_float64(form):
    with jax.enable_x64(True):
        check_cdf(form, "float64")


@pytest.mark.parametrize("form", CDF_FORMS)
def test_the_cdf_rises_from_zero_to_one(form):
    sets = f.parameter_sets(form, 40, (1e-15, 1e15))
    sets = [p for p in sets if p.get("low", -INF) < p.get("high", INF)]  # Rounding may join them.
    sizes = np.logspace(-35, 35, 57)
    x = np.float32([-INF, *-sizes[::-1], 0, *sizes, INF])
    arguments = {name: np.repeat(values, len(x), 0) for name, values in f.stacked(sets).items()}
    cdfs = programs.cdf(form, arguments | {"x": np.tile(x, len(sets))}).reshape(len(sets), -1)
    assert ((cdfs >= 0) & (cdfs <= 1)).all()
    assert np.diff(cdfs).min() > -1e-4


# Each row holds `x`, the parameters and the CDF.
EXTREME_CDFS = {
    "Beta": [
        (0.25, 1e-10, 1, 1),
        (0.5, 1e38, 1e38, 0.5),
        (1e-30, 1e-10, 3e-10, 0.75),
        (0.75, 1e-10, 3e-10, 0.75),
    ],
    "Gamma": [
        (1e-30, 1e-20, 1, 1),
        (1e30, 1e30, 1, 0.5),
        (3e30, 1e30, 1, 1),
        (1, 1e30, 1e-30, NAN),
    ],
    "NegativeBinomial probs": [(0, 1e-10, 0.5, 1)],
    "Normal": [(3e38, -3e38, 3e38, 0.9772499)],
    "Uniform": [(1e38, 0, 3e38, 1 / 3)],
}


@pytest.mark.parametrize("form", f.named(*EXTREME_CDFS), ids=str)
def test_the_cdf_at_extreme_parameters(form):
    arguments, expected = f.table(form, EXTREME_CDFS[str(form)])
    assert_hard_case(programs.cdf(form, arguments), expected)


@pytest.mark.extended
@pytest.mark.parametrize("form", f.named("Gamma", "Beta"), ids=str)
def test_the_cdf_with_the_gpus_quadrature(form):
    with fnops.implementation("gpu"):
        check_cdf(form)
        test_the_cdf_at_extreme_parameters(form)


@pytest.mark.extended
@pytest.mark.parametrize("form", [x for x in f.CDF_FORMS if not x.is_discrete], ids=str)
def test_the_derivative_of_the_cdf_is_the_density(form):
    cases = f.cases(form, 6, (0.5, 1e3))

    @jax.jit
    def cdf_and_gradients(x, **parameters):
        cdf, pullback = jax.vjp(form.cls.cdf, form.cls(**parameters), x)
        return cdf, pullback(np.ones(cdf.shape, cdf.dtype))

    cdf, (by_parameters, by_x) = jax.tree.map(np.asarray, cdf_and_gradients(**f.stacked(cases)))
    bulk = (cdf > 1e-4) & (cdf < 1 - 1e-4)
    assert_close(by_x[bulk], np.exp([f.exact(form, case) for case in cases])[bulk], 2e-4)
    assert all(np.isfinite(leaf[bulk]).all() for leaf in jax.tree.leaves(by_parameters))


@pytest.mark.extended
def test_the_beta_cdf_has_derivatives_in_its_parameters():
    gradient = jax.jit(jax.grad(lambda a: fd.Beta(a, 5).cdf(0.3)))(2.0)
    truth = mpmath.diff(lambda a: mpmath.betainc(a, 5, 0, 0.3, regularized=True), 2)
    assert_close(gradient, float(truth))


def test_a_statistic_without_a_closed_form_says_so():
    for call in fd.Poisson(1).entropy, lambda: fd.Dirichlet([1, 1]).cdf([0.5, 0.5]):
        with pytest.raises(NotImplementedError, match=r"(Poisson|Dirichlet) has no closed form"):
            call()
