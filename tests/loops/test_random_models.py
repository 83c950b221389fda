"""Randomly composed models, with weights shared at random, against plain vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from jax import lax

import fnops
from tests.loops.support import assert_matches_vmap, one_implementation, only_plan  # noqa: F401
from tests.support import normal, seeds

pytestmark = pytest.mark.extended

# Every weight has 36 entries, and every layer maps (rows, 6) to the same.
VIEWS = {
    "plain": lambda w: w,
    "transposed": lambda w: w.T,
    "halves swapped": lambda w: w.reshape(2, 3, 6).transpose(1, 0, 2).reshape(6, 6),
    "scrambled": lambda w: w.reshape(4, 9).T.reshape(6, 6),
    "blocks": lambda w: w.reshape(2, 3, 2, 3).transpose(0, 2, 1, 3).reshape(6, 6),
    "scaled": lambda w: w / 2,
    "squashed": jnp.tanh,
    "cut and joined": lambda w: jnp.hstack([w[:, 4:], w[:, :4]]),
    "low rank": lambda w: jnp.eye(6) + w[:, :2] @ w[2:4],
}
LAYERS = {
    "dense": lambda w, x, ids: x @ w,
    "heads": lambda w, x, ids: jnp.einsum("thd,hdo->to", x.reshape(-1, 2, 3), w.reshape(2, 3, 6)),
    "groups": lambda w, x, ids: jnp.einsum("thd,hdo->tho", x.reshape(-1, 2, 3), w.reshape(2, 3, 6))[
        ..., ::2
    ].reshape(x.shape),
    "look-up": lambda w, x, ids: x + w[ids],
    "one row": lambda w, x, ids: x * w[ids[0]][None],
    "convolution": lambda w, x, ids: (
        lax.conv_general_dilated(
            x.T[None], w.reshape(6, 2, 3), (1,), "SAME", feature_group_count=3
        )[0].T
    ),
    "layer norm": lambda w, x, ids: fnops.layer_norm(x, w[0], w[1]),
    "scan": lambda w, x, ids: lax.scan(lambda h, row: (jnp.tanh(h @ w + row),) * 2, x[0], x)[1],
    "stack": lambda w, x, ids: lax.scan(jax.checkpoint(_stacked_layer), x, w.reshape(2, 3, 6))[0],
    "nested scans": lambda w, x, ids: lax.map(
        lambda row: lax.scan(_stacked_layer, row[None], w.reshape(2, 3, 6))[0][0], x
    ),
    "fused head": lambda w, x, ids: (
        x * fnops.linear_cross_entropy(x, w, ids, chunk_size=4)[:, None] / 2
    ),
    "tied head": lambda w, x, ids: (
        x * fnops.linear_cross_entropy(x + w[ids], w.T, ids[::-1], chunk_size=4)[:, None] / 4
    ),
}


def _stacked_layer(x, w):
    return x + jnp.tanh(x[:, ::2] @ w), None


WRAPPERS = {"none": lambda f: f, "jit": jax.jit, "checkpoint": jax.checkpoint}


@settings(max_examples=settings().max_examples // 4)  # Each model compiles two programs.
@given(seed=seeds)
def test_against_vmap(seed):
    """Six layers share five weights, so that some weights have one use and others several."""
    rng = np.random.default_rng(seed)
    choices = list(LAYERS), ["plain"] * 4 + list(VIEWS), list(WRAPPERS), range(5)
    model = [[rng.choice(options).item() for options in choices] for _ in range(6)]
    rows, chunk_size = rng.choice([1, 2, 3, 20]), [None, None, 2, 3][rng.integers(4)]

    def loss(params, x, ids):
        for layer, view, wrapper, weight in model:
            apply = WRAPPERS[wrapper](lambda w, x, f=LAYERS[layer], g=VIEWS[view]: f(g(w), x, ids))
            x = x / 2 + jnp.sin(apply(params[weight], x))
        return fnops.l2_loss(x)

    params = list(normal(5, 6, 6, seed=seed) / 2)
    batch = normal(4, rows, 6, seed=seed + 1), rng.integers(6, size=(4, rows))
    with only_plan(replays=rng.random() < 0.5):
        assert_matches_vmap(loss, params, *batch, chunk_size=chunk_size)
