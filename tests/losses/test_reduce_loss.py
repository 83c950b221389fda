import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import P

import fnops
from tests.reference import losses as reference
from tests.support import assert_close, mesh, normal, seeds

REDUCTIONS = ["none", "sum", "mean", "weighted_mean"]


@given(st.lists(st.integers(0, 4), max_size=3), st.sampled_from(REDUCTIONS), st.data(), seeds)
def test_against_the_reference(shape, reduction, data, seed):
    def broadcasting():
        sizes = [data.draw(st.sampled_from([1, n])) for n in shape]
        return np.random.default_rng(seed).random(data.draw(st.sampled_from([(), sizes])), "f4")

    options = {"reduction": reduction}
    losses = normal(*shape, seed=seed)
    if data.draw(st.booleans()):
        options["weights"] = broadcasting()
    if data.draw(st.booleans()):
        options["where"] = broadcasting() < 0.6
        losses = np.where(options["where"], losses, np.float32(np.inf))
    expected = reference.reduce_loss(losses, **options)
    assert_close(fnops.reduce_loss(losses, **options), expected, atol=1e-6)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_masked_nan_reaches_no_gradient(reduction):
    def total(losses, weights):
        options = {"weights": weights, "where": [True, False], "reduction": reduction.upper()}
        return fnops.reduce_loss(losses, **options).sum()

    values = jnp.array([2.0, jnp.nan])
    for gradient in jax.grad(total, (0, 1))(values, values):
        assert jnp.isfinite(gradient[0])
        assert gradient[1] == 0


def test_no_weight_gives_zero_and_finite_gradients():
    def total(losses, weights):
        return fnops.reduce_loss(losses, weights=weights, reduction="weighted_mean")

    results = jax.value_and_grad(total, (0, 1))(jnp.ones(2), jnp.zeros(2))
    assert not any(leaf.any() for leaf in jax.tree.leaves(results))


def test_shards_with_unequal_masks_share_one_mean():
    losses, where = normal(8), np.array([0, 0, 1, 0, 1, 1, 1, 1], bool)

    @jax.shard_map(mesh=mesh((2, 2), ("a", "b")), in_specs=P(("a", "b")), out_specs=P())
    def mean(losses, where):
        return fnops.reduce_loss(losses, where=where, axis_name=["a", "b"])

    assert_close(jax.value_and_grad(mean)(losses, where), (losses[where].mean(), where / 5))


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
    gradient = jax.grad(lambda w: fnops.reduce_loss([1, 3], weights=w, reduction="weighted_mean"))
    assert_close(gradient(np.full(2, scale)), np.array([-0.5, 0.5]) / scale)


def test_tiny_weights_on_huge_losses():
    losses, weights = np.full(1024, 1e30, "f4"), np.full(1024, 1e-36, "f4")
    assert_close(fnops.reduce_loss(losses, weights=weights), 1e-6)
