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
from tests.loops.support import assert_matches_vmap
from tests.support import assert_close, mesh, normal, quick_jit

PARAMS = {"bias": normal(12), "kernel": normal(8, 12, seed=1) / 3, "table": normal(5, 8, seed=2)}
X, IDS = normal(8, 2, 8, seed=3), np.arange(16).reshape(8, 2) % 5


def loss(params, x, ids):
    return jnp.sin((x * params["table"][ids]) @ params["kernel"] + params["bias"][None]).sum()


def clipped(*batch, where=None, **options):
    return quick_jit(fnops.clipped_grad(loss, 3.0, **options))(PARAMS, *batch, where=where)


@pytest.mark.parametrize(("count", "chunk_size"), [(1, None), (1, 4), (7, 1), (7, 3), (8, 4)])
def test_any_batch_and_chunk(count, chunk_size):
    assert_matches_vmap(loss, PARAMS, X[:count], IDS[:count], chunk_size=chunk_size)


def test_an_empty_batch():
    total, info = clipped(X[:0], IDS[:0], where=np.zeros(0, bool), chunk_size=2)
    assert_close(total, jax.tree.map(np.zeros_like, PARAMS))
    assert info.losses.shape == info.norms.shape == (0,)
    assert fnops.per_example_grad(loss)(PARAMS, X[:0], IDS[:0])["kernel"].shape == (0, 8, 12)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_masked_and_broken_examples_add_nothing(bad):
    x, keep, good = X.copy(), np.arange(8) > 1, np.array([2, 3, 4, 6, 7])
    x[[0, 5], 0, 0] = bad
    total, info = clipped(x, IDS, where=keep, chunk_size=4)
    expected, alone = clipped(X[good], IDS[good])
    assert_close(
        (total, info.norms[good], info.losses[good]), (expected, alone.norms, alone.losses)
    )
    assert info.norms[:2].tolist() == info.losses[:2].tolist() == [0, 0]
    assert not np.isfinite(info.norms[5])


def test_a_factor_alone_can_be_broken():
    x = np.float32([[1, 2], [np.inf, 0], [np.nan, 1], [3e30, 0]])
    total, info = fnops.clipped_grad(lambda w, x: 1e10 * (x @ w).sum(), 1.0)(np.ones((2, 4)), x)
    assert np.isfinite(info.norms).tolist() == [True, False, False, False]
    assert_close(total, np.outer([1, 2], np.ones(4)) / 20**0.5)


def test_a_masked_example_reaches_no_derivative():
    def outer(params, x, ids, where):
        return fnops.tree.norm(fnops.clipped_grad(loss, 3.0)(params, x, ids, where=where)[0])

    gradient, keep = quick_jit(jax.grad(outer)), np.arange(8) > 2
    spoiled = np.where(keep[:, None, None], X, np.nan)
    assert_close(gradient(PARAMS, spoiled, IDS, keep), gradient(PARAMS, X[3:], IDS[3:], True), 1e-4)


