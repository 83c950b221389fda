"""tests/test_rules.py checks the workaround."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fnops._compat.custom_jvp_in_scan import NEEDED
from tests.compat.faults import assert_fault


def test_a_gradient_of_scan_drops_the_rule():
    exp = jax.custom_jvp(lambda x: jnp.exp(lax.stop_gradient(x)))
    exp.defjvps(lambda dx, _, x: dx * exp(x))

    def total(w):
        return lax.map(lambda x: exp(w * x), np.float32([1, 2])).sum()

    second_derivative = jax.jit(jax.grad(jax.grad(total)))(0.0).item()
    assert_fault(
        second_derivative != 1**2 + 2**2,
        expected=NEEDED,
        remedy="delete _compat/custom_jvp_in_scan.py",
    )
