"""Stacked layers, recurrent weights, fused heads and low-rank updates, against plain vmap."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fnops
from tests.loops.support import (  # noqa: F401
    assert_matches_vmap,
    check_layers,
    either_plan,
    forms,
    one_implementation,
)
from tests.support import assert_close_normwise, normal, quick_jit

X, W = normal(3, 2, 8), normal(4, 8, 8, seed=1) / 3
IDS = np.array([[1, 1], [0, 7], [6, 3]])


def scan(layer, x, stack, **options):
    return lax.scan(lambda x, w: (jnp.tanh(layer(x, w)), None), x, stack, **options)[0]


def recur(cell, x):
    return lax.scan(lambda h, x: (jnp.tanh(cell(h, x)),) * 2, jnp.ones(8), x)[1]


SAVES_PRODUCTS = jax.checkpoint_policies.dots_saveable
STACKS = {
    "plain": lambda w, x, i: scan(jnp.dot, x, w),
    "reversed, with a policy": lambda w, x, i: scan(
        jax.checkpoint(lambda x, w: jnp.sin(x @ w.T) @ w, policy=SAVES_PRODUCTS), x, w, reverse=True
    ),
    "split in the body": lambda w, x, i: scan(
        jax.checkpoint(lambda x, w: jnp.hstack([x @ w[:, :4], x**2 @ w[:, 4:]])), x, w[1:]
    ),
    "tables": lambda w, x, i: scan(lambda x, w: x + w[i], x, w),
    "masked": lambda w, x, i: scan(lambda x, w: x @ (w * (W[0] > 0)), x, w),
}
OTHER_LOOPS = {
    "nested": lambda w, x, i: scan(lambda x, w: scan(jnp.dot, x, w), x, w.reshape(2, 2, 8, 8)),
    "two scans": lambda w, x, i: scan(jnp.dot, x, w) * scan(lambda x, w: x @ w.T, -x * x, w),
    "indexed in Python": lambda w, x, i: jnp.tanh(jnp.tanh(x @ w[0]) @ w[2]) @ w[0],
    "recurrent": lambda w, x, i: recur(lambda h, x: h @ w[0] + x @ w[1], x) @ w[0],
    "recurrent table": lambda w, x, i: recur(lambda h, i: h * w[0][i], i),
    "recurrent, in chunks": lambda w, x, i: lax.map(
        jax.checkpoint(lambda x: recur(lambda h, x: (h + x) @ w[0], x)), jnp.stack([x, -x])
    ),
}
UNFACTORED = {
    "carried": lambda w, x, i: lax.scan(lambda w, x: (w * 0.9, x @ w), w[0], x)[1],
    "indexed in a loop": lambda w, x, i: lax.fori_loop(0, 4, lambda n, x: jnp.tanh(x @ w[n]), x),
    "long recurrence": lambda w, x, i: recur(lambda h, x: h @ w[0] + x, jnp.tile(x, (20, 1)))[-1],
}


def check_loops(layers, expected_forms):
    check_layers(layers, dict.fromkeys(layers, W), dict.fromkeys(layers, (X, IDS)), expected_forms)


@pytest.mark.also_under("gpu", extended=True)
def test_stacked_layers(either_plan):  # noqa: F811
    check_loops(STACKS, dict.fromkeys(STACKS, "factored") | {"masked": "materialized"})


def test_other_loops():
    expected = dict.fromkeys(OTHER_LOOPS, "factored") | dict.fromkeys(UNFACTORED, "materialized")
    check_loops(OTHER_LOOPS | UNFACTORED, expected)


@pytest.mark.also_under("gpu", extended=True)
def test_a_tied_fused_head(either_plan):  # noqa: F811
    """Its last block overlaps the one before, and ids repeat, lie in the overlap and are labels."""

    def loss(params, ids, labels):
        hidden = jnp.tanh(params["table"][ids] + params["table"][ids[::-1] // 2])
        return fnops.linear_cross_entropy(hidden, params["table"].T, labels, chunk_size=8).sum()

    params, ids = {"table": normal(21, 8)}, np.array([[14, 14, 20], [0, 15, 16], [3, 1, 3]])
    assert forms(loss, params, ids, ids) == {"table": "factored"}
    assert ("blocks" in fnops.per_example_plan(loss)(params, ids, ids)) == (
        either_plan == "replays"
    )
    assert_matches_vmap(loss, params, ids, ids[:, ::-1])


@pytest.mark.extended
def test_other_fused_heads(either_plan):  # noqa: F811
    def head(x, w, i):
        return fnops.linear_cross_entropy(x, w, i, chunk_size=8)

    layers = {
        "untied": lambda w, x, i: head(x, w, i),
        "used twice": lambda w, x, i: head(x, w, i) * head(x * x, w, i + 9),
        "checkpointed": lambda w, x, i: jax.checkpoint(lambda w: head(w.T[i] + x, 2 * w, i))(w),
        "in a loop": lambda w, x, i: lax.map(lambda row: head(row[0], w, row[1]), (x, i)),
    }
    params, inputs = dict.fromkeys(layers, normal(8, 20) / 3), dict.fromkeys(layers, (X, IDS))
    check_layers(layers, params, inputs, dict.fromkeys(layers, "factored"))


@pytest.mark.extended
def test_other_losses_of_a_fused_head(either_plan):  # noqa: F811
    teacher, options = normal(8, 20, seed=7), {"soft_cap": 3.0, "chunk_size": 8}

    def distill(w, x, kind):
        return fnops.linear_distillation_loss(x, w, x * x, teacher, kind=kind, **options)

    layers = {
        "token stats": lambda w, x, i: sum(
            fnops.linear_token_stats(x + w.T[i], w, i, **options)[:3]
        ),
        "kl": lambda w, x, i: distill(w, x, "kl"),
        "js": lambda w, x, i: distill(w, x, "js"),
    }
    params, inputs = dict.fromkeys(layers, normal(8, 20) / 3), dict.fromkeys(layers, (X, IDS))
    check_layers(layers, params, inputs, dict.fromkeys(layers, "factored"))


def test_auto_reads_the_branch_of_its_platform():
    def loss(params, x, ids):
        return fnops.linear_cross_entropy(x, params["kernel"], ids, reduction="mean")

    with fnops.implementation("auto"):
        assert forms(loss, {"kernel": normal(8, 2000)}, X, IDS) == {"kernel": "factored"}


def test_low_rank_updates():
    frozen, table = normal(4, 8, 8, seed=2) / 3, normal(8, 8, seed=3)
    layers = {
        "dense": lambda w, x, i: x @ (frozen[0] + w[0][0] @ w[1][0] / 2),
        "transposed": lambda w, x, i: x @ (frozen[0] + w[0][0] @ w[1][0]).T,
        "in a scan": lambda w, x, i: scan(lambda x, w: x @ (w[0] + w[1] @ w[2]), x, (frozen, *w)),
        "before a scan": lambda w, x, i: scan(jnp.dot, x, frozen + w[0] @ w[1]),
        "a tied table": lambda w, x, i: (lambda w: w[i] @ w.T)(table + w[0][0] @ w[1][0]),
    }
    params = dict.fromkeys(layers, (normal(4, 8, 3, seed=4) / 3, normal(4, 3, 8, seed=5) / 3))
    check_layers(layers, params, dict.fromkeys(layers, (X, IDS)))

    def loss(params, x, i):
        return sum(jnp.sin(layer(params[name], x, i)).sum() for name, layer in layers.items())

    reasons = fnops.per_example_plan(loss)(params, X, IDS).splitlines()[1:11]
    assert all("over 2 rows" in line or "over 4 rows" in line for line in reasons), reasons


def stacked_siamese(w, pair):
    """Each layer sees both of a pair, and its two rows nearly cancel."""
    ends = scan(jax.checkpoint(lambda x, w: x @ w.astype(x.dtype)), pair, w)
    return jnp.sum((ends[0] - ends[1]).astype("f4") * W[0, 0])


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
def test_the_bound_holds_for_layers_that_cancel_or_are_broken(either_plan):  # noqa: F811
    gaps = np.float32([1, 0.1, 0.03, 0.01, 0, np.nan])[:, None]
    pairs = np.stack([X[0, :1] + 0 * gaps, X[0, 0] + gaps * X[0, 1]], 1).astype(jnp.bfloat16)
    clip = fnops.clipped_grad(functools.partial(stacked_siamese), 1e-4)
    alone = [np.asarray(clip(W, pairs, where=row)[0]) for row in np.eye(6, dtype=bool)]
    added = np.linalg.norm(np.reshape(alone, (6, -1)), axis=1) / 1e-4
    assert (abs(added[:4] - 1) < 0.01).all()
    assert added[4] < 1
    assert added[5] == 0
    assert_close_normwise(clip(W, pairs, where=np.ones(6, bool))[0], sum(alone), 1e-3)


def test_a_layer_that_differs_the_second_time_cannot_break_the_bound(either_plan):  # noqa: F811
    """A callback that claims to be pure stands in for a backward pass that is rounded otherwise."""
    calls = itertools.count(1)

    @jax.custom_vjp
    def drifting(x):
        return x

    def backward(_, g):
        grow = jax.pure_callback(
            lambda g: g * next(calls),
            jax.ShapeDtypeStruct(g.shape, g.dtype),
            g,
            vmap_method="expand_dims",
        )
        return (grow,)

    drifting.defvjp(lambda x: (x, None), backward)
    clip = fnops.clipped_grad(lambda w, x: scan(lambda x, w: drifting(x @ w), x, w).sum(), 1e-3)
    assert 0.99e-3 < np.linalg.norm(clip(W, X[:1])[0]) < 1.01e-3


@pytest.mark.extended
@pytest.mark.parametrize(
    ("either_plan", "name"),
    [("replays", "gpu"), ("keeps factors", "cpu")],
    indirect=["either_plan"],
)
def test_under_vmap_and_derivatives(either_plan, name):  # noqa: F811
    def loss(params, x, ids):
        hidden = scan(jax.checkpoint(jnp.dot), x + params["table"][ids], params["stack"])
        return fnops.linear_cross_entropy(hidden, params["table"].T, ids, chunk_size=8).sum()

    def plain(params, *batch):
        grads = jax.vmap(jax.grad(loss), (None, 0, 0))(params, *batch)
        norms = jnp.sqrt(sum(jnp.sum(g.reshape(3, -1) ** 2, 1) for g in grads.values()))
        return jax.tree.map(lambda g: jnp.tensordot(jnp.minimum(1, 3 / norms), g, 1), grads)

    def results(clip):
        def size(params, x):
            return sum(jnp.sum(jnp.sin(g)) for g in clip(params, x, IDS).values())

        both = jax.vmap(jax.value_and_grad(size), (None, 0))
        return quick_jit(both)({"stack": W[:2], "table": normal(12, 8)}, np.stack([X, X[::-1]]))

    with fnops.implementation(name):
        ours = results(lambda *arguments: fnops.clipped_grad(loss, 3.0)(*arguments)[0])
    assert_close_normwise(ours, results(plain), 1e-4)


def test_a_side_effect_in_a_layer_happens_once_for_each_example():
    seen = []

    @jax.checkpoint
    def layer(x, w):
        jax.debug.callback(seen.append, x)
        return x @ w

    def loss(w, x):
        return scan(layer, x, w).sum()

    quick_jit(jax.vmap(jax.grad(loss), (None, 0)))(W, X)
    jax.effects_barrier()
    expected = 2 * len(seen)
    fnops.clipped_grad(loss, 1.0, memory_limit=1, chunk_size=3)(W, X)
    jax.effects_barrier()
    assert len(seen) == expected
