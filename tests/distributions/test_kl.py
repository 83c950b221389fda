"""KL divergences against quadrature and summation."""

import functools
import inspect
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
from tests.support import assert_close, normal

NO_KL = ("Logistic", "StudentT", "HalfStudentT", "BetaBinomial", "DirichletMultinomial")
FORMS = [form for form in f.FORMS if form.name not in NO_KL]
# Bernoulli and Categorical have the formulas for `probs` and for `logits`. The families with a
# `total_count` share those, so one form of each is enough.
SHARED = "Binomial logits", "NegativeBinomial probs", "Multinomial probs"
QUICK = [x for x in FORMS if str(x) not in (*SHARED, "Bernoulli probs", "Categorical probs")]


@functools.cache
def jitted_kl(form):
    return jax.jit(lambda p, q: fd.kl_divergence(form.cls(**p), form.cls(**q)))


def divergences(form, ps, qs):
    """The lists are padded to one length, so that each form is compiled once."""
    p, q = (f.stacked((side * 6)[:6]) for side in (ps, qs))
    return np.asarray(jitted_kl(form)(p, q))[: len(ps)]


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
    if form.name == "Dirichlet":  # Stick-breaking gives two independent Betas.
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
    if form.name == "NegativeBinomial2":
        q = q | {"concentration": p["concentration"]}
    if form.name == "Pareto":
        q = q | {"scale": p["scale"] / 1.5}
    if form.name == "Gumbel":
        q = q | {"scale": p["scale"] * 1.5}
    return jax.tree.map(f.rounded, q)


@pytest.mark.parametrize(
    "form",
    [pytest.param(form, marks=[] if form in QUICK else pytest.mark.extended) for form in FORMS],
    ids=str,
)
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
    values = divergences(form, ps + ps, qs + ps)
    assert_close(values, truth + [0] * 3, 1e-3 if form.name == "Dirichlet" else 2e-5, atol=1e-6)


@pytest.mark.extended
@pytest.mark.parametrize("form", [form for form in FORMS if str(form) not in SHARED], ids=str)
def test_gradients_and_large_parameters_against_float64(form):
    ps = f.parameter_sets(form, 20)
    rng = np.random.default_rng(0)
    free = [k for k in ps[0] if k not in ("total_count", "low", "high")]
    free = ["mean"] if form.name == "NegativeBinomial2" else free

    def nudged(p, name):
        share = 2e-3 * rng.random(np.shape(p[name]))
        if name == "cutpoints":  # One factor keeps their order.
            share = share[0]
        elif form.name == "Weibull":  # Beyond about 80 widths, the divergence overflows.
            share = min(share, 10 / f.sensitivity(form, p, name))
        return f.rounded(p[name] * (1 - share))

    qs = [p | {k: nudged(p, k) for k in free} for p in ps]
    tangents = [{k: np.nan_to_num(p[k], posinf=0, neginf=0) * (k in free) for k in p} for p in ps]
    zeros = [{k: 0 * v for k, v in tangent.items()} for tangent in tangents]
    # The first half of the batch has its tangent in `p`, and the second half in `q`.
    inputs = (ps * 2, qs * 2), (tangents + zeros, zeros + tangents)
    single, (primals, tangents) = (
        [tuple(f.stacked(side, dtype) for side in pair) for pair in inputs]
        for dtype in ("float32", "float64")
    )
    value, derivative = jax.jit(functools.partial(jax.jvp, jitted_kl(form)))(*single)
    with jax.enable_x64(True):
        truth, after, before = (
            np.asarray(
                jitted_kl(form)(*jax.tree.map(lambda x, dx, h=h: x + h * dx, primals, tangents))
            )
            for h in (0, 1e-8, -1e-8)
        )
    assert f.relative_errors(value, truth, 0.01).max() < 1e-3
    assert f.relative_errors(derivative, (after - before) / 2e-8).max() < 5e-3


def divergence(name, p, q):
    """`p` and `q` are tuples of the class's arguments."""
    form = f.BY_NAME[name]
    names = [k for k in inspect.signature(form.cls).parameters if k not in ("logits", "probs")]
    p, q = (dict(zip([*names, form.variant], side, strict=False)) for side in (p, q))
    return divergences(form, [p], [q])[0]


@mpmath.workdps(40)
def test_close_parameters():
    a, b = mpmath.mpf(10**6), mpmath.mpf(10**6 + 100)
    truth = (a - b) * mpmath.digamma(a) - mpmath.loggamma(a) + mpmath.loggamma(b)
    assert_close(divergence("Gamma", (1e6, 3), (1e6 + 100, 3)), float(truth))
    assert_close(divergence("Binomial probs", (1e6, 0.25), (1e6, 0.25 + 2**-16)), 6.20865e-4, 1e-4)
    h = 2.0**-16
    assert_close(divergence("Normal", (0, 1 + h), (0, 1)), h + h * h / 2 - np.log1p(h))


