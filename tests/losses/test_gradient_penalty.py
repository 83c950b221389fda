import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from scipy import stats

import fnops
from tests.support import assert_close, assert_close_normwise, mesh, normal, value_and_pullback

KEY = np.array([0, 7], np.uint32)


def half_square(x):
    """Its gradient is the point itself, so the penalty reveals which point was drawn."""
    return jnp.sum(x * x) / 2


def test_points_are_uniform_on_each_segment():
    penalty = jax.jit(functools.partial(fnops.gradient_penalty, half_square))
    penalties = penalty(np.full((4000, 2, 2), 0.5), np.ones((4000, 2, 2)), key=KEY)
    assert stats.kstest(np.sqrt(penalties), "uniform").pvalue > 1e-3


def test_dragan_moves_by_half_the_kept_entries_std():
    real = np.tile(np.float32([[10], [18], [np.nan]]), (2000, 1))
    keep = np.tile([True, True, False], 2000)
    penalty = jax.jit(functools.partial(fnops.gradient_penalty, half_square, kind="dragan"))
    penalties = penalty(real, key=KEY, where=keep)
    offsets = (np.sqrt(penalties) + 1 - real[:, 0])[keep] / 2
    # This is the cdf of a product of two uniform draws.
    assert stats.kstest(np.clip(offsets, 1e-9, 1), lambda z: z - z * np.log(z)).pvalue > 1e-3


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["two_sided", "dragan"])
def test_shards_draw_what_one_device_does(kind):
    def penalty(real, **axes):
        fake = None if kind == "dragan" else -real
        return fnops.gradient_penalty(half_square, real, fake, key=KEY, kind=kind, **axes)

    sharded = jax.shard_map(
        functools.partial(penalty, axis_name="data"),
        mesh=mesh(),
        in_specs=P("data"),
        out_specs=P("data"),
    )
    results = (value_and_pullback(f, normal(8, 3), normal(8)) for f in (sharded, penalty))
    assert_close_normwise(*results)


def test_examples_split_by_vmap_draw_what_one_batch_does():
    penalty = functools.partial(fnops.gradient_penalty, half_square, key=KEY, kind="dragan")
    split = jax.vmap(functools.partial(penalty, axis_name="i"), axis_name="i")
    real = 10 + normal(6, 3)
    assert_close(*jax.jit(lambda x: (split(x.reshape(2, 3, 3)).ravel(), penalty(x)))(real))


@functools.partial(jax.jit, static_argnums=1)
def linear_critic_derivatives(w, kind):
    """The mean penalty, its gradient in the critic's weights, and its Hessian by both modes."""

    def penalty(w):
        return fnops.gradient_penalty(
            lambda x: x @ w, normal(3, 2), 0, key=KEY, kind=kind, reduction="mean"
        )

    value_and_grad = jax.jit(jax.value_and_grad(penalty))
    return value_and_grad(w), jax.jacfwd(value_and_grad)(w), jax.jacrev(value_and_grad)(w)


@pytest.mark.parametrize(
    ("w", "kind", "value", "gradient"),
    [
        ([0, 0], "two_sided", 1, [0, 0]),
        ([3e-25, 4e-25], "two_sided", 1, [-1.2, -1.6]),
        ([0.3, 0.4], "one_sided", 0, [0, 0]),
        ([3, 4], "one_sided", 16, [4.8, 6.4]),
    ],
)
def test_gradients_reach_the_critic(w, kind, value, gradient):
    results, *higher = linear_critic_derivatives(np.float32(w), kind)
    assert_close(results, (value, np.array(gradient)))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(higher))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"critic": jnp.sin}, r"`critic` gives shape \(2,\)"),
        ({"fake": None}, "`fake` does not suit `kind` 'two_sided'"),
        ({"kind": "dragan"}, "`fake` does not suit `kind` 'dragan'"),
        ({"key": 0}, "`key` must be one key"),
        ({"real": 1.0}, "`real` is a scalar"),
    ],
)
def test_mistakes(change, message):
    arguments = {"critic": half_square, "real": normal(3, 2), "fake": 0, "key": KEY} | change
    with pytest.raises((ValueError, TypeError), match=f"^gradient_penalty: {message}"):
        jax.eval_shape(lambda: fnops.gradient_penalty(**arguments))


def test_a_wholly_masked_batch_leaves_the_critics_gradient_zero():
    def penalty(w):
        def critic(x):
            return w * jnp.linalg.norm(x)

        return fnops.gradient_penalty(
            critic, normal(2, 3), 0, key=KEY, where=False, reduction="mean"
        )

    assert_close(value_and_pullback(penalty, 2.0, 1), (0, 0))
