import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import P
from jax.experimental import checkify
from numpy import inf, nan
from numpy.testing import assert_array_equal

from fnops import softmax_cross_entropy as loss
from tests.reference.losses import softmax_cross_entropy as reference
from tests.support import (
    assert_close,
    assert_hard_case,
    mesh,
    normal,
    numerical_gradient,
    seeds,
    value_and_pullback,
)

FIRST_CLASS = pytest.mark.parametrize("labels", [0, [1.0, 0.0]], ids=["id", "one-hot"])


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.data(), seeds)
def test_against_the_reference(shape, data, seed):
    def choose(*values):
        return data.draw(st.sampled_from(values))

    rng, axis = np.random.default_rng(seed), data.draw(st.integers(-len(shape), len(shape) - 1))
    classes, rows = shape[axis], tuple(np.delete(shape, axis))
    logits = normal(*shape, seed=seed) * choose(1, 20)
    options = {
        "axis": axis,
        "label_smoothing": choose(0.0, 0.2, 1.0),
        "class_weights": choose(None, rng.random(classes, "f4")),
        "z_loss": choose(0.0, 0.01),
        "weights": choose(None, rng.random(rows, "f4")),
        "where": choose(None, rng.random(rows) < 0.7),
        "reduction": choose("none", "sum", "mean", "weighted_mean"),
    }
    if choose(True, False):
        labels, options["ignore_index"] = rng.integers(classes, size=rows), choose(None, 0)
    else:
        labels = np.moveaxis(rng.dirichlet(np.ones(classes), rows).astype("f4"), -1, axis)
    expected = reference(logits, labels, **options)
    ones = np.ones_like(expected)
    value, gradient = value_and_pullback(lambda x: loss(x, labels, **options), logits, ones)
    assert_close(value, expected, atol=1e-30)
    slopes = numerical_gradient(lambda x: reference(x, labels, **options).sum(), logits)
    assert_close(gradient, slopes, 1e-4, atol=1e-5)


@FIRST_CLASS
@pytest.mark.parametrize("margin", [21.0, 5.0, 80.0])
def test_a_confident_loss_keeps_its_digits(labels, margin):
    logits, small = jnp.array([margin, 0]), 1 / (1 + np.exp(margin))
    assert_hard_case(loss(logits, labels), np.log1p(np.exp(-margin)))
    assert_hard_case(jax.grad(loss)(logits, labels), [-small, small])
    curvature = small * (1 - small) * np.array([[1, -1], [-1, 1]])
    assert_hard_case(jax.hessian(loss)(logits, labels), curvature)


@FIRST_CLASS
@pytest.mark.parametrize(("value", "dtype"), [(1e8, "float32"), (100, "bfloat16"), (-3e38, "f4")])
def test_large_equal_logits(labels, value, dtype):
    assert_hard_case(loss(jnp.full(2, value, dtype), labels), 0.693147)


def test_many_classes_in_float16():
    assert_hard_case(loss(jnp.zeros(70_000, jnp.float16), 0), 11.15625)


@pytest.mark.parametrize("labels", [1, [0.0, 1.0, 0.0]])
def test_an_impossible_class_changes_nothing(labels):
    logits = jnp.array([-inf, 0, 0])
    assert_hard_case(loss(logits, labels), 0.693147)
    for derivative in (jax.jacfwd, jax.grad):
        assert_hard_case(derivative(loss)(logits, labels), [0, -0.5, 0.5])
    assert jnp.isfinite(jax.hessian(loss)(logits, labels)).all()


@FIRST_CLASS
@pytest.mark.parametrize(
    ("logits", "value", "gradient"),
    [([inf, 0], 0, [0, 0]), ([0, inf], inf, [-1, 1]), ([-inf, 0], inf, [-1, 1])],
)
def test_infinite_logits_give_the_limit(labels, logits, value, gradient):
    assert_array_equal(loss(logits, labels), value)
    assert_array_equal(jax.grad(loss)(jnp.array(logits), labels), gradient)


