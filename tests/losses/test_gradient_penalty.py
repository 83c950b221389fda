import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from scipy import stats

import fnops
from tests.support import assert_close, finite_to_second_order, mesh, normal, value_and_pullback

KEY = np.array([0, 7], np.uint32)


def half_square(x):
    """Its gradient is the point itself, which the penalty so reveals."""
    return jnp.sum(x * x) / 2


def test_points_are_uniform_on_each_segment():
    penalties = fnops.gradient_penalty(
        half_square, np.full((4000, 2, 2), 0.5), np.ones((4000, 2, 2)), key=KEY
    )
    assert stats.kstest(np.sqrt(penalties), "uniform").pvalue > 1e-3


def test_dragan_moves_by_half_the_kept_entries_std():
    real, keep = (
        np.tile(np.float32([[10], [18], [np.nan]]), (2000, 1)),
        np.tile([True, True, False], 2000),
    )
    penalties = fnops.gradient_penalty(half_square, real, key=KEY, kind="dragan", where=keep)
    moves = (np.sqrt(penalties) + 1 - real[:, 0])[keep] / 2
    # That of a product of two uniform draws.
    assert stats.kstest(np.clip(moves, 1e-9, 1), lambda z: z - z * np.log(z)).pvalue > 1e-3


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
    assert_close(*(value_and_pullback(f, normal(8, 3), normal(8)) for f in (sharded, penalty)))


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
    def penalty(w):
        return fnops.gradient_penalty(
            lambda x: x @ w, normal(3, 2), 0, key=KEY, kind=kind, reduction="mean"
        )

    assert_close(value_and_pullback(penalty, np.float32(w), 1), (value, np.array(gradient)))
    assert finite_to_second_order(penalty, w)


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
    with pytest.raises((ValueError, TypeError), match=f"^gradient_penalty: {message}"):
        fnops.gradient_penalty(
            **{"critic": half_square, "real": normal(3, 2), "fake": 0, "key": KEY} | change
        )


def test_a_wholly_masked_batch_leaves_the_critics_gradient_zero():
    def penalty(w):
        def critic(x):
            return w * jnp.linalg.norm(x)

        return fnops.gradient_penalty(
            critic, normal(2, 3), 0, key=KEY, where=False, reduction="mean"
        )

    assert value_and_pullback(penalty, 2.0, 1) == (0, 0)
