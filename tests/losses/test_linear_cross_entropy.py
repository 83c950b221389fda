import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import P
from jax.experimental import checkify

import fnops
from tests.reference import losses as reference
from tests.support import assert_close, mesh, normal, seeds, value_and_pullback

HEAD = normal(6, 4), normal(4, 12, seed=1), normal(12, seed=2)
IDS = np.array([0, 11, 5, 3, 8, 9])


def ours(head, labels=IDS, chunk_size=5, **options):
    hidden, kernel, bias = head
    return fnops.linear_cross_entropy(
        hidden, kernel, labels, bias=bias, chunk_size=chunk_size, **options
    )


def plain(head, labels=IDS, **options):
    hidden, kernel, bias = (jnp.asarray(x, float) for x in head)
    logits = hidden @ kernel
    return fnops.softmax_cross_entropy(
        logits + jnp.broadcast_to(bias, logits.shape), labels, **options
    )


@settings(max_examples=10)
@given(
    rows=st.lists(st.integers(1, 4), max_size=3),
    classes=st.sampled_from([1, 2, 7, 300]),
    chunk_size=st.sampled_from([None, 1, 3, 64]),
    smoothing=st.sampled_from([0.0, 0.2]),
    seed=seeds,
)
def test_any_shape_and_chunk(rows, classes, chunk_size, smoothing, seed):
    head = 3 * normal(*rows, 5, seed=seed), normal(5, classes), normal(classes, seed=1)
    labels = np.random.default_rng(seed).integers(-1, classes, rows)
    options = {
        "labels": labels,
        "ignore_index": -1,
        "label_smoothing": smoothing,
        "z_loss": smoothing / 9,
    }
    cotangent = np.random.default_rng(seed).normal(size=rows)
    results = value_and_pullback(
        functools.partial(ours, chunk_size=chunk_size, **options), head, cotangent
    )
    assert_close(results[0], reference.linear_cross_entropy(*head[:2], bias=head[2], **options))
    assert_close(
        results, value_and_pullback(functools.partial(plain, **options), head, cotangent), 3e-5
    )


@pytest.mark.parametrize(
    ("logits", "label"),
    [
        ([21, 0, 0], 0),
        ([0, -5, 60], 2),
        ([1e8] * 3, 1),
        ([-np.inf, -np.inf, 0, 0], 2),
        ([-1e30, 1e30, 0], 0),
        ([np.inf, 0, 1], 0),
        ([1, 2, 3], -1),
        ([1, 2, 3], 3),
        ([-np.inf] * 3, 0),
    ],
)
def test_the_hard_cases_of_softmax_cross_entropy(logits, label):
    head = np.ones(1, "f4"), np.zeros((1, len(logits)), "f4"), np.float32(logits)
    results, expected = (
        value_and_pullback(functools.partial(f, labels=label, **k), head, 1.0)
        for f, k in ((ours, {"chunk_size": 2}), (plain, {}))
    )
    assert_close(results, expected, 1e-5, atol=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_accumulates_in_float32(dtype):
    head = [
        jnp.asarray(x, dtype) for x in (normal(6, 64), normal(64, 3000, seed=1) / 8, normal(3000))
    ]
    value, gradients = value_and_pullback(functools.partial(ours, chunk_size=8), head, normal(6))
    truth, expected = value_and_pullback(plain, [x.astype("f4") for x in head], normal(6))
    assert_close(value, truth)
    assert [g.dtype for g in gradients] == [dtype] * 3
    assert_close(gradients, expected, float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("check_vma", [True, False])
def test_tokens_and_classes_split_over_a_mesh(check_vma):
    options = {"label_smoothing": 0.1, "z_loss": 0.01, "reduction": "mean"}
    sharded = jax.shard_map(
        functools.partial(ours, chunk_size=4, axis_name="data", class_axis_name="model", **options),
        mesh=mesh((2, 2), ("data", "model")),
        in_specs=((P("data"), P(None, "model"), P("model")), P("data")),
        out_specs=P(),
        check_vma=check_vma,
    )
    expected = value_and_pullback(functools.partial(plain, **options), HEAD, 1.0)
    assert_close(value_and_pullback(lambda head: sharded(head, IDS), HEAD, 1.0), expected)


@pytest.mark.parametrize(
    "axes",
    [((0, None, None), 0), ((None, 0, None), None), ((None, None, 0), None), (None, 0)],
    ids=str,
)
def test_vmap_over_some_arguments(axes):
    head = [
        x if not axes[0] or axes[0][i] is None else np.stack([x, -x]) for i, x in enumerate(HEAD)
    ]
    labels = IDS if axes[1] is None else np.stack([IDS, IDS[::-1]])
    results = [
        value_and_pullback(
            lambda head, f=f: jax.vmap(f, axes)(head, labels), tuple(head), normal(2, 6)
        )
        for f in (ours, plain)
    ]
    assert_close(*results)


def temporary_bytes(tokens, transform=lambda loss: loss, argnums=(0, 1), classes=32000):
    shapes = jax.ShapeDtypeStruct((*tokens, 256), "f4"), jax.ShapeDtypeStruct((256, classes), "f4")
    loss = transform(fnops.linear_cross_entropy)
    both = jax.value_and_grad(lambda x, w, labels: loss(x, w, labels).mean(), argnums)
    lowered = jax.jit(both).lower(*shapes, jax.ShapeDtypeStruct(tokens, "i4"))
    return lowered.compile().memory_analysis().temp_size_in_bytes


def test_memory_does_not_grow_with_tokens_times_classes():
    logits = 4096 * 32000 * 4  # optax holds two such arrays.
    assert temporary_bytes((4096,)) < logits / 10
    tenfold = temporary_bytes(
        (10, 4096)
    )  # A few arrays the size of `hidden`, whatever the classes.
    assert tenfold < 6 * 40960 * 256 * 4
    assert temporary_bytes((10, 4096), classes=320_000) < 1.01 * tenfold
    assert temporary_bytes((4, 1024), lambda loss: jax.vmap(loss, (0, None, 0))) < logits / 4
    assert temporary_bytes((4096,), argnums=0) < logits / 10


def test_no_tokens():
    assert ours((HEAD[0][:0], *HEAD[1:]), IDS[:0], chunk_size=None, reduction="mean") == 0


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


def test_checkify_finds_no_nan_or_bad_index():
    checked = checkify.checkify(jax.grad(lambda head: ours(head).sum()), checkify.all_checks)
    assert jax.jit(checked)(HEAD)[0].get() is None
