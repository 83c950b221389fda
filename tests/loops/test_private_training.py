"""`groups`, `kind`, `dtype`, `shared` and `memory_limit`."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fnops
from tests.loops.support import by_vmap, one_implementation  # noqa: F401
from tests.support import assert_close, assert_close_normwise, normal

PARAMS = {"bias": normal(8), "head": normal(8, 8, seed=1) / 3, "stack": normal(2, 8, 8, seed=2) / 3}
X = normal(5, 2, 8, seed=3)
GROUPS = {"rest": fnops.tree.exclude("head"), "head": fnops.tree.include("head"), "none": False}


def loss(params, x):
    x = lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, params["stack"])[0]
    return jnp.sin(x @ params["head"] + params["bias"][None]).sum()


@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize("kind", ["clip", "automatic"])
def test_groups(kind):
    _, _, grads = by_vmap(loss, PARAMS, X)
    squares = {name: (g * g).reshape(5, -1).sum(1) for name, g in grads.items()}
    norms = {"rest": np.sqrt(squares["bias"] + squares["stack"]), "head": np.sqrt(squares["head"])}
    limits = {name: float(np.median(x)) for name, x in norms.items()}

    def clipped_sum(name, group):
        limit, norm = limits[group], norms[group]
        scales = np.minimum(1, limit / norm) if kind == "clip" else limit / (norm + 0.01)
        return np.tensordot(scales[:4], grads[name][:4], 1)

    clip = fnops.clipped_grad(loss, limits | {"none": 1.0}, groups=GROUPS, kind=kind)
    total, info = clip(PARAMS, X, where=np.arange(5) < 4)
    expected = {name: clipped_sum(name, "head" if name == "head" else "rest") for name in PARAMS}
    assert_close_normwise(total, expected)
    assert_close(
        info.norms, {k: v * (np.arange(5) < 4) for k, v in norms.items()} | {"none": np.zeros(5)}
    )


def separate(params, x, y, shared):
    return shared["sign"](params["a"] @ x + params["b"] @ y) * shared["scale"]


def test_shared_values_and_an_example_that_is_broken_in_one_group():
    params, shared = (
        {"a": np.ones(1), "b": np.ones(1), "n": 3},
        {"sign": jnp.negative, "scale": 2.0},
    )
    x, y = np.float32([[3], [0.25]]), np.float32([[np.inf], [4]])
    groups = {name: fnops.tree.include(name) for name in "ab"}
    total, info = fnops.clipped_grad(separate, 1.0, groups=groups)(params, x, y, shared=shared)
    assert_close(total, {"a": np.array([-0.5]), "b": np.array([-1.0]), "n": None})
    assert jax.tree.map(lambda x: x.tolist(), info.norms) == {"a": [6, 0.5], "b": [np.inf, 8]}
    with jax.no_tracing(True):
        clip = fnops.clipped_grad(separate, 1.0, groups=groups)
        assert clip(params, x, y, shared=shared | {"scale": 1.0})[0]["a"].tolist() == [-0.25]
    norms = fnops.per_example_grad_norm(separate, groups=groups)(params, x, x, shared=shared)
    assert_close(norms, {"a": np.array([6, 0.5]), "b": np.array([6, 0.5])})
    assert_close(fnops.per_example_grad(separate)(params, x, x, shared=shared)["a"], -2 * x)


@pytest.mark.also_under("gpu", extended=True)
def test_a_float32_sum_keeps_the_bound_that_bfloat16_loses():
    """One more example takes a sum of 257 to 258, and bfloat16 rounds the first to 256."""
    w, x = np.zeros((2, 2, 8), jnp.bfloat16), np.ones((258, 2), jnp.bfloat16)

    def linear(w, x):
        return lax.map(lambda w: x[:1] @ w[:1, :1], w[:1]).sum()

    def moved(dtype):
        clip = fnops.clipped_grad(linear, 1.0, dtype=dtype)
        sums = [np.asarray(clip(w, x, where=np.arange(258) < n)[0]) for n in (257, 258)]
        assert sums[0].dtype == (dtype or w.dtype)
        return np.linalg.norm(np.float32(sums[1]) - np.float32(sums[0]))

    assert (moved(None), moved("float32")) == (2, 1)


def test_mistakes():
    def fails(message, max_norm=1.0, **options):
        with pytest.raises((ValueError, TypeError), match=f"^clipped_grad: {message}"):
            fnops.clipped_grad(loss, max_norm, **options)(PARAMS, X)

    fails("no group holds 'bias', 'stack'", groups={"head": GROUPS["head"]})
    fails(
        "the groups 'all' and 'head' each hold 'head'", groups={"all": True, "head": GROUPS["head"]}
    )
    fails("`groups` is a list", groups=[True])
    fails("`groups` is empty", groups={})
    fails(r"`groups\['a'\]` does not match", groups={"a": {"bias": True}})
    fails(r"`max_norm` has the names \['head'\]", {"head": 1.0}, groups=GROUPS)
    fails("`max_norm` is a dict", {"head": 1.0})
    fails("unknown `kind` 'auto'", kind="auto")
    fails("`dtype` is 'int32'", dtype="int32")
    fails("`dtype` is 'single precision'", dtype="single precision")
    fails("`memory_limit` is '2GB'", memory_limit="2GB")
    fails("`memory_limit` is 0;", memory_limit=0)
    fails(r"one example needs about [\d,]+ bytes .* `memory_limit` is 100;", memory_limit=100)


def shapes(tree):
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x, "f4"), tree, is_leaf=lambda x: isinstance(x, tuple)
    )


def test_past_the_default_limit_it_warns_and_the_plan_says_so():
    params, x = shapes({"bias": (8,), "head": (8, 8), "stack": (2, 8, 8)}), shapes((3, 10**8, 8))
    with pytest.warns(RuntimeWarning, match=r"^clipped_grad: one example needs about [\d,]{13,}"):
        jax.eval_shape(fnops.clipped_grad(loss, 1.0), params, x)
    plan = fnops.per_example_plan(loss, groups=GROUPS)(params, x)
    assert re.search(r"Chunk size 1 of 3 .* Even one example is over it", plan)
    assert re.search(r"head +\(8, 8\) +materialized +head ", plan)


def language_model(params, tokens):
    @jax.checkpoint
    def block(x, w):
        scores = jax.nn.softmax((x @ w[0]) @ x.T)
        return x + jnp.tanh(scores @ x @ w[1]) @ w[2], None

    x = lax.scan(block, params["table"][tokens], params["stack"])[0]
    return fnops.linear_cross_entropy(x, params["table"].T, tokens, reduction="mean")


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


MODEL = shapes({"table": (16000, 256), "stack": (24, 3, 256, 256)})


def test_the_sum_itself_does_not_count_against_the_limit():
    clip = fnops.clipped_grad(lambda w, x: jnp.tanh(x @ w).sum(), 1.0, memory_limit=1e7)
    assert temporary_bytes(clip, *shapes([(8192, 8192), (8, 8192)])) < 1e7


@pytest.mark.parametrize("dtype", ["f4", pytest.param("bfloat16", marks=pytest.mark.extended)])
def test_a_long_batch_stays_near_the_plan_and_under_the_limit(dtype):
    model = jax.tree.map(lambda x: x.update(dtype=dtype), MODEL)
    tokens = jax.ShapeDtypeStruct((1024, 512), "i4")
    plan = fnops.per_example_plan(language_model, memory_limit=3e8)(model, tokens)
    expected = int(re.search(r"about ([\d,]+) bytes", plan)[1].replace(",", ""))
    used = temporary_bytes(fnops.clipped_grad(language_model, 1.0, memory_limit=3e8), model, tokens)
    assert expected / 2 < used < min(1.3 * expected, 3e8)


@pytest.mark.extended
def test_checkpointed_layers_take_about_a_plain_gradients_memory():
    def plain(params, tokens):
        return jax.grad(lambda p: jax.vmap(language_model, (None, 0))(p, tokens).sum())(params)

    arguments = MODEL, jax.ShapeDtypeStruct((32, 32), "i4")
    used = temporary_bytes(fnops.clipped_grad(language_model, 1.0, chunk_size=32), *arguments)
    assert used < 2 * temporary_bytes(plain, *arguments)
