"""The multivariate normals at hard covariances, and the divergences between their forms."""

import itertools
import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.experimental import checkify

from fnops import constraints
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import programs
from tests.distributions.test_ratios import nudged, ratios
from tests.support import assert_close, assert_close_normwise, normal

FULL, LOW_RANK = f.named("MultivariateNormal", "MultivariateNormalLowRank")


def hard_low_rank(size, rank, seed=0):
    """Cases whose factor is up to 1e6 times the scale of the diagonal, in all rows or in one."""
    rng, cases = np.random.default_rng(seed), []
    kinds = "small diagonal", "large factor", "one small entry", "equal columns", "unequal columns"
    for ratio, kind, reach in itertools.product([1e2, 1e4, 1e6], kinds, [1, 30]):
        factor, diagonal = rng.normal(size=(size, rank)), rng.uniform(0.5, 2, size)
        if kind == "small diagonal":
            diagonal /= ratio**2
        elif kind == "one small entry":
            diagonal[rng.integers(size)] /= ratio**2
        elif kind == "unequal columns":
            factor[:, -1] *= ratio
        else:
            factor = ratio * (factor[:, [0] * rank] if kind == "equal columns" else factor)
        loc, own = rng.normal(size=size), np.sqrt(diagonal) * rng.normal(size=size)
        x = loc + reach * (factor @ rng.normal(size=rank) + own)
        case = {"x": x, "loc": loc, "cov_factor": factor, "cov_diag": diagonal}
        cases.append(jax.tree.map(f.rounded, case))
    return cases


@pytest.mark.parametrize(
    "shape",
    [(3, 2), *(pytest.param(s, marks=pytest.mark.extended) for s in [(12, 3), (2, 4)])],
    ids=str,
)
def test_a_small_diagonal_beside_the_factor_costs_no_digits(shape):
    cases = hard_low_rank(*shape)
    values, _ = programs.log_prob_and_gradients(LOW_RANK, f.stacked(cases))
    assert f.relative_errors(values, [f.exact(LOW_RANK, case) for case in cases]).max() < 1e-4


@pytest.mark.extended
def test_a_ratio_at_a_small_diagonal_is_as_precise_as_the_log_probs():
    rng, cases = np.random.default_rng(0), hard_low_rank(3, 2)
    pairs = [(nudged(LOW_RANK, case, [name], rng), case) for case in cases for name in case]
    pairs += [(c | {"x": f.rounded(c["x"] + c["cov_factor"][:, -1] / 4)}, c) for c in cases]
    truth = np.array([[f.exact(LOW_RANK, case) for case in pair] for pair in pairs])
    sizes = 1 + np.abs(truth).sum(1)
    assert f.relative_errors(ratios(LOW_RANK, pairs), truth @ [1, -1], sizes).max() < 1e-5


def test_gradients_at_a_small_diagonal():
    cases = hard_low_rank(3, 2)[:20:2]
    arguments = f.stacked(cases)
    _, gradients = programs.log_prob_and_gradients(LOW_RANK, arguments)
    truths = {n: np.array([f.exact_gradient(LOW_RANK, c, n) for c in cases]) for n in arguments}
    for name, axes in ("x", 1), ("loc", 1), ("cov_factor", (1, 2)):
        assert_close_normwise(gradients[name], truths[name], 1e-3, axes)
    by_log = (g["cov_diag"] * arguments["cov_diag"] for g in (gradients, truths))
    assert f.relative_errors(*by_log).max() < 1e-4


def test_the_error_follows_the_condition_of_the_correlations_and_not_the_variances():
    rng, cases, conditions = np.random.default_rng(0), [], []
    for smallest in np.repeat([1e-1, 1e-2, 1e-3, 1e-5], 10):
        axes, scales = np.linalg.qr(rng.normal(size=(3, 3)))[0], 10 ** rng.uniform(-6, 6, (3, 1))
        root = scales * axes * np.sqrt([1, 0.3, smallest])
        case = {"x": root @ rng.normal(size=3), "loc": np.zeros(3), "covariance": root @ root.T}
        cases.append(jax.tree.map(f.rounded, case))
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        conditions.append(np.linalg.cond(root @ root.T))
    values, gradients = programs.log_prob_and_gradients(FULL, f.stacked(cases))
    errors = f.relative_errors(values, [f.exact(FULL, case) for case in cases])
    assert (errors < 2e-6 + 1e-7 * np.array(conditions)).all()
    assert_close(gradients["covariance"], gradients["covariance"].mT, 0)


