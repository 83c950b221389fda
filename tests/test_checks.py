"""Checks on values cost nothing outside `checkify`, whichever use comes first."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import checkify

import fnops


def loss(logits):
    return fnops.softmax_cross_entropy(logits, 7)


def scanned(function):
    def body(carry, x):
        return carry, function(x)

    return lambda x: jax.lax.scan(body, None, x[None])[1]


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.checkpoint, scanned])
def test_plain_and_checked_calls_of_one_function_may_alternate(transform):
    function, x = jax.jit(transform(loss)), jnp.zeros(3)
    for _ in range(2):
        assert "must be ids" in checkify.checkify(function)(x)[0].get()
        assert jax.export.export(function)(x).serialize()  # It refuses a check's effect.


def test_vmap_inside_or_outside():
    def losses(label):
        return fnops.softmax_cross_entropy(jnp.zeros(3), label)

    labels = jnp.array([0, 7])
    assert "must be ids" in checkify.checkify(jax.vmap(losses))(labels)[0].get()
    message = jax.vmap(checkify.checkify(losses))(labels)[0].get()
    assert "index 1" in message
    assert "index 0" not in message
