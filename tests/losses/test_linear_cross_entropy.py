"""Blocks of classes. The GPU's blocks of tokens are in `tests/tuning/test_token_blocks.py`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental import checkify
from numpy import inf

import fnops
from tests.losses.support import head_gradients, numerical_gradients
from tests.reference import losses as reference
from tests.support import assert_close, assert_close_normwise, normal, seeds, value_and_pullback

HEAD = normal(6, 4), normal(4, 12, seed=1), normal(12, seed=2)
IDS = np.array([0, 11, 5, 3, 8, 9])


def loss(head, labels=IDS, chunk_size=5, **options):
    hidden, kernel, bias = head
    return fnops.linear_cross_entropy(
        hidden, kernel, labels, bias=bias, chunk_size=chunk_size, **options
    )


def true_loss(head, labels=IDS, **options):
    return reference.linear_cross_entropy(*head[:2], labels, bias=head[2], **options)


@functools.partial(jax.jit, static_argnames="chunk_size")
def value_and_gradients(head, labels, cotangent, **options):
    value, pullback = jax.vjp(lambda head: loss(head, labels, **options), head)
    return value, pullback(cotangent)[0]


def check_against_the_reference(rows, classes, chunk_size, smoothing, seed):
    head = 3 * normal(*rows, 5, seed=seed), normal(5, classes), normal(classes, seed=1)
    labels = np.random.default_rng(seed).integers(-1, classes, rows)
    cotangent = normal(*rows, seed=seed + 1)
    options = {"label_smoothing": smoothing, "z_loss": smoothing / 9}
    value, gradients = value_and_gradients(
        head, labels, cotangent, chunk_size=chunk_size, ignore_index=-1, **options
    )
    assert_close(value, true_loss(head, labels, ignore_index=-1, **options))
    expected = head_gradients(head, labels, cotangent * (labels != -1), **options)
    assert_close_normwise(gradients, expected, 3e-5)


smoothings = st.sampled_from([0.0, 0.2])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "classes", "chunk_size"), [((), 1, 64), ((4,), 2, 1), ((2, 1, 3), 7, 3)]
)
@given(smoothing=smoothings, seed=seeds)
def test_any_shape_and_chunk(rows, classes, chunk_size, smoothing, seed):
    check_against_the_reference(rows, classes, chunk_size, smoothing, seed)


@pytest.mark.gpu
@pytest.mark.also_under("gpu", "reference")
@settings(max_examples=3)
@given(smoothing=smoothings, seed=seeds)
def test_default_blocks(smoothing, seed):
    """Both a CPU and a GPU take several blocks, of which the last overlaps."""
    check_against_the_reference((2,), 1100, None, smoothing, seed)


@pytest.mark.gpu
@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize("probabilities", [False, True])
def test_a_soft_cap_and_class_weights(probabilities):
    keep = np.arange(6) != 2
    learned = {"head": HEAD, "soft_cap": 2.0, "class_weights": 0.1 + normal(12) ** 2, "z_loss": 0.1}
    options = {"label_smoothing": 0.2, "where": keep, "reduction": "weighted_mean"}
    spoiled = learned | {"head": (np.where(keep[:, None], HEAD[0], np.nan), *HEAD[1:])}
    if probabilities:
        learned["labels"] = normal(6, 12, seed=3) ** 2 + 0.01
        spoiled["labels"] = np.where(keep[:, None], learned["labels"], np.nan)
    value, gradients = value_and_pullback(lambda x: loss(**x, **options), spoiled, 1)
    assert_close(value, true_loss(**learned, **options))
    expected = numerical_gradients(lambda x: true_loss(**x, **options), learned)
    assert_close_normwise(gradients, expected, 1e-4)


@pytest.mark.parametrize(
    ("logits", "labels"),
    [
        ([0, -5, 0, 0, 60], [0, 0, 0, 0, 1]),
        ([30, 0, 0, 0, 0], [1, 0, 0, 1e-12, 0]),
        ([-inf, -inf, 1, 0, -inf], [0, 0, 0.5, 0.5, 0]),
        ([-inf, -inf, 1, 0, -inf], [0.5, 0, 0.5, 0, 0]),
        ([1, 2, 3, 4, 5], [0, 0, -1, 2, 0]),
    ],
)
def test_the_hard_cases_of_probabilities(logits, labels):
    head, labels = (
        (np.ones(1, "f4"), np.zeros((1, 5), "f4"), np.float32(logits)),
        np.float32(labels),
    )
    value, gradients = value_and_gradients(head, labels, np.float32(1), chunk_size=2)
    expected = jax.device_get(softmax_value_and_gradient(head[2], labels))
    assert_close((value, gradients[2]), expected)


softmax_value_and_gradient = jax.jit(jax.value_and_grad(fnops.softmax_cross_entropy))


@pytest.mark.gpu
@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize(
    ("logits", "label"),
    [
        ([21, 0, 0, 0, 0], 0),
        ([0, -5, 0, 0, 60], 4),
        ([1e8] * 5, 1),
        ([-inf, -inf, 0, 0, 0], 2),
        ([-1e30, 1e30, 0, 0, 0], 0),
        ([inf, 0, 1, 0, 0], 0),
        ([1, 2, 3, 4, 5], -1),
        ([1, 2, 3, 4, 5], 5),
        ([-inf] * 5, 0),
    ],
)
def test_the_hard_cases_of_softmax_cross_entropy(logits, label):
    head = np.ones(1, "f4"), np.zeros((1, 5), "f4"), np.float32(logits)
    value, (dhidden, dkernel, dbias) = value_and_gradients(head, label, np.float32(1), chunk_size=2)
    with fnops.implementation("auto"):
        expected, dlogits = jax.device_get(softmax_value_and_gradient(head[2], label))
    assert_close((value, dkernel, dbias), (expected, dlogits[None], dlogits))
    assert_close(dhidden, head[1] @ dlogits)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_accumulates_in_float32(dtype):
    head = normal(6, 64), normal(64, 3000, seed=1) / 8, normal(3000)
    head = tuple(x.astype(jnp.dtype(dtype)) for x in head)
    value, gradients = value_and_gradients(head, IDS, normal(6), chunk_size=8)
    hidden, kernel, bias = (x.astype(np.float64) for x in head)
    logits = hidden @ kernel + bias
    assert_close(value, np.logaddexp.reduce(logits, -1) - logits[np.arange(6), IDS])
    assert [g.dtype for g in gradients] == [dtype] * 3
    expected = head_gradients(head, IDS, normal(6))
    assert_close_normwise(gradients, expected, float(jnp.finfo(dtype).eps))


@pytest.mark.gpu
def test_classes_split_over_an_axis():
    options = {"label_smoothing": 0.1, "z_loss": 0.01}
    shard_loss = functools.partial(loss, chunk_size=4, class_axis_name="model", **options)

    def split_loss(head):
        shards = head[0], head[1].reshape(4, 2, 6), head[2].reshape(2, 6)
        return jax.vmap(shard_loss, ((None, 1, 0),), axis_name="model")(shards)[0]

    value, gradients = value_and_pullback(split_loss, HEAD, normal(6))
    assert_close(value, true_loss(HEAD, **options))
    assert_close_normwise(gradients, head_gradients(HEAD, IDS, normal(6), **options))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "batched",
    [
        "kernel",
        pytest.param("labels", marks=pytest.mark.extended),
        pytest.param("bias", marks=pytest.mark.extended),
        pytest.param("hidden labels", marks=pytest.mark.extended),
    ],
)
def test_vmap_over_some_arguments(batched):
    axes = [0 if name in batched else None for name in ("hidden", "kernel", "bias", "labels")]
    first, others = (*HEAD, IDS), (*(-x for x in HEAD), IDS[::-1])
    second = [x if axis is None else y for x, y, axis in zip(first, others, axes, strict=True)]
    *head, labels = (
        x if axis is None else np.stack([x, y])
        for x, y, axis in zip(first, second, axes, strict=True)
    )
    cotangents, mapped = normal(2, 6), jax.vmap(loss, (axes[:3], axes[3]))
    values, gradients = value_and_pullback(lambda head: mapped(head, labels), head, cotangents)

    assert_close(values, [true_loss(call[:3], call[3]) for call in (first, second)])
    apart = [
        head_gradients(call[:3], call[3], cotangent)
        for call, cotangent in zip((first, second), cotangents, strict=True)
    ]
    for gradient, axis, *parts in zip(gradients, axes[:3], *apart, strict=True):
        assert_close_normwise(gradient, sum(parts) if axis is None else np.stack(parts))


def temporary_bytes(tokens, transform=lambda loss: loss, argnums=(0, 1), classes=32000):
    shapes = jax.ShapeDtypeStruct((*tokens, 256), "f4"), jax.ShapeDtypeStruct((256, classes), "f4")
    loss = transform(fnops.linear_cross_entropy)
    program = jax.value_and_grad(lambda x, w, labels: loss(x, w, labels).mean(), argnums)
    lowered = jax.jit(program).lower(*shapes, jax.ShapeDtypeStruct(tokens, "i4"))
    return lowered.compile().memory_analysis().temp_size_in_bytes


LOGITS_BYTES = 4096 * 32000 * 4  # optax holds two such arrays.


def test_memory_is_far_below_that_of_the_logits():
    assert temporary_bytes((4096,)) < LOGITS_BYTES / 10


@pytest.mark.extended
def test_memory_does_not_grow_with_tokens_times_classes():
    tenfold = temporary_bytes((10, 4096))
    assert tenfold < 6 * 40960 * 256 * 4  # That is a few arrays of the size of `hidden`.
    assert temporary_bytes((10, 4096), classes=320_000) < 1.01 * tenfold
    assert temporary_bytes((4, 1024), lambda loss: jax.vmap(loss, (0, None, 0))) < LOGITS_BYTES / 4
    assert temporary_bytes((4096,), argnums=0) < LOGITS_BYTES / 10


def test_no_tokens():
    assert loss((HEAD[0][:0], *HEAD[1:]), IDS[:0], chunk_size=None, reduction="mean").item() == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": HEAD[1].T}, r"`hidden` has shape .* needs `.T`"),
        ({"bias": np.ones(4)}, r"`bias` has shape \(4,\)"),
        ({"labels": IDS * 1.0}, r"`labels` .* pass `labels.astype\(int\)`"),
        ({"labels": IDS[:, None]}, r"`labels` has shape \(6, 1\)"),
        ({"chunk_size": 0}, "`chunk_size` is 0"),
    ],
)
def test_mistakes(change, message):
    with pytest.raises((ValueError, TypeError), match=f"^linear_cross_entropy: {message}"):
        fnops.linear_cross_entropy(**{"hidden": HEAD[0], "kernel": HEAD[1], "labels": IDS} | change)


@pytest.mark.extended
def test_checkify_finds_no_nan_or_bad_index():
    checked = checkify.checkify(jax.grad(lambda head: loss(head).sum()), checkify.all_checks)
    assert jax.jit(checked)(HEAD)[0].get() is None
