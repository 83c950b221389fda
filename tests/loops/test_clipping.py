import functools
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import io_callback

import fnops
from tests.loops.support import assert_clipped_sum, by_vmap, forms, one_implementation  # noqa: F401
from tests.support import assert_close, assert_close_normwise, mesh, normal, quick_jit

PARAMS = {"bias": normal(12), "kernel": normal(8, 12, seed=1) / 3, "table": normal(5, 8, seed=2)}
X, IDS = normal(8, 2, 8, seed=3), np.arange(16).reshape(8, 2) % 5


def loss(params, x, ids):
    return jnp.sin((x * params["table"][ids]) @ params["kernel"] + params["bias"][None]).sum()


def chunked(x, where, max_norm=3.0):
    """One program for many tests: two chunks and a remainder, with a mask."""
    return fnops.clipped_grad(loss, max_norm, chunk_size=3)(PARAMS, x, IDS, where=where)


def check_total(total, keep=True):
    _, norms, grads = by_vmap(loss, PARAMS, X, IDS)
    assert_clipped_sum(total, grads, norms, 3.0, keep, rtol=1e-5)


def check_info(info, examples=slice(None)):
    losses, norms, _ = by_vmap(loss, PARAMS, X, IDS)
    assert_close(np.asarray(info.norms)[examples], norms[examples])
    assert_close_normwise(np.asarray(info.losses)[examples], losses[examples])


@pytest.mark.parametrize(("count", "chunk_size"), [(1, 4), (8, 4)])
def test_a_batch_smaller_than_a_chunk_or_a_multiple_of_it(count, chunk_size):
    clip = fnops.clipped_grad(loss, 3.0, chunk_size=chunk_size)
    total, info = clip(PARAMS, X[:count], IDS[:count])
    check_total(total, np.arange(8) < count)
    check_info(info, slice(count))


@pytest.mark.also_under("gpu", "reference")
def test_limits_masks_and_broken_examples():
    _, norms, grads = by_vmap(loss, PARAMS, X, IDS)
    for max_norm in 0.0, float(np.median(norms)), np.inf:
        total, info = chunked(X, np.ones(8, bool), max_norm)
        assert_clipped_sum(total, grads, norms, max_norm, rtol=1e-5)
        check_info(info)
    assert np.isnan(np.asarray(chunked(X, np.ones(8, bool), -1.0)[0]["kernel"])).all()

    for bad in np.nan, np.inf:
        x, keep = X.copy(), np.arange(8) > 1
        x[[0, 5], 0, 0] = bad
        total, info = chunked(x, keep)
        good = keep & (np.arange(8) != 5)
        check_total(total, good)
        check_info(info, good)
        assert info.norms.tolist()[:2] == info.losses.tolist()[:2] == [0, 0]
        assert not np.isfinite(info.norms.tolist()[5])


def test_the_reference_factors_nothing():
    with fnops.implementation("reference"):
        assert set(forms(loss, PARAMS, X, IDS).values()) == {"materialized"}
        norms = fnops.per_example_grad_norm(loss)(PARAMS, X, IDS)
    assert_close(norms, by_vmap(loss, PARAMS, X, IDS)[1])


@pytest.mark.also_under("gpu", "reference", extended=True)
def test_an_empty_batch_or_no_weights():
    clip = fnops.clipped_grad(loss, 3.0, chunk_size=2)
    total, info = clip(PARAMS, X[:0], IDS[:0], where=np.zeros(0, bool))
    assert_close(total, jax.tree.map(np.zeros_like, PARAMS))
    assert info.losses.shape == info.norms.shape == (0,)
    grads = jax.eval_shape(fnops.per_example_grad(loss), PARAMS, X[:0], IDS[:0])
    assert grads["kernel"].shape == (0, 8, 12)
    assert_close(fnops.per_example_grad_norm(lambda _, x: x.sum())({}, X), np.zeros(8))


@pytest.mark.also_under("gpu", extended=True)
def test_a_factor_alone_can_be_broken():
    x = np.float32([[1, 2], [np.inf, 0], [np.nan, 1], [3e30, 0]])
    total, info = fnops.clipped_grad(lambda w, x: 1e10 * (x @ w).sum(), 1.0)(np.ones((2, 4)), x)
    assert np.isfinite(np.asarray(info.norms)).tolist() == [True, False, False, False]
    assert_close(total, np.outer([1, 2], np.ones(4)) / 20**0.5)


