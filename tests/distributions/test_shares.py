"""The relaxed one-hot distribution, and unconstrained densities on the simplex."""

import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special, stats

from fnops import constraints
from fnops import distributions as fd
from fnops.distributions._unconstraining import unconstrained_log_prob
from tests.distributions import families as f
from tests.distributions import programs
from tests.distributions.test_classes import everything
from tests.reference.distributions import FORMULAS
from tests.support import assert_close, assert_close_normwise

KEY, INF, NAN = jax.random.key(0), np.inf, np.nan
Relaxed = fd.RelaxedOneHotCategorical
FORM = f.Form("RelaxedOneHotCategorical", None, None)
LOGITS = np.float32([0.5, -1, 0, 2])


def evaluate(rows):
    """Each row holds `x`, the temperature and the logits."""
    cases = [dict(zip(["x", "temperature", "logits"], row, strict=True)) for row in rows]
    return programs.log_prob_and_gradients(FORM, f.stacked(cases))


@pytest.mark.parametrize("variant", ["logits", pytest.param("probs", marks=pytest.mark.extended)])
def test_values_and_gradients(variant):
    rng, cases = np.random.default_rng(0), []
    for t, spread, reach in itertools.product([1e-3, 0.1, 1, 30, 1e6], [1, 15], [1, 30]):
        logits = rng.normal(0, spread, 4)
        x = np.maximum(special.softmax((logits + reach * rng.gumbel(size=4)) / t), 1e-30)
        weights = {"logits": logits + rng.choice([0, 1e6]), "probs": 1e6 * special.softmax(logits)}
        case = {
            "x": x,
            "temperature": t,
            variant: np.where(weights[variant] == 0, 1e-20, weights[variant]),
        }
        cases.append(jax.tree.map(f.rounded, case))
    arguments = f.stacked(cases)
    values, gradients = programs.log_prob_and_gradients(FORM, arguments)
    assert f.relative_errors(values, [f.exact(FORM, case) for case in cases]).max() < 1e-5
    for name, argument in arguments.items():
        truth = np.array([f.exact_gradient(FORM, case, name) for case in cases])
        floor = 1 if name == "logits" else 1 / argument
        assert f.relative_errors(gradients[name], truth, floor).max() < 1e-4, name


def test_outside_the_support():
    wrong = [-0.1, 0.6, 0.5, 0], [0.3, 0.3, 0.2, 0.2003], [0] * 4, [INF, 0, 0, 0], [INF, -INF, 1, 0]
    rows = [(x, 2, LOGITS) for x in wrong] + [([0.25] * 4, 2, [0, 0, 0, -INF])]
    values, gradients = evaluate(rows)
    assert (values == -INF).all()
    assert not any(gradient.any() for gradient in gradients.values())
    assert np.isnan(evaluate([([NAN, 1, 0, 0], t, LOGITS) for t in (0.1, 2)])[0]).all()


def test_a_class_of_probability_zero_is_left_out():
    rows = [([0.25, 0, 0.75, 0], 2, [1, -INF, 0, -INF]), ([0, 1, 0, 0], 2, [0, INF, 0, 0])]
    values, gradients = evaluate(rows)
    pair = {"x": [0.25, 0.75], "temperature": 2, "logits": [1, 0]}
    assert_close(values, [f.exact(FORM, pair), 0])
    for name in "x", "logits":
        first, second = f.exact_gradient(FORM, pair, name)
        assert_close(gradients[name], np.array([[first, 0, second, 0], [0] * 4]))


def test_a_share_of_zero_gives_the_limits():
    two, three = [1, 0, -INF, -INF], [1, 0, 2, -INF]
    rows = [([0, 1, 0, 0], t, two) for t in (0.5, 1, 2)] + [([0, 0.25, 0.75, 0], 0.5, three)]
    values, gradients = evaluate(rows + [([0, 1, 0, 0], t, three) for t in (0.1, 0.5, 5)])
    near_two = {"x": [1e-20, 1], "temperature": 1, "logits": two[:2]}
    near_three = {"x": [1e-20, 0.25, 0.75], "temperature": 0.5, "logits": three[:3]}
    limits = [f.exact(FORM, case) for case in (near_two, near_three)]
    assert_close(values, [INF, limits[0], -INF, limits[1], INF, INF, -INF])
    assert_close(gradients["x"][:4, 0], [-INF, f.exact_gradient(FORM, near_two, "x")[0], INF, -INF])
    assert_close(gradients["logits"][3, :3], f.exact_gradient(FORM, near_three, "logits"))
    assert not any(np.isnan(gradient).any() for gradient in gradients.values())


