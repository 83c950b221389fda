"""A hand-written derivative holds at every order, however the loops around it are nested."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from tests.support import assert_close, quick_jit

STEPS = np.float32([0.5, 2.0])


@custom_jvp
def opaque_exp(x):
    return jnp.exp(lax.stop_gradient(x))


opaque_exp.defjvps(lambda dx, _, x: dx * opaque_exp(x))

LOOPS = {
    "map": lambda f: lax.map(f, STEPS).sum(),
    "fori_loop": lambda f: lax.fori_loop(0, 2, lambda i, c: c + f(jnp.asarray(STEPS)[i]), 0.0),
    "map in map": lambda f: lax.map(lambda row: lax.map(f, row), STEPS[None]).sum(),
    "vmap in map": lambda f: lax.map(jax.vmap(jax.jit(f)), STEPS[None]).sum(),
}


@pytest.mark.parametrize(
    ("loop", "order"), [("map", 3), ("fori_loop", 2), ("map in map", 3), ("vmap in map", 2)]
)
def test_higher_derivatives_through_loops(loop, order):
    def function(w):
        return LOOPS[loop](lambda step: opaque_exp(w * step))

    for _ in range(order):
        function = jax.grad(function)
    assert_close(quick_jit(function)(0.3), np.sum(STEPS**order * np.exp(0.3 * STEPS)))


def test_a_rule_that_the_inner_gradient_does_not_use():
    def inner_gradient(w):
        return jax.grad(lambda v: LOOPS["map"](lambda step: v * opaque_exp(w * step)))(1.0)

    assert_close(quick_jit(jax.grad(inner_gradient))(0.3), np.sum(STEPS * np.exp(0.3 * STEPS)))


def test_an_eager_call_is_not_traced_again():
    steps = jnp.asarray(STEPS)
    opaque_exp(steps)
    with jax.no_tracing(True):
        assert_close(opaque_exp(steps), np.exp(STEPS))
