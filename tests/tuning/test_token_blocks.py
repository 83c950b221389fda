"""Blocks of tokens, which a reduction of a fused loss takes, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import fnops
from tests.losses.support import head_gradients, numerical_gradients
from tests.reference import losses as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    normal,
    numerical_gradient,
    value_and_pullback,
)

ROWS = 3, 701
HEAD = normal(*ROWS, 4), normal(4, 9, seed=1), normal(9, seed=2)
IDS = np.random.default_rng(0).integers(0, 9, ROWS)


def loss(head, labels=IDS, reduction="mean", **options):
    with fnops.implementation("gpu"):
        return fnops.linear_cross_entropy(
            *head[:2], labels, bias=head[2], reduction=reduction, **options
        )


def true_loss(head, reduction="mean", **options):
    return reference.linear_cross_entropy(
        *head[:2], IDS, bias=head[2], reduction=reduction, **options
    )


def test_the_gradients_take_three_products():
    def products(**options):
        gradient = jax.value_and_grad(lambda head: loss(head, **options))
        return jax.jit(gradient).lower(HEAD).as_text().count("stablehlo.dot_general")

    assert (products(), products(chunk_size=9)) == (3, 4)


@pytest.mark.gpu
def test_masks_weights_and_the_gradients_of_every_argument():
    keep, weights = normal(*ROWS, seed=3) > -1, normal(3, 1) ** 2
    options = {"where": keep, "ignore_index": 2, "reduction": "weighted_mean"}
    scalars = {"label_smoothing": 0.1, "z_loss": 0.01}
    head = np.where(keep[..., None], HEAD[0], np.nan), *HEAD[1:]
    learned = {"weights": weights, **scalars}
    value, (dhead, dlearned) = value_and_pullback(
        lambda inputs: loss(inputs[0], **inputs[1], **options), (head, learned), 0.5
    )

    assert_close(value, true_loss(HEAD, **learned, **options))
    kept_weights = weights * (keep & (IDS != 2))
    cotangent = 0.5 * kept_weights / kept_weights.sum(dtype=np.float64)
    assert_close_normwise(dhead, head_gradients(HEAD, IDS, cotangent, **scalars), 3e-5)
    for name, x in learned.items():
        expected = numerical_gradient(
            lambda x, name=name: 0.5 * true_loss(HEAD, **learned | {name: x}, **options), x
        )
        assert_close_normwise(dlearned[name], expected, 3e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.extended)])
def test_half_precision(dtype):
    head = tuple(x.astype(jnp.dtype(dtype)) for x in HEAD)
    value, gradients = value_and_pullback(loss, head, 0.5)
    assert_close(value, true_loss(head))
    assert [g.dtype for g in gradients] == [dtype] * 3
    expected = head_gradients(head, IDS, 0.5 / IDS.size)
    assert_close_normwise(gradients, expected, 2 * float(jnp.finfo(dtype).eps))


@pytest.mark.gpu
def test_hard_cases():
    head = np.ones((1030, 1), "f4"), np.zeros((1, 3), "f4")
    functions = lambda bias, label: loss((*head, bias), label), fnops.softmax_cross_entropy
    functions = [jax.jit(jax.value_and_grad(f)) for f in functions]
    for logits, label in [
        ([21, 0, 0], 0),
        ([1e8] * 3, 1),
        ([-np.inf, 0, 0], 2),
        ([-np.inf, 0, 0], 0),
        ([-1e30, 1e30, 0], 0),
        ([np.inf, 0, 1], 0),
        ([1, 2, 3], -1),
        ([-np.inf] * 3, 0),
    ]:
        assert_close(*jax.device_get([f(np.float32(logits), label) for f in functions]), 3e-5)


@pytest.mark.gpu
def test_a_wrong_label_is_reported_and_spoils_only_its_row_of_hidden():
    labels = np.where(np.arange(IDS.size).reshape(ROWS) == 5, 9, IDS)
    function = jax.value_and_grad(lambda head: loss(head, labels, reduction="sum"))
    error, (value, gradients) = jax.jit(checkify.checkify(function))(HEAD)
    assert "must be ids from 0 to 8" in error.get()
    assert np.isnan(value)
    assert np.array_equal(np.isnan(gradients[0]).any(-1), labels == 9)


def temporary_bytes(transform, rows, width=64, classes=32000):
    def total(hidden, kernel, labels):
        function = transform(lambda x, labels: loss((x, kernel, None), labels))
        return function(hidden, labels).sum()

    shapes = [((*rows, width), "f4"), ((width, classes), "f4"), (rows, "i4")]
    lowered = jax.jit(jax.grad(total, (0, 1))).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes))
    return lowered.compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    "name",
    ["plain", *(pytest.param(name, marks=pytest.mark.extended) for name in ("checkpoint", "scan"))],
)
@pytest.mark.oldest
def test_memory_is_a_few_blocks(name):
    transform = {
        "plain": lambda f: f,
        "checkpoint": jax.checkpoint,
        "scan": lambda f: lambda *batch: jax.lax.map(lambda part: f(*part), batch),
    }[name]
    block = 2048 * 32000 * 4
    assert temporary_bytes(transform, (2, 16384) if name == "scan" else (16384,)) < 3.5 * block


@pytest.mark.extended
def test_memory_under_vmap_holds_no_kernel_for_each_element():
    kernel = 1024 * 128000 * 4
    assert temporary_bytes(jax.vmap, (8, 2048), 1024, 128000) < 4 * kernel


TEACHER = normal(*ROWS, 3, seed=4), normal(3, 9, seed=5)
WITH_OPTIONS = {
    "soft cap and class weights": lambda ops, head, x: ops.linear_cross_entropy(
        *head[:2],
        IDS,
        bias=head[2],
        soft_cap=x[0],
        class_weights=x[1:],
        label_smoothing=0.1,
        reduction="weighted_mean",
    ),
    "js": lambda ops, head, x: ops.linear_distillation_loss(
        *head[:2],
        *TEACHER,
        bias=head[2],
        soft_cap=x[0],
        temperature=x[1],
        kind="js",
        where=IDS > 0,
        reduction="mean",
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "implementation"), [("soft cap and class weights", "gpu"), ("js", "auto")]
)
def test_other_losses_and_the_gradients_of_their_options(name, implementation):
    call, options = WITH_OPTIONS[name], 2 + normal(10) ** 2
    with fnops.implementation(implementation):
        value, gradients = value_and_pullback(lambda x: call(fnops, *x), (HEAD, options), 1)
    assert_close(value, call(reference, HEAD, options))

    def truth(x):  # Only a few rows of `hidden` are moved.
        hidden = np.concatenate([x[0], HEAD[0][:, 2:]], 1)
        return call(reference, (hidden, *x[1:3]), x[3])

    expected = numerical_gradients(truth, (HEAD[0][:, :2], *HEAD[1:], options))
    (dhidden, *dparams), doptions = jax.device_get(gradients)
    assert_close_normwise((dhidden[:, :2], *dparams, doptions), expected, 1e-4)


@pytest.mark.extended
@pytest.mark.parametrize(("kind", "products"), [("kl", [4, 6]), ("js", [4, 8])])
def test_the_products_of_two_heads(kind, products):
    def count(reduction):
        def total(head):
            options = {"kind": kind, "reduction": reduction}
            return fnops.linear_distillation_loss(*head, *TEACHER, **options).sum()

        with fnops.implementation("gpu"):
            lowered = jax.jit(jax.value_and_grad(total)).lower(HEAD[:2])
        return lowered.as_text().count("stablehlo.dot_general")

    assert [count("mean"), count("none")] == products