def test_edges_supports_that_do_not_nest_and_invalid_parameters():
    for name, p, q, expected in [
        ("Bernoulli logits", [np.inf], [np.inf], 0),
        ("Bernoulli logits", [0], [-300], 149.30685),
        ("Poisson", [0], [0], 0),
        ("Poisson", [0], [2], 2),
        ("Poisson", [1], [0], np.inf),
        ("Uniform", (0, 2), (0, 1), np.inf),
        ("Binomial probs", (3, 0.5), (4, 0.5), np.nan),
        ("NegativeBinomial2", (3, 2), (3, 4), np.nan),
        ("NegativeBinomial2", (0, np.inf), (2, np.inf), 2),
        ("Pareto", (2, 1), (2, 3), np.inf),
        ("Normal", (0, 1), (0, -1), np.nan),
        ("Normal", (0, -1), (0, 1), np.nan),
    ]:
        assert_close(divergence(name, p, q), expected)


def test_categoricals_with_impossible_classes():
    def run(probs, logits):
        values = fd.kl_divergence(fd.Categorical(probs=probs), fd.Categorical(logits=logits))
        return values[:2].sum(), values

    probs = np.float32([[0, 1], [0, 1], [1, 1]])
    logits = np.float32([[0, 0], [-np.inf, 0], [-np.inf, 0]])
    gradients, values = jax.jit(jax.grad(run, (0, 1), has_aux=True))(probs, logits)
    assert_close(values, [np.log(2), 0, np.inf])
    assert np.isfinite(gradients).all()


def normal_kl(loc, scale):
    """The divergence from the standard normal."""
    return (loc**2 + scale**2 - 1) / 2 - np.log(scale)


def test_through_combinators_and_between_the_multivariate_forms():
    def run(loc, scale):
        p, q = (fd.Independent(fd.Normal(*x), 1) for x in ((loc, scale), (jnp.zeros(3), 1)))
        diagonal = fd.MultivariateNormalDiag(loc, scale)
        pairs = [
            (p, q),
            (diagonal, q),
            (diagonal, fd.MultivariateNormalTriL(0, np.eye(3))),
            (
                fd.MultivariateNormalTriL(loc, jnp.diag(scale)),
                fd.MultivariateNormalDiag([0] * 3, 1),
            ),
            [fd.Joint({"w": d}) for d in (p, q)],
        ]
        return [fd.kl_divergence(*pair) for pair in pairs]

    loc, scale = normal(2, 3), np.exp(normal(3, seed=1))
    assert_close(jax.jit(run)(loc, scale), [normal_kl(loc, scale).sum(-1)] * 5)


def test_only_the_first_affine_links_of_two_transformed_may_differ():
    def kl(loc, first, last):
        p, q = (
            fd.Transformed(
                fd.Independent(fd.Normal(loc, 1), 1),
                fb.Chain([fb.Affine(0, last), fb.Tanh(), fb.Affine(1, first)]),
            )
            for loc, first, last in ((loc, first, last), (np.zeros(2), 2.0, 3.0))
        )
        return fd.kl_divergence(p, q)

    loc, jitted = normal(2), jax.jit(kl)
    assert_close(jitted(loc, 2.0, 3.0), normal_kl(loc, 1).sum())
    assert_close(jitted(loc, -6.0, 3.0), normal_kl(3 * loc, 3).sum())
    assert np.isnan(jitted(loc, 2.0, 4.0))
    with pytest.raises(ValueError, match=r"kl_divergence: .*gradient.*p\.distribution"):
        jax.jit(jax.grad(jitted, 2)).lower(loc, 2.0, 3.0)


def test_a_registered_rule_serves_subclasses_that_keep_the_log_prob():
    class Mine(fd.Normal):
        def log_prob(self, x):
            return 2 * super().log_prob(x)

    class Renamed(Mine):
        pass

    class Unchanged(fd.Normal):
        pass

    assert jax.eval_shape(lambda: fd.kl_divergence(Unchanged(0, 1), fd.Normal(0, 1))).shape == ()
    with pytest.raises(NotImplementedError, match="Mine and Mine"):
        fd.kl_divergence(Mine(0, 1), Mine(0, 1))
    fd.register_kl(Mine, fd.Laplace)(lambda p, q: 7)
    assert fd.kl_divergence(Renamed(0, 1), fd.Laplace(0, 1)) == 7
    with pytest.raises(TypeError, match=r"register_kl: .*pass two classes"):
        fd.register_kl(Mine, 1)


@pytest.mark.parametrize(
    ("pair", "kind", "message"),
    [
        (
            lambda: (fd.Normal(0, 1), fd.Laplace(0, 1)),
            NotImplementedError,
            "Normal and Laplace.*register_kl",
        ),
        (lambda: [fd.StudentT(3, 0, 1)] * 2, TypeError, "StudentT and StudentT"),
        (
            lambda: [fd.Dirichlet([1] * n) for n in (2, 3)],
            ValueError,
            r"event shape \(2,\).*\(3,\)",
        ),
        (lambda: [fd.Categorical(probs=[1] * n) for n in (2, 3)], ValueError, "2 classes"),
        (
            lambda: [fd.Transformed(fd.Normal(0, 1), b) for b in (fb.Exp(), fb.Tanh())],
            ValueError,
            "Transformed and Transformed",
        ),
    ],
)
def test_errors_name_the_pair(pair, kind, message):
    with pytest.raises(kind, match=f"kl_divergence.*{message}"):
        jax.eval_shape(lambda: fd.kl_divergence(*pair()))