def test_a_covariance_may_be_asymmetric_by_rounding_but_a_cholesky_factor_is_refused():
    log_prob = jax.jit(checkify.checkify(fd.multivariate_normal_log_prob))
    x, covariance = np.ones(2, np.float32), np.float32([[4e6, 1001], [999, 1]])
    error, value = log_prob(x, 0.0, covariance)
    assert error.get() is None
    assert_close(value, FULL.twin(np.zeros(2), np.float64(covariance)).logpdf(x))
    for wrong in [[2, 0], [0.2, 1]], [[1, 2], [2, 1]]:
        error, value = log_prob(x, 0.0, np.float32(wrong))
        assert np.isnan(value)
        assert "symmetric and positive definite. Pass a Cholesky factor to" in error.get()


def test_a_shared_covariance_is_factored_once():
    gradient = jax.jit(jax.value_and_grad(lambda d: d.log_prob(normal(50, 4)).sum()))
    text = gradient.lower(fd.MultivariateNormal(normal(50, 4), np.eye(4))).compile().as_text()
    if jax.default_backend() == "cpu":
        (call,) = [line for line in text.splitlines() if "potrf" in line]
        assert "50" not in call.split("custom-call")[0]


def of_each_form(seed):
    """Pairs of a distribution and its covariance. The parameters have different batch shapes."""
    loc, factor = normal(2, 1, 4, seed=seed), normal(3, 4, 2 + seed, seed=seed)
    scale = np.exp(normal(4, seed=seed + 2) / 2)
    covariance = factor @ factor.mT + np.diag(scale**2)
    return [
        (fd.MultivariateNormalDiag(loc, scale), np.diag(scale**2)),
        (fd.MultivariateNormalTriL(loc, np.linalg.cholesky(covariance)), covariance),
        (fd.MultivariateNormal(loc, covariance), covariance),
        (fd.MultivariateNormalLowRank(loc, factor, scale**2), covariance),
    ]


@pytest.mark.extended
def test_kl_between_any_two_forms():
    def true_kl(p, p_covariance, q, q_covariance):
        ratio = np.linalg.solve(np.float64(q_covariance), p_covariance)
        offset = np.float64(p.loc - q.loc)[..., None]
        squares = (offset.mT @ np.linalg.solve(q_covariance, offset))[..., 0, 0]
        return (np.linalg.trace(ratio) - 4 - np.linalg.slogdet(ratio)[1] + squares) / 2

    pairs = list(itertools.product(of_each_form(0), of_each_form(1)))
    with jax.numpy_rank_promotion("raise"):
        run = jax.jit(lambda pairs: [fd.kl_divergence(p, q) for (p, _), (q, _) in pairs])
        assert_close(run(pairs), [true_kl(*p, *q) for p, q in pairs])


@pytest.mark.extended
def test_ratios_broadcast_and_allow_scalar_parameters_and_unequal_sizes():
    factor, x, y = normal(4, 2), normal(5, 1, 1, 4), normal(4, seed=1)
    covariance = factor @ factor.T + np.eye(4, dtype="f4")
    full, low_rank = (
        fd.MultivariateNormal(0, covariance),
        fd.MultivariateNormalLowRank(0, factor, 1),
    )
    (_, (tril, _), (batched_full, _), (batched_low_rank, _)) = of_each_form(0)
    calls = [
        (tril, x, fd.MultivariateNormalTriL(0, np.linalg.cholesky(covariance)), y),
        (full, x, batched_full, y),
        (low_rank, x, batched_low_rank, y),
        (full, y, fd.MultivariateNormal(0, covariance[1:, 1:]), y[1:]),
    ]

    def both(p, x, q, y):
        log_p, log_q = jnp.broadcast_arrays(p.log_prob(x), q.log_prob(y))
        return fd.log_prob_ratio(p, x, q, y), log_p - log_q

    for ratio, difference in jax.jit(lambda calls: [both(*call) for call in calls])(calls):
        assert_close_normwise(ratio, difference)


