import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from jax import P

import fnops
from tests.reference import losses as reference
from tests.support import assert_close, mesh, normal, seeds

REDUCTIONS = ["none", "sum", "mean", "weighted_mean"]


@pytest.mark.parametrize(
    ("shape", "weights_shape", "where_shape", "reduction"),
    [
        ((2, 3), (2, 1), (1, 3), "none"),
        ((), None, None, "none"),
        ((2, 3), (), (2, 3), "sum"),
        ((2, 3, 4), (2, 3, 4), (2, 1, 1), "mean"),
        ((3,), None, (), "mean"),
        ((0, 2), None, None, "mean"),
        ((2, 3, 4), (1, 3, 1), (2, 1, 4), "weighted_mean"),
        ((2, 3), (), None, "weighted_mean"),
        ((4,), None, (4,), "weighted_mean"),
    ],
)
@settings(max_examples=10)
@given(seed=seeds)
def test_against_the_reference(shape, weights_shape, where_shape, reduction, seed):
    rng, losses, options = np.random.default_rng(seed), normal(*shape, seed=seed), {}
    if weights_shape is not None:
        options["weights"] = rng.random(weights_shape, "f4")
    if where_shape is not None:
        options["where"] = rng.random(where_shape) < 0.6
        losses = np.where(options["where"], losses, np.float32(np.inf))
    expected = reference.reduce_loss(losses, reduction=reduction, **options)
    assert_close(fnops.reduce_loss(losses, reduction=reduction, **options), expected, atol=1e-6)


@functools.partial(jax.jit, static_argnames="reduction")
@functools.partial(jax.value_and_grad, argnums=(0, 1))
def total_and_gradients(losses, weights, **options):
    return fnops.reduce_loss(losses, weights=weights, **options).sum()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_masked_nan_reaches_no_gradient(reduction):
    values, where = np.float32([2, np.nan]), np.array([True, False])
    _, gradients = total_and_gradients(values, values, where=where, reduction=reduction.upper())
    for kept, masked in np.asarray(gradients):
        assert np.isfinite(kept)
        assert masked == 0


def test_no_weight_gives_zero_and_finite_gradients():
    results = total_and_gradients(np.ones(2, "f4"), np.zeros(2, "f4"), reduction="weighted_mean")
    assert_close(results, (0, (np.zeros(2), np.zeros(2))))


def test_shards_with_unequal_masks_share_one_mean():
    losses, where = normal(8), np.array([0, 0, 1, 0, 1, 1, 1, 1], bool)

    @jax.shard_map(mesh=mesh((2, 2), ("a", "b")), in_specs=P(("a", "b")), out_specs=P())
    def mean(losses, where):
        return fnops.reduce_loss(losses, where=where, axis_name=["a", "b"])

    results = jax.jit(jax.value_and_grad(mean))(losses, where)
    assert_close(results, (losses[where].mean(), where / 5))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"weights": np.ones(3)}, ValueError, r"`weights` has shape \(3,\).* rank 2"),
        ({"where": np.ones((2, 1), bool)}, ValueError, "`where` .* does not broadcast"),
        ({"where": np.ones((3, 3))}, TypeError, "`where` must be boolean"),
        ({"reduction": None}, ValueError, "pass one of 'none', 'sum'"),
    ],
)
def test_mistakes(arguments, error, message):
    with pytest.raises(error, match=f"^reduce_loss: .*{message}"):
        fnops.reduce_loss(np.ones((3, 3)), **arguments)


def test_a_mean_whose_sum_overflows():
    assert_close(fnops.reduce_loss(np.full(1000, 1e36)), 1e36)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_gradient_in_extreme_weights(scale):
    losses, weights = np.float32([1, 3]), np.full(2, scale, "f4")
    _, (_, gradient) = total_and_gradients(losses, weights, reduction="weighted_mean")
    assert_close(gradient, np.array([-0.5, 0.5]) / scale)


def test_tiny_weights_on_huge_losses():
    losses, weights = np.full(1024, 1e30, "f4"), np.full(1024, 1e-36, "f4")
    assert_close(fnops.reduce_loss(losses, weights=weights), 1e-6)
