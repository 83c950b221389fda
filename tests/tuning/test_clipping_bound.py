"""No example adds more than `max_norm`, however a device rounds the operands of its products."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jax.extend.core.primitives import dot_general_p

import fnops
from tests.loops.support import forms, one_implementation  # noqa: F401
from tests.support import assert_close, assert_close_normwise, float64, normal, quick_jit


def with_rounded_products(function, bits, *arguments):
    """`function`, with each product below the highest precision taking `bits` of its operands."""

    def rounded_product(params, *avals):
        def product(*operands):
            operands = (lax.reduce_precision(x, 8, bits) for x in operands)
            return dot_general_p.bind(*operands, **params)

        return jax.make_jaxpr(jax.jit(product))(*avals).eqns[0]

    def rewritten(value):
        if type(value) is tuple:
            return tuple(map(rewritten, value))
        if not hasattr(value, "eqns"):
            return value
        if (inner := getattr(value, "jaxpr", value)) is not value:
            return value.replace(jaxpr=rewritten(inner))
        return value.replace(eqns=list(map(equation, value.eqns)))

    def equation(old):
        is_highest = lax.Precision.HIGHEST in jax.tree.leaves(old.params.get("precision"))
        if old.primitive is not dot_general_p or is_highest:
            return old.replace(params={key: rewritten(value) for key, value in old.params.items()})
        new = rounded_product(old.params, *(x.aval for x in old.invars))
        return new.replace(invars=old.invars, outvars=old.outvars)

    with jax.default_matmul_precision(None):
        program = rewritten(jax.make_jaxpr(function)(*arguments))
    return quick_jit(jaxpr_as_fun(program))


def test_the_rounding_reaches_inside_calls_and_branches():
    x = np.float32([[1 + 2**-9]])

    def square(x):
        return lax.cond(x[0, 0] > 0, jax.jit(lambda: x @ x), lambda: x)

    assert with_rounded_products(square, 7, x)(x)[0] == 1
    assert with_rounded_products(square, 10, x)(x)[0] > 1


def on_both_paths(test):
    """The GPU has a fast path of its own."""
    return pytest.mark.gpu(pytest.mark.also_under("gpu")(test))


def siamese(w, pair):
    embeddings = jnp.tanh(pair @ w.astype(pair.dtype))
    return jnp.sum((embeddings[0] - embeddings[1]).astype("f4") * normal(w.shape[1], seed=5))


@on_both_paths
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_branches_that_nearly_cancel(dtype):
    """A TPU keeps 7 bits of an operand, which is harder than the 10 that a GPU keeps."""
    w, gaps = normal(24, 16) / 5, np.repeat(10.0 ** -np.arange(0, 8, 0.25), 4)
    firsts, offsets = normal(len(gaps), 24, seed=1), normal(len(gaps), 24, seed=2)
    pairs = np.stack([firsts, firsts + gaps[:, None] * offsets], 1).astype(dtype)
    assert forms(lambda p, x: siamese(p["w"], x), {"w": w}, pairs) == {"w": "factored"}
    clip = with_rounded_products(fnops.clipped_grad(siamese, 1e-5), 7, w, pairs[:1])
    results = [float64(clip(w, pair[None])) for pair in pairs]
    added = np.array([np.linalg.norm(total) for total, *_ in results]) / 1e-5
    assert added.max() <= 1.01
    assert added[(gaps > 1e-3) & (added > 0)].min() >= 0.99


@on_both_paths
def test_rounding_errors_that_all_point_one_way():
    """Both rows are constant, so the errors of their scaled entries do not average out."""
    w, x = np.zeros((32, 16), "f4"), np.ones((1, 2, 32), jnp.bfloat16)

    def loss(w, x):
        y = x @ w.astype(x.dtype)
        return jnp.sum(y[0] - y[1] * 0.75, dtype="f4")

    clip = quick_jit(lambda limit: fnops.clipped_grad(loss, limit)(w, x)[0])
    limits = np.linspace(1, 2, 50, dtype="f4")
    added = np.array([np.linalg.norm(clip(limit)) for limit in limits])
    assert_close(added, limits, 0.02)
    assert (added / limits).max() <= 1.01


@on_both_paths
def test_what_an_example_adds_does_not_depend_on_the_others():
    w, pairs = normal(24, 16) / 5, normal(4, 2, 24, seed=1)
    pairs[1, 1], pairs[2], pairs[3, 0, 0] = pairs[1, 0] * 1.02, 0, np.nan

    def clip(pairs):
        return jax.device_get(fnops.clipped_grad(siamese, 0.1)(w, pairs.astype(jnp.bfloat16)))

    alone = [clip(np.where(np.arange(4)[:, None, None] == i, pairs, 0)) for i in range(4)]
    total, info = clip(pairs)
    assert_close_normwise(total, sum(single_total for single_total, _ in alone))
    assert_close(info.norms, [single.norms[i] for i, (_, single) in enumerate(alone)])
    assert info.norms[2] == 0
