"""`nll_loss`, `softmax_focal_loss` and `kl_loss`, on rows of classes."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from jax import P
from jax.sharding import AxisType, NamedSharding
from numpy import inf, nan
from scipy.special import log_softmax, softmax

import fnops
from tests.losses.support import checked_derivatives, has_finite_derivatives
from tests.reference import losses as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_hard_case,
    assert_precise,
    float64,
    mesh,
    normal,
    numerical_gradient,
    seeds,
)

ONES, ONE_HOT = np.ones(3, "f4"), np.eye(3, dtype="f4")
PROGRAMS = {
    "nll_loss": checked_derivatives(fnops.nll_loss),
    "softmax_focal_loss": checked_derivatives(fnops.softmax_focal_loss),
}
KL = {
    logs: checked_derivatives(functools.partial(fnops.kl_loss, log_targets=logs), (0, 1))
    for logs in (False, True)
}
KINDS = [("nll_loss", False), ("softmax_focal_loss", False), ("softmax_focal_loss", True)]


def run(name, scores, labels, class_weights=ONES, gamma=2.0):
    """The message, values and derivatives for two rows of three classes."""
    labels = np.float32(labels) if np.ndim(labels) == 2 else np.int32(labels)
    options = {"class_weights": np.float32(class_weights)}
    options |= {} if name == "nll_loss" else {"gamma": gamma}
    return PROGRAMS[name](np.float32(scores), labels, **options)


@functools.cache
def weighted_mean(name):
    loss = functools.partial(getattr(fnops, name), axis=1, reduction="weighted_mean")
    return jax.jit(jax.value_and_grad(loss))


@pytest.mark.parametrize(("name", "soft"), KINDS)
@given(seed=seeds)
def test_the_weighted_mean_along_a_middle_axis(name, soft, seed):
    rng = np.random.default_rng(seed)
    x, labels = 3 * normal(4, 3, 2, seed=seed), rng.integers(-1, 3, (4, 2))
    keep = labels != -1
    options = {"class_weights": rng.random(3, "f4"), "weights": rng.random((4, 1), "f4")}
    options |= {"where": keep} if soft else {"ignore_index": -1}
    options |= {} if name == "nll_loss" else {"gamma": 3 * rng.random()}
    labels = softmax(normal(4, 3, 2, seed=seed + 1), 1) if soft else labels
    x = log_softmax(x, 1) if name == "nll_loss" else x
    value, gradient = weighted_mean(name)(np.where(keep[:, None], x, nan), labels, **options)

    def truth(x):
        return getattr(reference, name)(x, labels, axis=1, reduction="weighted_mean", **options)

    assert_close(value, truth(x))
    assert_close_normwise(gradient, numerical_gradient(truth, x), 1e-4)


def test_nll_reads_only_the_label():
    error, values, _, gradient = run("nll_loss", [[nan, -1, -inf], [-inf, inf, 0]], [1, 0])
    assert (error, values.tolist()) == (None, [1, inf])
    assert gradient.tolist() == [[0, -1, 0], [-1, 0, 0]]


@pytest.mark.parametrize(("name", "soft"), KINDS)
def test_an_impossible_class_of_weight_zero_costs_nothing(name, soft):
    labels = ONE_HOT[[0, 0]] if soft else [0, 0]
    _, values, _, gradient = run(name, [[-inf, 0, 0]] * 2, labels, [0, 1, 1])
    assert not values.any()
    assert not gradient.any()


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
def test_focal_when_confident_or_infinite(gamma, soft):
    def focal(*logits):
        return run("softmax_focal_loss", logits, ONE_HOT[[0, 0]] if soft else [0, 0], gamma=gamma)

    _, values, _, gradient = focal([21, 0, -inf], [inf, 0, -inf])
    loss = np.exp(-21 * (gamma + 1))
    assert_hard_case(values, [loss, 0])
    assert_hard_case(gradient, [[-(gamma + 1) * loss, (gamma + 1) * loss, 0], [0, 0, 0]])
    error, values, _, gradient = focal([-inf, 0, 0], [-3e38, 0, 0])
    assert error is None
    assert_close(values, [inf, 3e38])
    assert_close(gradient, [[-1, 0.5, 0.5]] * 2)


def test_the_derivative_in_gamma():
    x, gammas = np.float32([[1, 0, -1], [inf, 0, 0], [-3e38, 0, 0]]), np.full(3, 0.5, "f4")
    slope = jax.vmap(jax.grad(lambda gamma, x: fnops.softmax_focal_loss(x, 0, gamma=gamma)))
    expected = numerical_gradient(lambda g: reference.softmax_focal_loss(x[0], 0, gamma=g), 0.5)
    assert_close(jax.jit(slope)(gammas, x), [expected, 0, 0])


def test_focal_without_gamma_is_cross_entropy():
    x, weights = 5 * normal(2, 3), [1, 2, 3]
    for labels in [2, 0], softmax(normal(2, 3, seed=1), 1):
        expected = reference.softmax_cross_entropy(x, labels, class_weights=weights)
        assert_close(run("softmax_focal_loss", x, labels, weights, gamma=-4e-9)[1], expected)


@pytest.mark.extended
@pytest.mark.parametrize("labels", [0, ONE_HOT[[0] * 6]], ids=["ids", "probabilities"])
def test_focal_has_finite_second_derivatives(labels):
    logits = [[x, 0, -inf] for x in (0, 60, 86, 200, -200, -1e30)]
    assert has_finite_derivatives(lambda x: fnops.softmax_focal_loss(x, labels, gamma=0.1), logits)


@pytest.mark.parametrize(
    ("name", "change", "spoils_all"),
    [
        *((name, {"labels": [0, bad]}, False) for name in PROGRAMS for bad in (-1, 3)),
        *((name, {"class_weights": [1, 1, bad]}, True) for name in PROGRAMS for bad in (-1, nan)),
        ("softmax_focal_loss", {"labels": [[1, 0, 0], [2, -1, 0]]}, False),
        ("softmax_focal_loss", {"gamma": -1.0}, True),
        ("softmax_focal_loss", {"scores": [[0, 0, 0], [-inf] * 3]}, False),
        ("softmax_focal_loss", {"scores": [[0, 0, 0], [0, nan, 0]]}, False),
    ],
)
def test_a_bad_value_gives_nan_and_a_message(name, change, spoils_all):
    error, *results = run(name, **{"scores": normal(2, 3), "labels": [0, 1]} | change)
    assert error.startswith(name)
    assert f"`{next(iter(change)).replace('scores', 'logits')}`" in error
    assert [np.isnan(x).reshape(2, -1).mean(1).tolist() for x in results] == [[spoils_all, 1]] * 3


@pytest.mark.parametrize(
    ("name", "shape", "labels", "options", "message"),
    [
        ("nll_loss", (2, 3), ONE_HOT[:2], {}, "`kl_loss` for probabilities"),
        ("nll_loss", (2, 3), np.zeros(2), {}, "astype"),
        ("nll_loss", (2, 0), 0, {}, "no classes"),
        ("nll_loss", (2, 3), 0, {"class_weights": [1, 1]}, "one per class"),
        ("softmax_focal_loss", (2, 3), [[0], [1]], {}, "`labels` has shape"),
        ("softmax_focal_loss", (2, 3), ONE_HOT[:2], {"ignore_index": 0}, "needs class ids"),
        ("kl_loss", (2, 3), 0, {"axis": 2}, "out of range"),
    ],
)
def test_mistakes(name, shape, labels, options, message):
    with pytest.raises((ValueError, TypeError), match=f"^{name}: .*{message}"):
        getattr(fnops, name)(np.zeros(shape), labels, **options)


@pytest.mark.parametrize("logs", KL)
@given(seed=seeds)
def test_kl_of_near_and_far_distributions(logs, seed):
    scale, gap = 10 ** np.random.default_rng(seed).uniform([-1, -3], [1.2, 1])
    log_t = log_softmax(scale * normal(2, 3, seed=seed), 1).astype("f4")
    log_probs = (log_t + gap * normal(2, 3, seed=seed + 1)).astype("f4")
    targets = log_t if logs else np.exp(log_t)
    error, values, _, dlog_probs, dtargets = KL[logs](log_probs, targets)
    t = np.exp(float64(log_t)) if logs else float64(targets)
    gaps, unit = np.log(t) - log_probs, t if logs else 1
    assert error is None
    expected = reference.kl_loss(log_probs, targets, log_targets=logs)
    # Rounding a target to float32 moves its logarithm by up to 6e-8, however small the gap is.
    assert_precise(values, expected, (t * (abs(gaps) + 6e-8 / 2e-5)).sum(1))
    assert_precise(dlog_probs, -t)
    assert_precise(dtargets, unit * (gaps + 1), unit * (abs(gaps) + 1))


@pytest.mark.parametrize("logs", KL)
def test_kl_with_impossible_classes(logs):
    zero, one = (-inf, 0) if logs else (0, 1)
    log_probs, targets = np.float32([[[-1, -inf, -2], [-inf, 0, -inf]], [[one, zero, zero]] * 2])
    error, values, forward, dlog_probs, dtargets = KL[logs](log_probs, targets)
    assert (error, values.tolist(), forward.tolist()) == (None, [1, inf], [-1, -1])
    assert dlog_probs.tolist() == [[-1, 0, 0]] * 2
    assert dtargets[0].tolist() == [2, 0, 0]
    assert np.isfinite(dtargets).all()


def test_kl_is_infinite_even_if_the_target_underflows():
    log_probs, log_targets = np.float32([[[0, -inf, -inf]] * 2, [[0, -200, -inf], [0, -inf, -inf]]])
    assert KL[True](log_probs, log_targets)[1].tolist() == [inf, 0]


def test_the_curvature_of_kl_in_a_tiny_target():
    hessian = jax.jit(jax.hessian(lambda t: fnops.kl_loss(np.float32([0, -1]), t)))
    assert_close(hessian(np.float32([1e-30, 0])), [[1e30, 0], [0, 0]])


@pytest.mark.parametrize(("logs", "bad"), [(False, -1), (False, inf), (False, nan), (True, nan)])
def test_kl_of_a_bad_target(logs, bad):
    error, *results = KL[logs](normal(2, 3), np.float32([[0, 0, 0], [0, 0, bad]]))
    assert error.startswith("kl_loss: `targets`")
    assert [np.isnan(x).reshape(2, -1)[:, -1].tolist() for x in results] == [[False, True]] * 4


@pytest.mark.extended
@pytest.mark.parametrize(("name", "soft"), KINDS)
def test_an_explicit_mesh_may_split_the_classes_or_only_the_labels(name, soft):
    devices, x = mesh(kind=AxisType.Explicit), normal(4, 8)
    labels = softmax(normal(4, 8, seed=1), 1) if soft else np.int32([7, 0, 3, 4])
    options = {"class_weights": 1 + normal(8) ** 2, "reduction": "weighted_mean"}
    truth = functools.partial(getattr(reference, name), labels=labels, **options)
    loss = jax.jit(jax.value_and_grad(functools.partial(getattr(fnops, name), **options)))
    for specs in (P(None, "data"), P()), (P(), P("data")):
        with jax.set_mesh(devices):
            shardings = tuple(NamedSharding(devices, spec) for spec in specs)
            value, gradient = loss(*jax.device_put((x, labels), shardings))
        assert_close_normwise(value, truth(x))
        assert_close_normwise(gradient, numerical_gradient(truth, x), 1e-4)