def test_a_masked_example_reaches_no_derivative():
    def outer(w, x):
        clip = fnops.clipped_grad(lambda w, x: jnp.sin(x @ w).sum(), 3.0)
        return jnp.sum(clip(w, x, where=keep)[0] ** 2)

    gradient, keep = quick_jit(jax.grad(outer)), np.arange(8) > 2
    expected = np.asarray(gradient(PARAMS["kernel"], X))
    assert np.isfinite(expected).all()
    assert_close(gradient(PARAMS["kernel"], np.where(keep[:, None, None], X, np.nan)), expected, 0)


def test_aux_and_per_example_keys():
    def noisy(w, x, key):
        noise = jax.random.uniform(key, x.shape)
        return jnp.sum((x + noise) * w), {"noise": noise}

    @quick_jit
    def run(w, x, keep):
        batch, options = (x, jax.random.split(jax.random.key(0), 8)), {"has_aux": True}
        return (
            fnops.per_example_grad(noisy, chunk_size=3, **options)(w, *batch),
            fnops.clipped_grad(noisy, np.inf, chunk_size=4, **options)(w, *batch, where=keep),
        )

    x, keep = abs(X[:, 0]), np.arange(8) > 0
    (grads, aux), (total, info) = jax.device_get(run(np.ones(8), x, keep))
    assert_close(grads, x + aux["noise"])
    assert_close((total, info.aux), (grads[1:].sum(0), aux["noise"] * keep[:, None]))


@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize(("dtype", "chunk_size"), [("bfloat16", 1), ("float16", None)])
def test_half_precision_accumulates_in_float32(dtype, chunk_size):
    dtype = jnp.dtype(dtype)
    params, x = [np.ones((4, 4), dtype), np.ones(4, dtype)], np.full((4096, 4), 300, dtype)
    clip = fnops.clipped_grad(
        lambda p, x: jnp.sum(x @ p[0] + x * p[1]), 20**0.5, chunk_size=chunk_size
    )
    total, info = jax.device_get(clip(params, x))
    assert [leaf.dtype for leaf in total] == [dtype] * 2
    assert all((leaf == 4096).all() for leaf in total)
    assert_close(info.norms, np.full(4096, 300 * 20**0.5))


@pytest.mark.also_under("reference", extended=True)
def test_complex_weights():
    w, x = normal(3, 4) + 1j * normal(3, 4, seed=1), normal(5, 3, seed=2)
    grads = 2 * x[:, :, None] * (x @ w).conj()[:, None]
    norms = np.linalg.norm(grads, axis=(1, 2))
    total, info = fnops.clipped_grad(lambda w, x: jnp.sum(jnp.abs(x @ w) ** 2), 1e-3)(w, x)
    assert_close(info.norms, norms)
    assert np.allclose(total, (grads * 1e-3 / norms[:, None, None]).sum(0), atol=1e-8)


def check_shards(check_vma):
    def local(params, x, ids, keep):
        clip = functools.partial(fnops.clipped_grad, loss, 3.0, chunk_size=1)
        shard_total = clip()(params, x, ids, where=keep)[0]
        return (
            clip(axis_name="data")(params, x, ids, where=keep)[0],
            jax.tree.map(lambda g: g[None], shard_total),
            fnops.per_example_grad(loss)(params, x, ids),
        )

    specs, keep = (P(), P("data"), P("data"), P("data")), np.arange(8) > 2
    sharded = jax.shard_map(
        local, mesh=mesh(), in_specs=specs, out_specs=specs[:3], check_vma=check_vma
    )
    total, shard_totals, grads = jax.device_get(quick_jit(sharded)(PARAMS, X, IDS, keep))
    check_total(total, keep)
    check_total(jax.tree.map(lambda g: g[3], shard_totals), np.arange(8) >= 6)
    assert_close_normwise(grads, by_vmap(loss, PARAMS, X, IDS)[2])


@pytest.mark.also_under("gpu", "reference", extended=True)
def test_each_shard_keeps_its_own_examples():
    check_shards(check_vma=True)


@pytest.mark.extended
def test_each_shard_keeps_its_own_examples_without_check_vma():
    check_shards(check_vma=False)


