"""The support's edge, what lies outside it, and invalid parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import programs
from tests.support import assert_close

INF, NAN = np.inf, np.nan
# Each row holds a form, its arguments, the one that lies on an edge, and a value just within it.
EDGES = [
    ("Poisson", {"x": 0, "rate": 0}, "rate", 1e-20),
    ("HalfNormal", {"x": 0, "scale": 2}, "x", 1e-20),
    ("HalfCauchy", {"x": 0, "scale": 2}, "x", 1e-20),
    ("HalfStudentT", {"x": 0, "df": 3, "scale": 2}, "x", 1e-20),
    ("Weibull", {"x": 0, "concentration": 1, "scale": 2}, "x", 1e-30),
    ("Pareto", {"x": 2, "concentration": 3, "scale": 2}, "x", 2 + 1e-12),
    ("VonMises", {"x": 1, "loc": 2, "concentration": 0}, "concentration", 1e-20),
    ("NegativeBinomial2", {"x": 0, "mean": 0, "concentration": 2}, "mean", 1e-30),
    ("Geometric probs", {"x": 0, "probs": 1}, "probs", 1 - 1e-15),
    ("Geometric logits", {"x": 0, "logits": INF}, "logits", 50),
    ("BetaBinomial", {"x": 0, "total_count": 0, "alpha": 2, "beta": 3}, "total_count", 1e-20),
    ("Exponential", {"x": 0, "rate": 2}, "x", 1e-20),
    ("Uniform", {"x": 2, "low": 1, "high": 2}, "x", 2 - 1e-12),
    ("TruncatedNormal", {"x": 1, "loc": 1, "scale": 2, "low": 1, "high": 4}, "x", 1 + 1e-12),
    ("Gamma", {"x": 0, "concentration": 1, "rate": 2}, "x", 1e-30),
    ("Beta", {"x": 0, "alpha": 1, "beta": 8}, "x", 1e-30),
    ("Beta", {"x": 1, "alpha": 8, "beta": 1}, "x", 1 - 1e-15),
    ("Dirichlet", {"x": [0, 0.25, 0.75], "concentration": [1, 2, 3]}, "x", [1e-30, 0.25, 0.75]),
    ("Bernoulli probs", {"x": 0, "probs": 0}, "probs", 1e-30),
    ("Bernoulli probs", {"x": 1, "probs": 1}, "probs", 1 - 1e-15),
    ("Binomial probs", {"x": 0, "total_count": 10, "probs": 0}, "probs", 1e-30),
    ("Binomial probs", {"x": 10, "total_count": 10, "probs": 1}, "probs", 1 - 1e-15),
    ("Binomial logits", {"x": 10, "total_count": 10, "logits": INF}, "logits", 50),
    ("NegativeBinomial probs", {"x": 0, "total_count": 2.5, "probs": 0}, "probs", 1e-30),
    ("Categorical probs", {"x": 1, "probs": [0, 1, 3, 2]}, "probs", [1e-30, 1, 3, 2]),
    (
        "Multinomial probs",
        {"x": [0, 1, 2, 0], "total_count": 3, "probs": [0, 1, 3, 2]},
        "probs",
        [1e-30, 1, 3, 2],
    ),
]


@pytest.mark.parametrize(
    ("form", "edge", "moved", "within"),
    [pytest.param(f.BY_NAME[name], *row, id=name) for name, *row in EDGES],
)
def test_the_edge_has_the_one_sided_limits(form, edge, moved, within):
    near = edge | {moved: within}
    values, gradients = programs.log_prob_and_gradients(form, f.stacked([edge]))
    assert_close(values[0], f.exact(form, near), atol=1e-6)
    for name, (gradient,) in gradients.items():
        truth = f.exact_gradient(form, near, name)
        # A derivative that grows as the logarithm of the distance has an infinite limit.
        truth = np.where(np.abs(truth) > 25, np.sign(truth + 1e-99) * INF, truth)
        assert_close(gradient, truth, atol=1e-5)


# Each row holds `x`, the parameters, and then the log-prob and its derivative in `x`.
INFINITE_LIMITS = {
    "Gamma": [(0, 0.5, 1, (INF, -INF)), (0, 2, 1, (-INF, INF))],
    "Weibull": [(0, 0.5, 1, (INF, -INF)), (0, 2, 1, (-INF, INF))],
    "Beta": [(1, 3, 0.5, (INF, INF)), (1, 3, 2, (-INF, -INF))],
    "InverseGamma": [(0, 0.5, 1, (-INF, INF)), (0, 2, 1, (-INF, INF))],
    "LogNormal": [(0, -3, 1, (-INF, INF)), (0, 2, 1, (-INF, INF))],
}


@pytest.mark.parametrize("form", f.named(*INFINITE_LIMITS), ids=str)
def test_infinite_limits_on_the_edge(form):
    arguments, expected = f.table(form, INFINITE_LIMITS[str(form)])
    values, gradients = programs.log_prob_and_gradients(form, arguments)
    assert_close(np.stack([values, gradients["x"]], 1), expected)


def test_infinite_limits_do_not_spoil_other_entries_of_a_jacobian():
    def jacobians(d, x):
        return [mode(d.log_prob)(x) for mode in (jax.jacfwd, jax.jacrev)]

    d = fd.LogNormal(np.float32([-3, 2]), np.ones(2, np.float32))
    assert_close(jax.jit(jacobians)(d, np.zeros(2, np.float32)), [np.diag([INF, INF])] * 2)


def values_outside(form, parameters):
    if form.name == "Dirichlet":
        return [[-0.1, 0.6, 0.5], [0.3, 0.3, 0.4003], [0, 0, 0], [INF, 0, 0], [INF, -INF, 1]]
    if form.name in ("Multinomial", "DirichletMultinomial"):
        n = parameters["total_count"]
        return [[n + 1, 0, 0, 0], [n + 1, -1, 0, 0], [n - 0.5, 0.5, 0, 0], [INF, 0, 0, 0]]
    if form.is_vector:
        return [[INF, 0, 0], [0, -INF, INF]]
    low, high = form.twin(**parameters).support()
    return [-INF, INF, low - 1, low - 1e-3, high + 1, *[0.5] * form.is_discrete]


def outside_then_inside(form):
    """Cases outside the support, and last one within it."""
    (parameters,) = f.parameter_sets(form, 1, (2, 9))
    values = [*values_outside(form, parameters), f.values_for(form, parameters, [0.3])[0]]
    return [{"x": x, **parameters} for x in values]


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_outside_the_support_the_value_is_minus_infinity_and_the_gradient_zero(form):
    cases = outside_then_inside(form)
    values, gradients = programs.log_prob_and_gradients(form, f.stacked(cases))
    assert (values[:-1] == -INF).all()
    assert f.relative_errors(values[-1], f.exact(form, cases[-1])) < 1e-5
    for gradient in gradients.values():
        assert not gradient[:-1].any()
        assert np.isfinite(gradient[-1]).all()


# One form for each way of masking the support or of choosing a safe value.
MASKS = ["Normal", "Exponential", "LogNormal", "TruncatedNormal", "Uniform", "Gamma", "Poisson"]
MASKS += ["Bernoulli probs", "Binomial logits", "Categorical logits", "Multinomial probs"]
MASKS += ["Weibull", "OrderedLogistic", "NegativeBinomial2"]
MASKS += ["Dirichlet", "MultivariateNormalDiag", "MultivariateNormalTriL"]


@pytest.mark.parametrize(
    "form",
    f.with_extended(f.named(*MASKS), lambda form: form.name not in ("Normal", "Exponential")),
)
def test_second_derivatives_are_zero_outside_the_support(form):
    gradient = jax.grad(lambda arguments: form.function(**arguments).sum())
    second = jax.grad(lambda arguments: sum(g.sum() for g in gradient(arguments).values()))
    for derivative in map(
        np.asarray, jax.jit(second)(f.stacked(outside_then_inside(form))).values()
    ):
        assert not derivative[:-1].any()
        assert np.isfinite(derivative[-1]).all()


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_nan_in_any_argument_propagates(form):
    inside = outside_then_inside(form)[-1]
    cases = [inside | {name: value * NAN} for name, value in inside.items()]
    values, _ = programs.log_prob_and_gradients(form, f.stacked(cases))
    assert np.isnan(values).all()


# For each form, values that are invalid for one of its parameters.
LOC_SCALE = {"loc": [INF, -INF, NAN], "scale": [-1, 0]}
NOT_POSITIVE = [0, -1, INF]
CLASS_PROBS = {"probs": [[0, 0, 0, 0], [-1, 2, 1, 1]]}
CLASS_LOGITS = {"logits": [[-INF] * 4, [NAN, 0, 0, 0]]}
INVALID = {
    **dict.fromkeys(["Normal", "LogNormal", "Laplace", "Logistic", "Cauchy", "Gumbel"], LOC_SCALE),
    "HalfNormal": {"scale": [-1, 0]},
    "HalfCauchy": {"scale": [-1, 0]},
    "HalfStudentT": {"df": [0, -1], "scale": [-1, 0]},
    "Weibull": {"concentration": NOT_POSITIVE, "scale": NOT_POSITIVE},
    "Pareto": {"concentration": NOT_POSITIVE, "scale": NOT_POSITIVE},
    "VonMises": {"loc": [INF, NAN], "concentration": [-1, INF]},
    "StudentT": LOC_SCALE | {"df": [0, -1]},
    "TruncatedNormal": {"loc": [INF], "scale": NOT_POSITIVE, "low": [INF], "high": [-INF]},
    "Uniform": {"low": [1e3, -INF], "high": [-1e3, INF]},
    "Exponential": {"rate": NOT_POSITIVE},
    "Gamma": {"concentration": NOT_POSITIVE, "rate": NOT_POSITIVE},
    "InverseGamma": {"concentration": NOT_POSITIVE, "scale": NOT_POSITIVE},
    "Beta": {"alpha": NOT_POSITIVE, "beta": NOT_POSITIVE},
    "Poisson": {"rate": [-1, INF]},
    "Bernoulli probs": {"probs": [-0.1, 1.1]},
    "Bernoulli logits": {"logits": [NAN]},
    "Binomial probs": {"total_count": [2.5, -1], "probs": [2]},
    "NegativeBinomial probs": {"total_count": NOT_POSITIVE, "probs": [2]},
    "NegativeBinomial2": {"mean": [-1, INF], "concentration": [0, -1]},
    "Geometric probs": {"probs": [0, -0.1, 1.1]},
    "Geometric logits": {"logits": [-INF, NAN]},
    "BetaBinomial": {"total_count": [2.5, -1], "alpha": NOT_POSITIVE, "beta": NOT_POSITIVE},
    "OrderedLogistic": {"loc": [INF], "cutpoints": [[0, 2, 1], [0, 1, 1], [0, 1, INF]]},
    "DirichletMultinomial": {"total_count": [1.5, -1], "concentration": [[1, 0, 1, 1]]},
    "Categorical probs": CLASS_PROBS,
    "Categorical logits": CLASS_LOGITS,
    "Multinomial probs": CLASS_PROBS | {"total_count": [1.5, -1]},
    "Dirichlet": {"concentration": [[1, 0, 1], [-1, 2, 1]]},
    "MultivariateNormalDiag": {"loc": [[INF, 0, 0]], "scale_diag": [[1, 0, 1], [-1, 2, 1]]},
    "MultivariateNormalTriL": {"scale_tril": [np.diag([1, 0, 1]), np.diag([-1, 1, 1])]},
    "MultivariateNormal": {
        "loc": [[INF, 0, 0]],
        "covariance": [np.ones((3, 3)), 2 - np.eye(3), np.tri(3), np.diag([1, INF, 1])],
    },
    "MultivariateNormalLowRank": {
        "loc": [[INF, 0, 0]],
        "cov_factor": [np.full((3, 2), INF)],
        "cov_diag": [[1, 0, 1], [-1, 2, 1], [1, 1, INF]],
    },
}


def invalid_sets(form):
    (valid,) = f.parameter_sets(form, 1, (2, 9))
    return [valid | {name: x} for name, values in INVALID[str(form)].items() for x in values]


def test_every_family_has_invalid_parameters_to_test():
    assert {form.name for form in f.named(*INVALID)} == {form.name for form in f.FORMS}


@pytest.mark.parametrize("form", f.named(*INVALID), ids=str)
def test_invalid_parameters_give_nan_or_minus_one(form):
    sets, x = invalid_sets(form), outside_then_inside(form)[-1]["x"]
    values, gradients = programs.log_prob_and_gradients(
        form, f.stacked([p | {"x": x} for p in sets])
    )
    assert np.isnan(values).all()
    assert all(np.isnan(gradients[name]).any() for name in sets[0])
    for result in *programs.statistics(form, f.stacked(sets)).values(), programs.draws(form, sets):
        assert (result == -1).all() if result.dtype == np.int32 else np.isnan(result).all()


@pytest.mark.parametrize("form", f.named("Uniform", "TruncatedNormal"), ids=str)
def test_equal_bounds_are_invalid(form):
    case = outside_then_inside(form)[-1] | {"x": 1, "low": 1, "high": 1}
    assert np.isnan(programs.log_prob_and_gradients(form, f.stacked([case]))[0]).all()


@pytest.mark.parametrize("form", f.named(*INVALID), ids=str)
def test_the_message_names_each_parameter(form):
    assert all(f"`{name}`" in form.cls._requirements for name in INVALID[str(form)])


@pytest.mark.parametrize(
    "form",
    f.with_extended(
        f.named("Normal", "Poisson", "Categorical logits", "Dirichlet", "MultivariateNormalTriL"),
        lambda form: form.name not in ("Normal", "Poisson"),
    ),
)
def test_checkify_reports_invalid_parameters(form):
    d = form.cls(**f.stacked(invalid_sets(form)))
    x = np.zeros(d.event_shape, np.float32)
    error, _ = jax.jit(checkify.checkify(form.cls.log_prob))(d, x)
    assert error.get().startswith(f"{form.name}: {form.cls._requirements}")


def test_a_dirichlets_value_is_normalized_within_a_tolerance_that_suits_its_dtype():
    x, thirds = np.float32([0.25, 0.25, 0.5]), np.full(3, 1 / 3, jnp.bfloat16)
    arguments = {
        "x": np.float32([x, x * (1 + 2**-14), thirds]),
        "concentration": np.float32([[1e6, 1e6, 2e6]] * 3),
    }
    values, _ = programs.log_prob_and_gradients(f.BY_NAME["Dirichlet"], arguments)
    assert_close(values[1:], [values[0], -INF])
    assert_close(fd.dirichlet_log_prob(thirds, np.float32([2, 2, 2])), np.log(120 / 27))


@pytest.mark.parametrize(
    "d",
    [
        fd.Gamma(1, 2),
        *(
            pytest.param(d, marks=pytest.mark.extended)
            for d in (fd.Beta(1, 2), fd.Poisson(2), fd.Binomial(3, probs=0.5))
        ),
    ],
    ids=lambda d: type(d).__name__,
)
def test_valid_input_does_not_trip_debug_nans(d):
    with jax.debug_nans(True):
        assert np.isfinite(jax.grad(d.log_prob)(0.0))


def test_the_gumbels_left_tail_overflows_cleanly():
    log_prob = jax.jit(checkify.checkify(fd.gumbel_log_prob, checkify.nan_checks))
    error, values = log_prob(np.float32([-100, -3e38, -INF]), 0.0, 1.0)
    assert error.get() is None
    assert (np.asarray(values) == -INF).all()