@pytest.mark.extended
@mpmath.workdps(60)
def test_kl_and_entropy_at_a_small_diagonal():
    def covariance(case):
        factor = mpmath.matrix(case["cov_factor"])
        return factor * factor.T + mpmath.diag(case["cov_diag"])

    def true_kl(p, q):
        ratio = covariance(q) ** -1 * covariance(p)
        return float(sum(ratio[i, i] - 1 for i in range(3)) - mpmath.log(mpmath.det(ratio))) / 2

    def run(*sides):
        p, q = (fd.MultivariateNormalLowRank(0, s["cov_factor"], s["cov_diag"]) for s in sides)
        return fd.kl_divergence(p, q), p.entropy()

    qs = hard_low_rank(3, 2)[::2]
    ps = [q | {"cov_diag": f.rounded(q["cov_diag"] * 1.25)} for q in qs]
    ps += [q | {"cov_diag": np.ones(3)} for q in qs] + qs
    values, entropies = jax.jit(run)(f.stacked(ps), f.stacked(qs * 3))
    assert f.relative_errors(values, list(map(true_kl, ps, qs * 3))).max() < 1e-4
    assert (np.asarray(values) >= 0).all()
    determinants = np.array([float(mpmath.det(covariance(p))) for p in ps])
    truth = np.log(determinants * (2 * np.pi * np.e) ** 3) / 2
    assert f.relative_errors(entropies, truth).max() < 1e-4


def uses_of_a_wide_one(factor, diagonal):
    d = fd.MultivariateNormalLowRank(0.0, factor, diagonal)
    wider = fd.MultivariateNormalLowRank(0.0, 2 * factor, 4 * diagonal)
    plain = fd.MultivariateNormalDiag(jnp.zeros(len(factor)), 1.0)
    x = d.sample(jax.random.key(0))
    pairs = (d, wider), (d, plain), (plain, d), (plain, plain)
    return x, d.log_prob(x), d.entropy(), d.variance(), [fd.kl_divergence(*pair) for pair in pairs]


@pytest.mark.extended
def test_a_hundred_thousand_dimensions():
    size, diagonal = 100_000, 2.0**-20
    factor = normal(size, 3)
    program = jax.jit(uses_of_a_wide_one).lower(factor, diagonal).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1000 * size
    x, log_prob, entropy, variance, divergences = jax.tree.map(
        np.float64, program(factor, diagonal)
    )

    axes, lengths, _ = np.linalg.svd(np.float64(factor), full_matrices=False)
    spectrum = np.pad(lengths**2, (0, size - 3)) + diagonal
    along = axes.T @ x
    squares = np.square(x - axes @ along).sum() / diagonal + (along**2 / spectrum[:3]).sum()
    assert_close(log_prob, -(squares + np.log(2 * np.pi * spectrum).sum()) / 2)
    assert_close(entropy, np.log(2 * np.pi * np.e * spectrum).sum() / 2)
    assert_close(variance.sum(), spectrum.sum())
    ratios = np.full(size, 0.25), spectrum, 1 / spectrum, np.ones(size)
    assert_close(divergences, [(r - 1 - np.log(r)).sum() / 2 for r in ratios])


def test_values_that_overflow_give_minus_infinity():
    (parameters,) = f.parameter_sets(LOW_RANK, 1, (0.1, 0.2))
    cases = [parameters | {"x": [size, 0, -size]} for size in (1e25, 1e37, 3e38)]
    assert (programs.log_prob_and_gradients(LOW_RANK, f.stacked(cases))[0] == -math.inf).all()


def test_the_support_is_that_of_real_vectors():
    for d, _ in of_each_form(0):
        assert (d.support.event_ndims, repr(d.support)) == (1, repr(constraints.real))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fd.MultivariateNormal(0, [1, 1]), r"`covariance` \(2,\); pass .*\(..., d, d\)"),
        (lambda: fd.MultivariateNormal([0, 0], np.eye(3)), r"`loc` has shape \(2,\)"),
        (lambda: fd.MultivariateNormalLowRank(0, [1, 1], 1), r"`cov_factor` \(2,\).*d, r\)"),
        (lambda: fd.MultivariateNormalLowRank(0, np.ones((2, 3)), [1] * 3), r"`cov_diag` \(3,\)"),
    ],
)
def test_wrong_shapes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
