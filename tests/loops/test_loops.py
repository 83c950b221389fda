"""The loops against Python loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import checkify

import fnops
from tests.loops.support import one_implementation  # noqa: F401
from tests.support import assert_close, assert_close_normwise, mesh, normal, quick_jit

IMAGES = normal(5, 6, 6, 4)


def looped(fn, count):
    return jax.tree.map(lambda *parts: np.stack(parts), *(fn(i) for i in range(count)))


@pytest.mark.parametrize(
    ("count", "chunk_size", "reduce"),
    [
        (0, 2, None),
        (0, None, "mean"),
        (1, 4, "sum"),
        (4, 4, "mean"),
        (5, 1, "sum"),
        (6, 2, None),
        (6, 3, "mean"),
        (7, 3, None),
        (7, 4, "sum"),
        (7, 2, "mean"),
    ],
)
def test_any_batch_chunk_and_reduction(count, chunk_size, reduce):
    """A made-up example of zeros would give NaN, and a repeated one another sum."""
    xs = {"a": 1 + normal(count, 3) ** 2, "n": np.arange(count)}

    def total_and_results(a):
        results = fnops.vectorized_map(
            lambda x: (jnp.log(x["a"]), [x["n"]]),
            xs | {"a": a},
            chunk_size=chunk_size,
            reduce=reduce,
        )
        return results[0].sum(), results

    gradient, results = quick_jit(jax.grad(total_and_results, has_aux=True))(xs["a"])
    divisor, expected = max(count, 1) if reduce == "mean" else 1, (np.log(xs["a"]), xs["n"])
    assert_close(results, [y.sum(0) / divisor for y in expected] if reduce else expected)
    assert_close(gradient, 1 / xs["a"] / divisor)


@pytest.mark.parametrize(
    "op",
    [
        lambda x: fnops.max_pool_with_indices(x, (3, 3), 2, "SAME"),
        lambda x: x[1::2, ::-3, None, -1],
    ],
    ids=["max_pool", "strided slice"],
)
def test_over_an_op_and_its_gradient(op):
    def body(i):
        x = jnp.asarray(IMAGES)[i]
        return op(x), jax.grad(lambda x: jnp.sum(jax.tree.leaves(op(x))[0] ** 2))(x)

    assert_close(quick_jit(lambda: fnops.pfor(body, 5, chunk_size=2))(), looped(quick_jit(body), 5))


def test_nested_loops_with_slices_that_move():
    x = IMAGES[..., 0, 0]

    def row(i):
        values = jnp.asarray(x)[i]
        return fnops.pfor(lambda j: lax.dynamic_slice(values, (j,), (4,))[::2], 3, chunk_size=2)

    assert_close(
        quick_jit(lambda: fnops.pfor(row, 5, chunk_size=3))(),
        looped(lambda i: looped(lambda j: x[i, j : j + 4 : 2], 3), 5),
    )
    assert jax.eval_shape(lambda: fnops.pfor(row, 0)).shape == (0, 3, 2)


def lstm(params, x):
    def step(carry, x):
        i, f, o, g = jnp.split(x @ params["input"] + carry[0] @ params["state"], 4)
        cell = jax.nn.sigmoid(f) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

    return fnops.l2_loss(lax.scan(step, (jnp.zeros(3),) * 2, x)[0][0])


def test_a_recurrent_network():
    params, xs = {"input": normal(4, 12), "state": normal(3, 12, seed=1)}, IMAGES[:, 0]
    gradient = quick_jit(jax.grad(lstm))
    expected = looped(lambda i: gradient(params, xs[i]), 5)
    grads = fnops.per_example_grad(lstm, chunk_size=2)(params, xs)
    jacobian = quick_jit(fnops.jacobian(jax.vmap(lstm, (None, 0))))(params, xs)
    assert_close_normwise((grads, jacobian), (expected, expected), axis=(1, 2))
    norms = np.sqrt(sum((g * g).sum((1, 2)) for g in expected.values()))
    assert_close(fnops.per_example_grad_norm(lstm)(params, xs), norms)


@pytest.mark.parametrize("count", [1000, 1001])
def test_a_reduction_holds_one_chunk(count):
    def temporary_bytes(count):
        def total(w, xs):
            return fnops.vectorized_map(
                lambda x: jnp.sin(jnp.outer(x * w, x)), xs, chunk_size=10, reduce="sum"
            ).sum()

        lowered = jax.jit(jax.value_and_grad(total)).lower(normal(64), normal(count, 64))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(9000 + count) - temporary_bytes(count) <= 900 * 4  # The chunks' indices.


def test_checkify_sees_through_a_remainder():
    def total(x):
        return fnops.vectorized_map(jnp.sin, x, chunk_size=3, reduce="sum")

    error, _ = quick_jit(checkify.checkify(jax.grad(total), checkify.all_checks))(normal(4))
    assert error.get() is None


def test_half_precision_accumulates_in_float32():
    add_up = quick_jit(lambda x: fnops.vectorized_map(lambda x: x, x, chunk_size=1, reduce="sum"))
    total = add_up(np.full(4096, 100, "float16"))
    assert (total.dtype, total.item()) == ("float32", 409600)


@pytest.mark.parametrize(("outputs", "chunk_size"), [(1, 2), (20, 3)], ids=["reverse", "forward"])
def test_jacobian_of_pytrees(outputs, chunk_size):
    def fn(x, scale):
        return {"y": scale * jnp.sin(x[0] @ normal(3, outputs)) * x[1]["s"], "z": [x[0].sum()]}

    x = normal(2, 3), {"s": 0.5}
    ours, expected = quick_jit(
        lambda x: (fnops.jacobian(fn, chunk_size=chunk_size)(x, scale=2.0), jax.jacrev(fn)(x, 2.0))
    )(x)
    assert jax.tree.structure(ours) == jax.tree.structure(expected)
    assert_close(ours, expected)


@pytest.mark.parametrize("shape", [(1,), (3, 4)], ids=["reverse", "forward"])
@pytest.mark.parametrize("count", [0, 1, 4])
def test_batch_jacobian(shape, count):
    x, w = normal(count, 2, 3), normal(2, 3, *shape, seed=1)
    result = quick_jit(fnops.batch_jacobian(lambda x: jnp.tensordot(x * x, w, 2), chunk_size=4))(x)
    assert_close(result, 2 * np.einsum("bij,ij...->b...ij", x, w))


def test_the_mode_follows_the_sizes_unless_only_one_works():
    @jax.custom_vjp
    def widen(x):
        return jnp.tile(x, 3)

    widen.defvjp(lambda x: (widen(x), None), lambda _, g: (g.reshape(3, -1).sum(0),))
    assert_close(quick_jit(fnops.jacobian(widen))(np.ones(2)), np.tile(np.eye(2), (3, 1)))

    def doubled(x):
        return lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x.sum())

    assert_close(quick_jit(fnops.jacobian(doubled))(np.ones(3)), [4, 4, 4])
    for n, m in (2, 3000), (3000, 2):
        jaxpr = jax.make_jaxpr(fnops.jacobian(lambda x, m=m: jnp.sin(jnp.resize(x, m))))(np.ones(n))
        assert "3000,3000" not in str(jaxpr)


def test_jacobians_nest_and_stay_on_their_shard():
    w, xs = normal(3), normal(4, 3, seed=1)
    hessian = fnops.jacobian(fnops.jacobian(lambda w: (w**3).sum()), chunk_size=2)
    assert_close(quick_jit(hessian)(w), np.diag(6 * w))
    sharded = jax.shard_map(
        lambda w, x: fnops.jacobian(lambda w: x @ w)(w),
        mesh=mesh(),
        in_specs=(P(), P("data")),
        out_specs=P("data"),
    )
    assert_close(quick_jit(sharded)(w, xs), xs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fnops.pfor(jnp.sin, -1), "pfor: `iters` is -1"),
        (lambda: fnops.pfor(jnp.sin, 2, chunk_size=1.5), "pfor: `chunk_size` is 1.5"),
        (
            lambda: fnops.vectorized_map(jnp.sin, IMAGES, reduce="max"),
            "vectorized_map: unknown `reduce`",
        ),
        (lambda: fnops.vectorized_map(jnp.sin, [1.0, 2.0]), r"vectorized_map: `xs` has shape \(\)"),
        (
            lambda: fnops.vectorized_map(jnp.sin, (IMAGES, IMAGES[1:])),
            "vectorized_map: `xs` has shape",
        ),
        (
            lambda: fnops.vectorized_map(jnp.sin, IMAGES, axis_name="i"),
            "vectorized_map: `axis_name`",
        ),
        (lambda: fnops.jacobian(jnp.sin, chunk_size=0), "jacobian: `chunk_size` is 0"),
        (lambda: fnops.jacobian(jnp.argmax)(IMAGES), "jacobian: `fn` returns dtype int32"),
        (lambda: fnops.batch_jacobian(jnp.sum)(IMAGES), r"batch_jacobian: `fn` returns shape \(\)"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=f"^{message}"):
        call()
