"""A GPU has its own ways to take a label's logit and to find the likeliest class."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify
from numpy import inf, nan
from numpy.testing import assert_array_equal

from fnops import softmax_cross_entropy as loss
from tests.reference.losses import softmax_cross_entropy as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_hard_case,
    normal,
    numerical_gradient,
    seeds,
)

pytestmark = pytest.mark.gpu
first_class = pytest.mark.parametrize("labels", [0, np.float32([1, 0])], ids=["id", "one-hot"])
numbers = given(
    seed=seeds,
    scale=st.sampled_from([1, 20]),
    label_smoothing=st.sampled_from([0.0, 0.2, 1.0]),
    z_loss=st.sampled_from([0.0, 0.01]),
)


@functools.partial(jax.jit, static_argnames=("axis", "reduction"))
def value_and_gradient(logits, labels, **options):
    value, pullback = jax.vjp(lambda x: loss(x, labels, **options), logits)
    return value, pullback(jnp.ones_like(value))[0]


def check_against_the_reference(shape, soft, arrays, *, seed, scale, **options):
    """`arrays` names the optional arguments to pass, with random values."""
    rng, axis = np.random.default_rng(seed), options["axis"]
    classes, rows = shape[axis], tuple(np.delete(shape, axis))
    logits, labels = normal(*shape, seed=seed) * scale, rng.integers(classes, size=rows)
    if soft:
        labels = np.moveaxis(rng.dirichlet(np.ones(classes), rows).astype("f4"), -1, axis)
    drawn = {
        "class_weights": rng.random(classes, "f4"),
        "weights": rng.random(rows, "f4"),
        "where": rng.random(rows) < 0.7,
        "ignore_index": 0,
    }
    options |= {name: drawn[name] for name in arrays.split()}
    value, gradient = value_and_gradient(logits, labels, **options)
    assert_close(value, reference(logits, labels, **options), atol=1e-30)
    expected = numerical_gradient(lambda x: reference(x, labels, **options).sum(), logits)
    assert_close(gradient, expected, 1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis", "soft", "arrays", "reduction"),
    [
        ((3, 4), -1, False, "ignore_index", "none"),
        ((1,), 0, False, "weights", "sum"),
        ((4, 3), 0, True, "where", "mean"),
    ],
)
@numbers
def test_against_the_reference(shape, axis, soft, arrays, reduction, **numbers):
    check_against_the_reference(shape, soft, arrays, axis=axis, reduction=reduction, **numbers)


@pytest.mark.also_under("gpu")
@pytest.mark.parametrize("soft", [False, True])
@numbers
def test_every_option_at_once(soft, **numbers):
    arrays = "class_weights weights where" + ("" if soft else " ignore_index")
    options = {"axis": -2, "reduction": "weighted_mean"}
    check_against_the_reference((2, 4, 3), soft, arrays, **options, **numbers)


@jax.jit
def derivatives(logits, labels):
    """The value, the gradient by both modes, and the Hessian."""
    (value, gradient), (forward, hessian) = jax.vmap(
        lambda tangent: jax.jvp(lambda x: jax.value_and_grad(loss)(x, labels), [logits], [tangent]),
        out_axes=(None, 0),
    )(jnp.eye(len(logits)))
    return value, gradient, forward, hessian


@pytest.mark.also_under("gpu")
@first_class
@pytest.mark.parametrize("margin", [21.0, 5.0, 80.0])
def test_a_confident_loss_keeps_its_digits(labels, margin):
    value, gradient, _, hessian = derivatives(np.float32([margin, 0]), labels)
    small = 1 / (1 + np.exp(margin))
    assert_hard_case(value, np.log1p(np.exp(-margin)))
    assert_hard_case(gradient, [-small, small])
    assert_hard_case(hessian, small * (1 - small) * np.array([[1, -1], [-1, 1]]))


@pytest.mark.also_under("gpu")
@first_class
@pytest.mark.parametrize("logit", [1e8, -3e38])
def test_large_equal_logits(labels, logit):
    assert_hard_case(derivatives(np.full(2, logit, "f4"), labels)[0], 0.693147)


@pytest.mark.also_under("gpu")
@first_class
@pytest.mark.parametrize(
    ("logits", "value", "gradient"),
    [([inf, 0], 0, [0, 0]), ([0, inf], inf, [-1, 1]), ([-inf, 0], inf, [-1, 1])],
)
def test_infinite_logits_give_the_limit(labels, logits, value, gradient):
    results = derivatives(np.float32(logits), labels)
    assert_array_equal(results[0], value)
    assert_array_equal(results[1], gradient)


@pytest.mark.also_under("gpu", extended=True)
@pytest.mark.parametrize("labels", [1, np.float32([0, 1, 0])], ids=["id", "one-hot"])
def test_an_impossible_class_changes_nothing(labels):
    value, gradient, forward, hessian = derivatives(np.float32([-inf, 0, 0]), labels)
    assert_hard_case(value, 0.693147)
    assert_hard_case(gradient, [0, -0.5, 0.5])
    assert_hard_case(forward, [0, -0.5, 0.5])
    assert np.isfinite(hessian).all()


def test_half_precision():
    assert_hard_case(loss(np.full(2, 100, jnp.bfloat16), 0), 0.693147)
    assert_hard_case(loss(np.zeros(70_000, np.float16), 0), 11.15625)


@jax.jit
@checkify.checkify
def checked_rows(logits, labels, **options):
    """Three rows, of which the last is masked."""
    options["where"] = np.array([True, True, False])
    values, pullback = jax.vjp(lambda x: loss(x, labels, **options), logits)
    return values, pullback(jnp.ones(3))[0]


ONE_HOT, NEGATIVE = np.eye(3, dtype="f4")[[0, 1, 0]], np.float32([[1.5, -0.5, 0], *np.eye(3)[:2]])


@pytest.mark.parametrize(
    ("change", "spoiled_rows", "message"),
    [
        ({"labels": np.array([-1, 0, 9])}, 1, "ids from 0 to 2"),
        ({"labels": np.array([3, 0, 9]), "label_smoothing": 1.0}, 1, "ids from 0 to 2"),
        ({"labels": NEGATIVE}, 1, "never negative"),
        ({"logits": np.float32([[-inf] * 3, [1, 2, 3], [nan] * 3])}, 1, "only -inf"),
        ({"label_smoothing": -0.1}, 2, "`label_smoothing` must be from 0 to 1"),
        ({"label_smoothing": 1.1}, 2, "`label_smoothing` must be from 0 to 1"),
        ({"z_loss": -0.1}, 2, "`z_loss` at least 0"),
        *(  # No label is of the class whose weight is wrong.
            ({"class_weights": np.float32([1, 1, weight]), **labels}, 2, "`class_weights` must be")
            for weight in (-1, nan)
            for labels in ({}, {"labels": ONE_HOT})
        ),
    ],
)
def test_wrong_values_give_nan_in_their_rows_and_a_message(change, spoiled_rows, message):
    arguments = {"logits": np.float32([[1, 2, 3]] * 3), "labels": np.array([0, 1, 0])}
    arguments |= {"class_weights": np.ones(3, "f4"), "label_smoothing": 0.0, "z_loss": 0.0}
    error, (values, gradient) = jax.device_get(checked_rows(**arguments | change))
    assert message in error.get()
    assert np.isnan(values).tolist() == [row < spoiled_rows for row in range(3)]
    assert np.isnan(gradient[:spoiled_rows]).all()
    assert np.isfinite(gradient[spoiled_rows:]).all()
    assert values[2] == 0
    assert not gradient[2].any()


@pytest.mark.parametrize("label", [-1, 3])
def test_a_wrong_label_without_class_weights(label):
    assert all(np.isnan(x).all() for x in derivatives(np.float32([1, 2, 3]), label)[:2])


def test_checkify_reports_from_inside_vmap_scan_and_checkpoint():
    @jax.jit
    @checkify.checkify
    def scanned(labels):
        return jax.lax.map(jax.checkpoint(jax.vmap(lambda i: loss(jnp.zeros(3), i))), labels)

    assert scanned(np.array([[0], [2]]))[0].get() is None
    assert "ids from 0 to 2" in scanned(np.array([[0], [3]]))[0].get()


@pytest.mark.parametrize("reduction", ["mean", "weighted_mean"])
def test_ignored_rows_add_nothing(reduction):
    logits, labels = np.float32([[-inf] * 2, [inf] * 2, [nan] * 2]), np.full(3, -100)
    options = {"class_weights": np.ones(2)} if reduction == "weighted_mean" else {}
    value, gradient = value_and_gradient(
        logits, labels, ignore_index=-100, reduction=reduction, z_loss=0.1, **options
    )
    assert_array_equal(value, 0)
    assert_array_equal(gradient, 0)


def test_narrow_and_scalar_labels():
    logits = normal(2, 300)
    expected = reference(logits, np.array([156, 156]))
    assert_close(loss(logits, np.full(2, 156, np.uint8), ignore_index=-100), expected)
    assert_close(loss(logits, 156), expected)
    assert_close(loss(logits, np.eye(300, dtype=int)[[156, 156]]), expected)


def test_smoothing_has_a_gradient_at_zero():
    logits = normal(4)
    expected = reference(logits, 1, label_smoothing=1.0) - reference(logits, 1)
    assert_close(jax.jit(jax.grad(lambda s: loss(logits, 1, label_smoothing=s)))(0.0), expected)


@pytest.mark.parametrize("soft", [False, True])
def test_classes_split_over_an_axis(soft):
    """Ids come with whole class weights, and probabilities with split ones."""
    logits, weights = 5 * normal(4, 6), 1 + normal(6) ** 2
    labels = np.abs(normal(4, 6, seed=1)) if soft else np.array([0, 5, 3, 2])
    options = {"label_smoothing": 0.1, "z_loss": 0.01, "reduction": "weighted_mean"}

    def shard_loss(logits, labels, weights):
        return loss(logits, labels, class_weights=weights, class_axis_name="model", **options)

    @jax.jit
    @jax.value_and_grad
    def split_loss(logits, weights):
        arrays = (labels.reshape(4, 2, 3), weights.reshape(2, 3)) if soft else (labels, weights)
        in_axes = (1, 1, 0) if soft else (1, None, None)
        return jax.vmap(shard_loss, in_axes, axis_name="model")(logits.reshape(4, 2, 3), *arrays)[0]

    def whole_loss(logits):
        return reference(logits, labels, class_weights=weights, **options)

    value, gradient = split_loss(logits, weights)
    assert_close(value, whole_loss(logits))
    assert_close_normwise(gradient, numerical_gradient(whole_loss, logits), axis=-1)
    assert np.isnan(split_loss(logits, weights * np.float32([1, 1, 1, 1, -1, 1]))[0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"labels": [0.0, 1.0]}, TypeError, r"labels.astype\(int\)"),
        ({"labels": [[0], [1]]}, ValueError, r"`labels` has shape \(2, 1\)"),
        ({"labels": np.ones((2, 3)), "ignore_index": 0}, ValueError, "needs class ids"),
        ({"ignore_index": 1.5}, TypeError, "`ignore_index` must be an int"),
        ({"class_weights": [1, 1]}, ValueError, r"one per class, \(3,\)"),
        ({"weights": np.ones((2, 1))}, ValueError, "`weights` has shape"),
        ({"reduction": "avg"}, ValueError, "unknown `reduction` 'avg'"),
        ({"logits": np.ones((2, 0))}, ValueError, "no classes"),
        ({"class_axis_name": "model"}, ValueError, "`class_axis_name` 'model'"),
    ],
)
def test_mistakes(arguments, error, message):
    with pytest.raises(error, match=f"^softmax_cross_entropy: .*{message}"):
        loss(**{"logits": np.ones((2, 3)), "labels": [0, 1], **arguments})


def test_a_soft_cap():
    """A class that is ruled out stays so, and a saturated logit's gradient keeps its digits."""
    function = jax.jit(jax.value_and_grad(lambda x, cap: loss(x, 0, soft_cap=cap), (0, 1)))
    logits = np.float32([0.5, -np.inf, 40, np.inf, -30])
    value, (gradient, dcap) = function(logits, 2.0)
    capped = np.where(logits == -np.inf, logits, 2 * np.tanh(np.float64(logits) / 2))
    p = np.exp(capped) / np.exp(capped).sum()
    assert_close(value, -np.log(p[0]))
    assert_close(gradient, (p - np.eye(5)[0]) / np.cosh(np.float64(logits) / 2) ** 2)
    expected = numerical_gradient(lambda c: reference(logits, 0, soft_cap=c), 2)
    assert_close(dcap, expected)
    for cap in 0.0, -2.0, np.inf:
        assert np.isnan(function(normal(5), cap)[0])
