"""Checks on values cost nothing outside `checkify`, whichever use comes first."""

import warnings

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import checkify

import fnops


def loss(logits):
    return fnops.softmax_cross_entropy(logits, 7)


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad, jax.checkpoint])
def test_plain_and_checked_calls_may_alternate(transform):
    for _ in range(2):
        assert not jax.make_jaxpr(transform(lambda x: loss(x)))(jnp.zeros(3)).effects
        error, _ = checkify.checkify(transform(lambda x: loss(x)))(jnp.zeros(3))
        assert "must be ids" in error.get()


def test_a_function_that_was_jitted_before_reports_or_says_how_to():
    step = jax.jit(loss)
    step(jnp.zeros(4))
    with warnings.catch_warnings(record=True, action="always") as seen:
        error, _ = checkify.checkify(step)(jnp.zeros(4))
    if error.get() is None:
        assert "clear_caches" in str(seen[0].message)
        jax.clear_caches()
        error, _ = checkify.checkify(step)(jnp.zeros(4))
    assert "must be ids" in error.get()