def test_invalid_parameters():
    rows = [([0.25] * 4, t, LOGITS) for t in (0, -1, INF, NAN)]
    values, gradients = evaluate(rows + [([0.25] * 4, 1, z) for z in ([-INF] * 4, [NAN, 0, 0, 0])])
    assert np.isnan([values, gradients["temperature"]]).all()


@pytest.mark.extended
def test_invalid_parameters_give_a_message_and_no_draws():
    d = Relaxed(np.float32([-1, 1]), probs=np.float32([[1, 1], [-1, 2]]))
    error, results = jax.jit(checkify.checkify(d.sample_and_log_prob))(KEY)
    assert error.get().startswith("RelaxedOneHotCategorical: `temperature` must be finite")
    assert all(np.isnan(result).all() for result in results)


def test_draws_fit_and_are_scored_in_log_space():
    temperatures = np.float32([1e-3, 0.5, 1, 100])
    d = Relaxed(temperatures, logits=np.float32([*LOGITS, -INF]))

    def run(d):
        x, log_prob = d.sample_and_log_prob(KEY, 4000)
        return x, log_prob, d.sample(KEY, 4000), d.log_prob(x)

    x, log_prob, again, rescored = map(np.float64, jax.jit(run)(d))
    assert_close(x, again, 1e-6)
    assert (x[..., :4] > 0).all()
    assert not x[..., 4].any()
    assert np.isfinite(rescored).all()
    assert f.relative_errors(log_prob[:, 1:], rescored[:, 1:]).max() < 1e-4
    counts = np.bincount(x[:, 0].argmax(-1))
    assert stats.chisquare(counts, 4000 * special.softmax(np.float64(LOGITS))).pvalue > 1e-4
    for i, (j, k) in itertools.product([1, 2, 3], itertools.combinations(range(4), 2)):
        gap = temperatures[i] * np.log(x[:, i, j] / x[:, i, k])
        assert stats.kstest(gap, stats.logistic(LOGITS[j] - LOGITS[k]).cdf).pvalue > 1e-4

    # Most shares underflow at the lowest temperature, so their scores are compared in float64.
    noise = np.random.default_rng(0).gumbel(size=(4000, 4))
    logs = special.log_softmax((LOGITS + noise) / 1e-3, -1)
    truth = np.log(6 * 1e-9) + (special.log_softmax(LOGITS - 1e-3 * logs, -1) - logs).sum(-1)
    assert stats.ks_2samp(log_prob[:, 0], truth).pvalue > 1e-4


@pytest.mark.extended
def test_gradients_of_draws_and_their_scores_are_unbiased():
    def run(parameters):
        x, log_prob = Relaxed(parameters[0], logits=parameters[1:]).sample_and_log_prob(KEY, 20_000)
        return jnp.stack([x[:, 0], log_prob])

    def true_means(t, first, second):
        levels = (np.arange(100_000) + 0.5) / 100_000
        logit = (first - second + special.logit(levels)) / t
        log_prob = (
            np.log(t * levels * (1 - levels)) + np.logaddexp(0, logit) + np.logaddexp(0, -logit)
        )
        return np.array([special.expit(logit).mean(), log_prob.mean()])

    at = np.array([0.25, 1, 0])
    slopes = np.float64(jax.jit(jax.jacfwd(run))(np.float32(at)))
    truth = np.array([true_means(*at + h) - true_means(*at - h) for h in 1e-5 * np.eye(3)]).T / 2e-5
    assert (np.abs(slopes.mean(1) - truth) < 5 * slopes.std(1) / 20_000**0.5).all()


def test_the_supports():
    assert Relaxed(1, probs=[1, 2]).support is fd.Dirichlet([1, 2]).support is constraints.simplex
    support = fd.Multinomial([3, 4], probs=[1, 2]).support
    assert support.contains([1, 2]).tolist() == [True, False]