SPLIT_WEIGHTS = {"bias": P("model"), "kernel": P(None, "model"), "table": P()}


@pytest.mark.also_under("gpu", "reference", extended=True)
def test_norms_span_a_weight_that_is_split_across_shards():
    sharded = jax.shard_map(
        fnops.clipped_grad(lambda *a: lax.psum(loss(*a), "model"), 3.0, axis_name="data"),
        mesh=mesh((2, 2), ("data", "model")),
        in_specs=(SPLIT_WEIGHTS, P("data"), P("data")),
        out_specs=(SPLIT_WEIGHTS, P("data")),
    )
    total, info = quick_jit(sharded)(PARAMS, X, IDS)
    check_total(total)
    check_info(info)


@pytest.mark.also_under("gpu", "reference", extended=True)
def test_weights_on_an_explicit_mesh():
    with jax.set_mesh(mesh((4,), ("model",), jax.sharding.AxisType.Explicit)):
        total, info = fnops.clipped_grad(loss, 3.0)(jax.device_put(PARAMS, SPLIT_WEIGHTS), X, IDS)
    assert total["kernel"].sharding.spec == SPLIT_WEIGHTS["kernel"]
    check_total(total)
    check_info(info)


def test_a_loss_is_compiled_once_and_not_kept_alive():
    def local_loss(w, x):
        return w @ x

    w, x = X[0, 0], X[:, 0]
    fnops.clipped_grad(local_loss, 1.0)(w, x)
    with jax.no_tracing(True):
        fnops.clipped_grad(local_loss, 2.0)(w, x)
    weak_loss = weakref.ref(local_loss)
    del local_loss
    gc.collect()
    assert weak_loss() is None


@fnops.implementation("auto")
def temporary_bytes(function, *shapes):
    lowered = jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, "f4") for shape in shapes))
    return lowered.compile().memory_analysis().temp_size_in_bytes


def test_factored_gradients_are_never_built():
    clip = fnops.clipped_grad(lambda w, x: jnp.sin(x @ w).sum(), 1.0)
    assert temporary_bytes(clip, (1024, 1024), (256, 4, 1024)) < 8 * 1024 * 1024 * 4


def test_the_fallback_is_chunked_by_default():
    clip = fnops.clipped_grad(lambda w, x: jnp.sin(x @ jnp.sin(w * x[0])).sum(), 1.0)
    assert temporary_bytes(clip, (1024, 1024), (1000, 1024)) < 100 * 1024 * 1024 * 4


@pytest.mark.parametrize(
    "make", [fnops.per_example_grad, fnops.per_example_grad_norm, fnops.clipped_grad]
)
def test_mistakes(make):
    def fails(message, function=loss, params=PARAMS, batch=(X, IDS), **options):
        limit = [1.0] * (make is fnops.clipped_grad)
        with pytest.raises((ValueError, TypeError), match=f"^{make.__name__}: {message}"):
            make(function, *limit, **options)(params, *batch)

    fails(r"`loss` returns shape \(2, 8\); it sees one example", lambda p, x, ids: x)
    fails("`loss` returns a tuple", lambda p, x, ids: (0.0, x))
    fails("`loss` is a float", 1.0)
    fails(r"`batch` has shape \(7, 2\) at '1', but \(8, 2, 8\) at '0'", batch=(X, IDS[1:]))
    fails(r"`batch` has shape \(\) at '1'", batch=(X, 3))
    fails("`batch` holds no arrays", batch=())
    fails("`chunk_size` is 0; pass at least 1", chunk_size=0)
    fails("`params` holds no float arrays", params=IDS)


def test_a_mask_that_does_not_fit():
    with pytest.raises(ValueError, match=r"^clipped_grad: `where` of shape \(8, 1\)"):
        chunked(X, np.ones((8, 1), bool))


def test_a_loss_with_a_callback_under_vmap():
    """Under "auto", the callback must stay out of the branch that chooses the platform."""
    seen = []

    def logged(w, x):
        io_callback(seen.append, None, x)
        return w @ x

    x = np.float32([[[0, 8], [0.5, 0]]])
    with fnops.implementation("auto"):
        total, _ = quick_jit(jax.vmap(fnops.clipped_grad(logged, 1.0), (None, 0)))(x[0, 0], x)
    jax.effects_barrier()
    assert_close(total, [[0.5, 1]])
    assert len(seen) == 2
