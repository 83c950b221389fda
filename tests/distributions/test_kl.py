"""KL divergences against quadrature and summation."""

import itertools
import warnings

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.distributions import families as f
from tests.reference.distributions import distributions as true
from tests.support import assert_close, normal, quick_jit

pytestmark = pytest.mark.extended

FORMS = [form for form in f.FORMS if form.name not in ("Logistic", "StudentT")]


def expectation(form, parameters, function):
    """The mean of `function(x)`, which takes an array of values."""
    twin = form.twin(**parameters)
    if form.name == "Multinomial":
        x = np.array(
            [k for k in itertools.product(range(twin.n + 1), repeat=4) if sum(k) == twin.n]
        )
        return twin.pmf(x) @ function(x)
    if form.is_discrete:
        x = np.arange(min(twin.support()[1] + 1, 3000))
        return twin.pmf(x) @ function(x)
    if form.name == "Dirichlet":  # By breaking a stick twice.
        (a, b, c), (u, weights) = parameters["concentration"], np.polynomial.legendre.leggauss(80)
        first, second = (
            stats.beta.ppf((u[:, None] + 1) / 2, a, b + c),
            stats.beta.ppf((u + 1) / 2, b, c),
        )
        x = np.stack(
            np.broadcast_arrays(first, (1 - first) * second, (1 - first) * (1 - second)), -1
        )
        return weights @ function(x) @ weights / 4
    if form.is_vector:  # A quadratic is integrated exactly by these six points.
        offsets = np.linalg.cholesky(twin.cov).T * 3**0.5
        return function(twin.mean + np.vstack([offsets, -offsets])).mean()
    with warnings.catch_warnings(action="ignore"):
        return integrate.tanhsinh(
            lambda u: function(twin.ppf(u)), 1e-13, 1 - 1e-13, rtol=1e-8
        ).integral


def comparable(form, p, q):
    """`q`, changed so that it has a finite divergence of moderate size from `p`."""
    q = q | {k: p[k] for k in ("total_count",) if k in p}
    q = q | {k: p[k] + sign for k, sign in (("low", -1), ("high", 2)) if k in p}
    if form.name == "Gumbel":
        q = q | {"scale": p["scale"] * 1.5}
    return jax.tree.map(f.rounded, q)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_against_the_definition(form):
    ps = f.parameter_sets(form, 3, (2, 8))
    qs = [
        comparable(form, *pair)
        for pair in zip(ps, f.parameter_sets(form, 3, (2, 8), 1), strict=True)
    ]
    log_prob = getattr(true, f"{form.snake}_log_prob")
    truth = [
        expectation(form, p, lambda x, p=p, q=q: log_prob(x, **p) - log_prob(x, **q))
        for p, q in zip(ps, qs, strict=True)
    ]
    p, q = form.cls(**f.stacked(ps + ps)), form.cls(**f.stacked(qs + ps))
    values = quick_jit(fd.kl_divergence)(p, q)
    assert_close(values, truth + [0] * 3, 1e-3 if form.name == "Dirichlet" else 2e-5, atol=1e-6)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_gradients_and_large_parameters_against_float64(form):
    ps = f.parameter_sets(form, 20)
    rng = np.random.default_rng(0)
    movable = [k for k in ps[0] if k not in ("total_count", "low", "high")]
    qs = [
        p | {k: f.rounded(p[k] * (1 - 2e-3 * rng.random(np.shape(p[k])))) for k in movable}
        for p in ps
    ]
    moves = [{k: np.nan_to_num(p[k], posinf=0, neginf=0) * (k in movable) for k in p} for p in ps]

    def divergence(p, q):
        return fd.kl_divergence(form.cls(**p), form.cls(**q))

    def with_slopes(p, q, move):
        by_p = jax.jvp(lambda p: divergence(p, q), (p,), (move,))
        return *by_p, jax.jvp(lambda q: divergence(p, q), (q,), (move,))[1]

    value, *slopes = quick_jit(with_slopes)(*map(f.stacked, (ps, qs, moves)))
    with jax.enable_x64(True):
        p, q, move = (f.stacked(x, "float64") for x in (ps, qs, moves))
        precise = quick_jit(divergence)
        ends = [
            jax.tree.map(lambda x, d, s=s: x + s * d, side, move)
            for side in (p, q)
            for s in (1e-8, -1e-8)
        ]
        truth = np.asarray(precise(p, q))
        by_p = np.asarray(precise(ends[0], q) - precise(ends[1], q)) / 2e-8
        by_q = np.asarray(precise(p, ends[2]) - precise(p, ends[3])) / 2e-8
    assert f.relative_errors(value, truth, 0.01).max() < 1e-3
    for slope, true_slope in zip(slopes, (by_p, by_q), strict=True):
        assert f.relative_errors(slope, true_slope).max() < 5e-3