def broken_stick(u):
    """The shares, and the log of each one's slope in its own entry of `u`."""
    shares, left, log_det = [], 1, 0
    for k, here in enumerate(u):
        odds = mpmath.exp(here) / (len(u) - k)
        shares.append(left * odds / (1 + odds))
        log_det += mpmath.log(shares[-1] / (1 + odds))
        left /= 1 + odds
    return [*shares, left], log_det


def check_unconstrained(make, formula, cases):
    """A case holds two unconstrained values, and then the parameters."""

    def true_log_density(v):
        shares, log_det = broken_stick(v[:2])
        return formula(shares, v[2:]) + log_det

    run = jax.value_and_grad(lambda v: unconstrained_log_prob(make(v[2:]), v[:2]))
    values, gradients = jax.jit(jax.vmap(run))(np.float32(cases))
    truth = [f.precise_value_and_gradient(true_log_density, case) for case in f.rounded(cases)]
    assert f.relative_errors(values, [value for value, _ in truth]).max() < 1e-4
    return np.asarray(gradients), np.array([slopes for _, slopes in truth])


EXTREME = [[0.5, -1], [-200, 0], [30, 0], [200, -200], [0, 200]]


def test_a_dirichlets_unconstrained_density():
    rng, cases = np.random.default_rng(0), []
    for a in [0.01] * 3, [1, 2, 3], [1e6] * 3, [1e6, 2e5, 3e5], [1e6, 0.01, 1], [0.01, 1e6, 1e3]:
        draws = np.maximum(rng.gamma(a, size=(5, 3)), 1e-200)
        bulk = np.log([2 * draws[:, 0] / draws[:, 1:].sum(1), draws[:, 1] / draws[:, 2]]).T
        cases += [[*u, *a] for u in (*EXTREME, *bulk)]
    gradients, truth = check_unconstrained(
        fd.Dirichlet, lambda x, a: FORMULAS["dirichlet"](f.PRECISE, x, a), cases
    )
    # In the bulk, slopes in `u` are about `sqrt(a)`, and those in `a` about `1 / sqrt(a)`.
    a = np.array(cases)[:, 2:]
    floors = np.sqrt([np.minimum(a[:, 0], a[:, 1:].sum(1)), a[:, 1:].min(1), *1 / a.T]).T
    assert f.relative_errors(gradients, truth, floors).max() < 1e-3


def test_a_relaxed_unconstrained_density():
    cases = [[*u, t, 0.5, -1, 2] for u in EXTREME for t in (1e-3, 0.1, 2, 100)]
    gradients, truth = check_unconstrained(
        lambda v: Relaxed(v[0], logits=v[1:]),
        lambda x, v: FORMULAS["relaxed_one_hot_categorical"](f.PRECISE, x, v[0], v[1:]),
        cases,
    )
    for part in slice(2), slice(2, 3), slice(3, 6):
        assert_close_normwise(gradients[:, part], truth[:, part], 1e-4, 1)


@pytest.mark.extended
@pytest.mark.parametrize(
    "make",
    [lambda a: Relaxed(a, logits=LOGITS), lambda a: fd.LKJCholesky(3, a)],
    ids=["RelaxedOneHotCategorical", "LKJCholesky"],
)
def test_shapes_and_dtypes_under_strict_promotion(make):
    def run(d):
        u = jnp.zeros(3, jnp.bfloat16)
        scored = d.sample_and_log_prob(KEY, 2)
        results = everything(d) | {"scored": scored[1], "u": unconstrained_log_prob(d, u)}
        return results, jax.grad(lambda d: d.log_prob(scored[0]).sum())(d)

    d = make(np.ones((5, 1), jnp.bfloat16))
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        results, _ = jax.eval_shape(run, d)
    for key, result in results.items():
        lead = (2,) * (key in ("sample", "log_prob", "ratio", "scored"))
        event = d.event_shape * (key in ("sample", "mean", "variance", "mode"))
        assert (result.shape, result.dtype) == ((*lead, 5, 1, *event), jnp.float32), key