@pytest.mark.parametrize(
    ("logits", "labels", "options", "message"),
    [
        ([1, 2, 3], -1, {}, "ids from 0 to 2"),
        ([1, 2, 3], 3, {"class_weights": np.ones(3), "label_smoothing": 1.0}, "ids from 0 to 2"),
        ([1, 2, 3], [1.5, -0.5, 0], {}, "never negative"),
        ([1, 2, 3], 0, {"label_smoothing": -0.1}, "`label_smoothing` must be from 0 to 1"),
        ([1, 2, 3], 0, {"z_loss": -0.1}, "`z_loss` at least 0"),
        ([-inf, -inf], 0, {}, "only -inf"),
    ],
)
def test_wrong_values_give_nan_and_a_message(logits, labels, options, message):
    def total(logits):
        return jax.vmap(lambda x: loss(x, labels, **options))(logits[None]).sum()

    error, results = jax.jit(checkify.checkify(jax.value_and_grad(total)))(jnp.array(logits, "f4"))
    assert all(jnp.isnan(result).all() for result in results)
    assert message in error.get()


def test_a_wrong_label_spoils_only_its_row():
    gradient = jax.grad(lambda x: loss(x, [0, 7], reduction="sum"))(normal(2, 3))
    assert_array_equal(jnp.isnan(gradient), [[False] * 3, [True] * 3])


def test_checkify_reports_from_inside_scan_and_checkpoint():
    def scanned(labels):
        return jax.lax.map(jax.checkpoint(lambda label: loss(jnp.zeros(3), label)), labels)

    assert checkify.checkify(scanned)(jnp.array([0, 2]))[0].get() is None
    assert "ids from 0 to 2" in checkify.checkify(scanned)(jnp.array([0, 3]))[0].get()


@pytest.mark.parametrize("junk", [-inf, inf, nan])
@pytest.mark.parametrize("reduction", ["sum", "mean", "weighted_mean"])
def test_ignored_rows_add_nothing(junk, reduction):
    def total(x):
        return loss(x, [-100, -100], ignore_index=-100, reduction=reduction, z_loss=0.1)

    value, gradient = jax.value_and_grad(total)(jnp.full((2, 3), junk))
    assert value == 0
    assert not gradient.any()


def test_narrow_and_scalar_labels():
    logits = normal(2, 300)
    expected = reference(logits, np.array([156, 156]))
    assert_close(loss(logits, np.full(2, 156, np.uint8), ignore_index=-100), expected)
    assert_close(loss(logits, 156), expected)
    assert_close(loss(logits, np.eye(300, dtype=int)[[156, 156]]), expected)


def test_smoothing_has_a_gradient_at_zero():
    logits = normal(4)
    slope = reference(logits, 1, label_smoothing=1.0) - reference(logits, 1)
    assert_close(jax.grad(lambda s: loss(logits, 1, label_smoothing=s))(0.0), slope)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("split_weights", [False, True])
def test_classes_and_batch_split_across_devices(soft, split_weights):
    logits, weights = 5 * normal(4, 6), 1 + normal(6) ** 2
    labels = np.abs(normal(4, 6, seed=1)) if soft else np.array([0, 5, 3, 2])

    def total(logits, labels, weights, **names):
        options = {"label_smoothing": 0.1, "z_loss": 0.01, "reduction": "weighted_mean"}
        return loss(logits, labels, class_weights=weights, **options, **names)

    sharded = jax.shard_map(
        lambda *args: total(*args, axis_name="data", class_axis_name="model"),
        mesh=mesh((2, 2), ("data", "model")),
        in_specs=(
            P("data", "model"),
            P("data", "model") if soft else P("data"),
            P("model") if split_weights else P(),
        ),
        out_specs=P(),
    )
    ours, expected = (jax.jit(jax.value_and_grad(f, (0, 2))) for f in (sharded, total))
    assert_close(ours(logits, labels, weights), expected(logits, labels, weights))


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