def test_aux_and_per_example_keys():
    def noisy(w, x, key):
        noise = jax.random.normal(key, x.shape)
        return jnp.sum((x + noise) * w), {"noise": noise}

    batch = X[:, 0], jax.random.split(jax.random.key(0), 8)
    gradients, aux = fnops.per_example_grad(noisy, has_aux=True, chunk_size=3)(np.ones(8), *batch)
    assert_close(gradients, X[:, 0] + aux["noise"])
    total, info = fnops.clipped_grad(noisy, np.inf, has_aux=True, chunk_size=3)(
        np.ones(8), *batch, where=np.arange(8) > 0
    )
    assert_close((total, info.aux), (gradients[1:].sum(0), aux["noise"].at[0].set(0)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("chunk_size", [None, 1])
def test_half_precision_accumulates_in_float32(dtype, chunk_size):
    params, x = [jnp.ones((4, 4), dtype), jnp.ones(4, dtype)], jnp.full((4096, 4), 300, dtype)
    clip = fnops.clipped_grad(
        lambda p, x: jnp.sum(x @ p[0] + x * p[1]), 20**0.5, chunk_size=chunk_size
    )
    total, info = clip(params, x)
    assert [leaf.dtype for leaf in total] == [dtype] * 2
    assert all((leaf == 4096).all() for leaf in total)
    assert_close(info.norms, np.full(4096, 300 * 20**0.5))


def test_complex_weights():
    w, x = normal(3, 4) + 1j * normal(3, 4, seed=1), normal(5, 3, seed=2)

    def power(w, x):
        return jnp.sum(jnp.abs(x @ w) ** 2)

    gradients = jax.vmap(jax.grad(power), (None, 0))(w, x)
    total, info = fnops.clipped_grad(power, 1e-3)(w, x)
    assert_close(info.norms, np.linalg.norm(gradients, axis=(1, 2)))
    assert np.allclose(total, (gradients * 1e-3 / info.norms[:, None, None]).sum(0), atol=1e-8)


def test_a_negative_limit_gives_nan():
    assert np.isnan(fnops.clipped_grad(loss, -1.0)(PARAMS, X, IDS)[0]["kernel"]).all()


@pytest.mark.parametrize("check_vma", [True, False])
def test_each_shard_keeps_its_own_examples(check_vma):
    def local(params, x, ids, keep):
        clip = functools.partial(fnops.clipped_grad, loss, 3.0, chunk_size=1)
        own = jax.tree.map(lambda g: g[None], clip()(params, x, ids, where=keep)[0])
        return (
            clip(axis_name="data")(params, x, ids, where=keep)[0],
            own,
            fnops.per_example_grad(loss)(params, x, ids),
        )

    specs, keep = (P(), P("data"), P("data"), P("data")), np.arange(8) > 2
    sharded = jax.shard_map(
        local, mesh=mesh(), in_specs=specs, out_specs=specs[:3], check_vma=check_vma
    )
    total, own, gradients = quick_jit(sharded)(PARAMS, X, IDS, keep)
    assert_close(total, clipped(X, IDS, where=keep)[0])
    assert_close(jax.tree.map(lambda g: g[3], own), clipped(X[6:], IDS[6:])[0])
    assert_close(gradients, jax.vmap(jax.grad(loss), (None, 0, 0))(PARAMS, X, IDS))


def test_norms_span_a_weight_that_is_split_across_shards():
    specs = {"bias": P("model"), "kernel": P(None, "model"), "table": P()}
    clip = fnops.clipped_grad(lambda *a: lax.psum(loss(*a), "model"), 3.0, axis_name="data")
    devices = mesh((2, 2), ("data", "model"))
    sharded = jax.shard_map(
        clip, mesh=devices, in_specs=(specs, P("data"), P("data")), out_specs=(specs, P("data"))
    )
    assert_close(quick_jit(sharded)(PARAMS, X, IDS), clipped(X, IDS))


def test_weights_on_an_explicit_mesh():
    specs = {"bias": P("model"), "kernel": P(None, "model"), "table": P()}
    with jax.set_mesh(mesh((4,), ("model",), jax.sharding.AxisType.Explicit)):
        total, info = fnops.clipped_grad(loss, 3.0)(jax.device_put(PARAMS, specs), X, IDS)
    assert total["kernel"].sharding.spec == specs["kernel"]
    assert_close((total, info), clipped(X, IDS))


def test_a_loss_is_compiled_once_and_not_kept_alive():
    def own(params, x, ids):
        return loss(params, x, ids)

    fnops.clipped_grad(own, 1.0)(PARAMS, X, IDS)
    with jax.no_tracing(True):
        fnops.clipped_grad(own, 2.0)(PARAMS, X, IDS)
    reference = weakref.ref(own)
    del own
    gc.collect()
    assert reference() is None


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
        clipped(X, IDS, where=np.ones((8, 1), bool))


def test_a_loss_with_a_callback_under_vmap():
    def logged(params, x, ids):
        io_callback(lambda _: None, None, ids)
        return loss(params, x, ids)

    run = jax.vmap(fnops.clipped_grad(logged, 3.0), (None, 0, 0))
    total, _ = quick_jit(run)(PARAMS, X[None], IDS[None])
    assert_close(jax.tree.map(lambda g: g[0], total), clipped(X, IDS)[0])
