"""The GPU's `linear_cross_entropy` under a reduction, against the loss on whole logits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import fnops
from tests.reference import losses as reference
from tests.support import assert_close, normal, value_and_pullback

ROWS = 3, 701
HEAD = normal(*ROWS, 4), normal(4, 9, seed=1), normal(9, seed=2)
IDS = np.random.default_rng(0).integers(0, 9, ROWS)


def loss(name, head, labels=IDS, reduction="mean", **options):
    with fnops.implementation(name):
        return fnops.linear_cross_entropy(
            *head[:2], labels, bias=head[2], reduction=reduction, **options
        )


def both(function, inputs):
    names = "gpu", "reference"
    return [value_and_pullback(functools.partial(function, name), inputs, 0.5) for name in names]


def test_the_gradients_take_three_products():
    def products(**options):
        gradient = jax.value_and_grad(lambda head: loss("gpu", head, **options))
        return jax.jit(gradient).lower(HEAD).as_text().count("stablehlo.dot_general")

    assert (products(), products(chunk_size=5)) == (3, 4)


@pytest.mark.parametrize("reduction", ["sum", "mean", "weighted_mean"])
def test_masks_weights_and_the_gradients_of_every_argument(reduction):
    keep = normal(3, 701, seed=3) > -1
    options = {"where": keep, "ignore_index": 2, "reduction": reduction}

    def function(name, inputs):
        return loss(name, inputs[0], **inputs[1], **options)

    head = np.where(keep[..., None], HEAD[0], np.nan), *HEAD[1:]
    learned = {"weights": normal(3, 1) ** 2, "label_smoothing": 0.1, "z_loss": 0.01}
    ours, plain = both(function, (head, learned))
    assert_close(ours, plain, 3e-5)
    truth = reference.linear_cross_entropy(*HEAD[:2], IDS, bias=HEAD[2], **learned, **options)
    assert_close(ours[0], truth)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision(dtype):
    ours, plain = both(loss, [jnp.asarray(x, dtype) for x in HEAD])
    assert_close(ours[0], plain[0])
    assert [g.dtype for g in ours[1]] == [dtype] * 3
    assert_close(ours[1], plain[1], 2 * float(jnp.finfo(dtype).eps))


def test_hard_cases():
    head = np.ones((1030, 1), "f4"), np.zeros((1, 3), "f4")
    functions = [
        jax.jit(jax.value_and_grad(lambda bias, label, n=name: loss(n, (*head, bias), label)))
        for name in ("gpu", "reference")
    ]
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
        assert_close(*(f(np.float32(logits), label) for f in functions), 3e-5, atol=0)


def test_a_wrong_label_is_reported_and_spoils_only_its_row_of_hidden():
    labels = np.where(np.arange(IDS.size).reshape(ROWS) == 5, 9, IDS)
    function = jax.value_and_grad(lambda head: loss("gpu", head, labels))
    error, (value, gradients) = jax.jit(checkify.checkify(function))(HEAD)
    assert "must be ids from 0 to 8" in error.get()
    assert np.isnan(value)
    assert np.array_equal(np.isnan(gradients[0]).any(-1), labels == 9)


def temporary_bytes(transform, rows, width=64, classes=32000):
    def total(hidden, kernel, labels):
        return transform(lambda x, labels: loss("gpu", (x, kernel, None), labels))(
            hidden, labels
        ).sum()

    shapes = [((*rows, width), "f4"), ((width, classes), "f4"), (rows, "i4")]
    lowered = jax.jit(jax.grad(total, (0, 1))).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes))
    return lowered.compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("name", ["plain", "checkpoint", "scan"])
def test_memory_is_a_few_blocks(name):
    transform = {
        "plain": lambda f: f,
        "checkpoint": jax.checkpoint,
        "scan": lambda f: lambda *batch: jax.lax.map(lambda part: f(*part), batch),
    }[name]
    block = 2048 * 32000 * 4
    assert temporary_bytes(transform, (2, 16384) if name == "scan" else (16384,)) < 3.5 * block


def test_memory_under_vmap_holds_no_kernel_for_each_element():
    kernel = 1024 * 128000 * 4
    assert temporary_bytes(jax.vmap, (8, 2048), 1024, 128000) < 4 * kernel