@mpmath.workdps(40)
def test_close_gammas_at_a_large_concentration():
    a, b = mpmath.mpf(10**6), mpmath.mpf(10**6 + 100)
    truth = (a - b) * mpmath.digamma(a) - mpmath.loggamma(a) + mpmath.loggamma(b)
    assert_close(fd.kl_divergence(fd.Gamma(1e6, 3), fd.Gamma(1e6 + 100, 3)), float(truth))


def test_close_binomials_of_many_trials():
    assert_close(
        fd.kl_divergence(fd.Binomial(1e6, probs=0.25), fd.Binomial(1e6, probs=0.25 + 2**-16)),
        6.20865e-4,
        1e-4,
    )


def test_zeros_and_supports_that_do_not_nest():
    p, q = (
        fd.Categorical(probs=[[0, 1], [0, 1], [1, 1]]),
        fd.Categorical(logits=[[0, 0], [-np.inf, 0], [-np.inf, 0]]),
    )
    assert_close(fd.kl_divergence(p, q), [np.log(2), 0, np.inf])
    gradients = jax.grad(lambda p, q: fd.kl_divergence(p, q)[:2].sum(), (0, 1))(p, q)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert_close(
        fd.kl_divergence(fd.Bernoulli(logits=[np.inf, 0]), fd.Bernoulli(logits=[np.inf, -300])),
        [0, 149.30685],
    )
    assert_close(fd.kl_divergence(fd.Poisson([0, 0, 1]), fd.Poisson([0, 2, 0])), [0, 2, np.inf])
    assert fd.kl_divergence(fd.Uniform(0, 2), fd.Uniform(0, 1)) == np.inf
    assert np.isnan(fd.kl_divergence(fd.Binomial(3, probs=0.5), fd.Binomial(4, probs=0.5)))
    assert np.isnan(fd.kl_divergence(fd.Normal(0, 1), fd.Normal(0, -1)))


def test_through_combinators_and_between_the_multivariate_forms():
    loc, scale = normal(2, 3), np.exp(normal(3, seed=1))
    p, q = fd.Normal(loc, scale), fd.Normal(jnp.zeros(3), 1)
    expected = fd.kl_divergence(p, q).sum(-1)
    diagonal, full = fd.MultivariateNormalDiag(loc, scale), fd.MultivariateNormalTriL(0, jnp.eye(3))
    vectors = fd.Independent(p, 1), fd.Independent(q, 1)
    pairs = [
        vectors,
        (diagonal, full),
        (diagonal, vectors[1]),
        (
            fd.MultivariateNormalTriL(loc, np.diag(scale)),
            fd.MultivariateNormalDiag(jnp.zeros(3), 1),
        ),
        [fd.Transformed(d, fb.Chain([fb.Tanh(), fb.Affine(loc, 2)])) for d in vectors],
        [fd.Joint({"w": d}) for d in vectors],
    ]
    for pair in pairs:
        assert_close(fd.kl_divergence(*pair), expected)
    unequal = (fd.Transformed(q, fb.Chain([fb.Affine(0, s), fb.Exp()])) for s in (1, 2))
    assert np.isnan(fd.kl_divergence(*unequal)).all()


def test_errors_name_the_pair():
    with pytest.raises(
        NotImplementedError, match=r"kl_divergence.*Normal and Laplace.*register_kl"
    ):
        fd.kl_divergence(fd.Normal(0, 1), fd.Laplace(0, 1))
    with pytest.raises(TypeError, match="StudentT and StudentT"):
        fd.kl_divergence(fd.StudentT(3, 0, 1), fd.StudentT(3, 0, 1))
    with pytest.raises(ValueError, match=r"kl_divergence.*event shape \(2,\).*\(3,\)"):
        fd.kl_divergence(fd.Dirichlet([1, 1]), fd.Dirichlet([1, 1, 1]))
    with pytest.raises(ValueError, match=r"kl_divergence.*2 classes"):
        fd.kl_divergence(fd.Categorical(probs=[1, 1]), fd.Categorical(probs=[1, 1, 1]))
