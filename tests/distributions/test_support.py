"""The support's edge, what lies outside it, and invalid parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

from fnops import distributions as fd
from tests.distributions import families as f
from tests.support import assert_close, quick_jit

INF, NAN = np.inf, np.nan
# Arguments, the one that lies on an edge, and a value just within it.
EDGES = [
    ("Poisson", {"x": 0, "rate": 0}, "rate", 1e-20),
    ("HalfNormal", {"x": 0, "scale": 2}, "x", 1e-20),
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
    ("Categorical probs", {"x": 1, "probs": [0, 1, 3]}, "probs", [1e-30, 1, 3]),
    (
        "Multinomial probs",
        {"x": [0, 1, 2], "total_count": 3, "probs": [0, 1, 3]},
        "probs",
        [1e-30, 1, 3],
    ),
]


def value_and_gradients(function, arguments):
    arguments = {name: np.float32(value) for name, value in arguments.items()}
    gradient = jax.grad(lambda arguments: function(**arguments).sum())
    return quick_jit(lambda a: (function(**a), gradient(a)))(arguments)


@pytest.mark.parametrize(("name", "edge", "moved", "within"), EDGES, ids=[row[0] for row in EDGES])
def test_the_edge_has_the_one_sided_limits(name, edge, moved, within):
    form, near = f.BY_NAME[name], edge | {moved: within}
    value, gradients = value_and_gradients(form.function, edge)
    assert_close(value, f.exact(form, near), atol=1e-6)
    for argument, gradient in gradients.items():
        truth = f.exact_gradient(form, near, argument)
        # A derivative that grows as the logarithm of the distance has an infinite limit.
        assert_close(
            gradient, np.where(np.abs(truth) > 25, np.sign(truth + 1e-99) * INF, truth), atol=1e-5
        )


@pytest.mark.parametrize(
    ("d", "x", "value", "slope"),
    [
        (fd.Gamma([0.5, 2.0], 1), 0.0, [INF, -INF], [-INF, INF]),
        (fd.Beta(3, [0.5, 2.0]), 1.0, [INF, -INF], [INF, -INF]),
        (fd.InverseGamma([0.5, 2.0], 1), 0.0, [-INF, -INF], [INF, INF]),
        (fd.LogNormal([-3.0, 2.0], 1), 0.0, [-INF, -INF], [INF, INF]),
    ],
)
def test_infinite_limits_do_not_spoil_other_entries(d, x, value, slope):
    assert_close(d.log_prob(x), value)
    for mode in jax.jacfwd, jax.jacrev:
        assert_close(quick_jit(mode(d.log_prob))(jnp.full(2, x)), np.diag(slope))


def outsiders(form, parameters):
    if form.name == "Dirichlet":
        return [[-0.1, 0.6, 0.5], [0.3, 0.3, 0.4003], [0, 0, 0], [INF, 0, 0], [INF, -INF, 1]]
    if form.name == "Multinomial":
        n = parameters["total_count"]
        return [[n + 1, 0, 0, 0], [n + 1, -1, 0, 0], [n - 0.5, 0.5, 0, 0], [INF, 0, 0, 0]]
    if form.is_vector:
        return [[INF, 0, 0], [0, -INF, INF]]
    low, high = form.twin(**parameters).support()
    return [-INF, INF, low - 1, low - 1e-3, high + 1, *[0.5] * form.is_discrete]


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_outside_the_support_and_invalid_input(form):
    """One program serves all three: outsiders, a NaN value, and a NaN in each parameter."""
    (parameters,) = f.parameter_sets(form, 1, (2, 9))
    inside = {"x": f.values_for(form, parameters, [0.3])[0], **parameters}
    outside = [inside | {"x": x} for x in outsiders(form, parameters)]
    spoiled = [inside | {name: value * NAN} for name, value in inside.items()]
    arguments = f.stacked([*outside, inside, *spoiled])
    gradient = jax.grad(lambda arguments: form.function(**arguments).sum())

    def results(arguments):
        curvature = jax.grad(lambda a: sum(g.sum() for g in gradient(a).values()))(arguments)
        return form.function(**arguments), gradient(arguments), curvature

    values, gradients, curvatures = quick_jit(results)(arguments)
    n = len(outside)
    assert (values[:n] == -INF).all()
    assert f.relative_errors(values[n], f.exact(form, inside)) < 1e-5
    assert np.isnan(values[n + 1 :]).all()
    for derivative in *gradients.values(), *curvatures.values():
        assert not np.any(derivative[:n])
        assert np.isfinite(derivative[n]).all()


INVALID = [
    (fd.Normal(0, [-1, 0]), "scale"),
    (fd.Normal([INF, NAN], 1), "loc"),
    (fd.StudentT([0, -1], 0, 1), "df"),
    (fd.TruncatedNormal(0, 1, [1, 2], 1), "low"),
    (fd.Uniform([1, -INF], 1), "low"),
    (fd.Exponential([0, INF]), "rate"),
    (fd.Gamma([0, 1], [1, -1]), "concentration"),
    (fd.Beta([0, 1], [1, -1]), "alpha"),
    (fd.Poisson([-1, INF]), "rate"),
    (fd.Bernoulli(probs=[-0.1, 1.1]), "probs"),
    (fd.Binomial([2.5, -1], probs=0.5), "total_count"),
    (fd.NegativeBinomial([0, 1], probs=[0.5, 2]), "total_count"),
    (fd.Categorical(probs=[[0, 0], [-1, 2]]), "probs"),
    (fd.Categorical(logits=[[-INF, -INF], [NAN, 0]]), "logits"),
    (fd.Multinomial([1.5, 1], probs=[[1, 1], [-1, 2]]), "total_count"),
    (fd.Dirichlet([[1, 0], [-1, 2]]), "concentration"),
    (fd.MultivariateNormalDiag(0, [[1, 0], [-1, 2]]), "scale_diag"),
    (fd.MultivariateNormalTriL(0, [[[1, 0], [1, 0]], [[-1, 0], [0, 1]]]), "scale_tril"),
]


@pytest.mark.parametrize(("d", "word"), INVALID, ids=[type(row[0]).__name__ for row in INVALID])
def test_invalid_parameters(d, word):
    def results(d, x):
        gradient = jax.grad(lambda d: d.log_prob(x).sum())(d)
        return d.log_prob(x), d.mean(), gradient, d.sample(jax.random.key(0))

    x = jnp.zeros(d.event_shape)
    value, mean, gradient, draws = quick_jit(results)(d, x)
    assert np.isnan(value).all()
    assert np.isnan(mean).all()
    assert all(np.isnan(leaf).any() for leaf in jax.tree.leaves(gradient))
    assert (draws == -1).all() if draws.dtype == jnp.int32 else np.isnan(draws).all()
    error, _ = quick_jit(checkify.checkify(d.log_prob))(x)
    assert error.get().startswith(f"{type(d).__name__}: ")
    assert f"`{word}`" in error.get()


def test_a_dirichlets_value_is_normalized_within_a_tolerance_that_suits_its_dtype():
    d, x = fd.Dirichlet([1e6, 1e6, 2e6]), np.array([0.25, 0.25, 0.5], np.float32)
    assert_close(d.log_prob(x * np.float32(1 + 2**-14)), d.log_prob(x))
    thirds = jnp.full(3, 1 / 3, jnp.bfloat16)
    assert_close(fd.dirichlet_log_prob(thirds, [2, 2, 2]), np.log(120 / 27))
    assert fd.dirichlet_log_prob(thirds.astype(jnp.float32), [2, 2, 2]) == -INF


def test_valid_input_does_not_trip_debug_nans():
    with jax.debug_nans(True):
        for d in fd.Gamma(1, 2), fd.Beta(1, 2), fd.Poisson(2), fd.Binomial(3, probs=0.5):
            assert np.isfinite(jax.grad(lambda x, d=d: d.log_prob(x))(0.0))


@pytest.mark.parametrize("x", [-100.0, -3e38, -np.inf])
def test_the_gumbels_left_tail_overflows_cleanly(x):
    log_prob = checkify.checkify(fd.gumbel_log_prob, checkify.nan_checks)
    error, value = log_prob(np.float32(x), 0.0, 1.0)
    assert error.get() is None
    assert value == fd.gumbel_log_prob(np.float32(x), 0.0, 1.0) == -np.inf
