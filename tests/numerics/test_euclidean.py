import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fnops._special.norms import branchless
from tests.support import assert_close, float64, normal


@pytest.mark.parametrize("method", ["_in_one_round", "_in_one_loop", "in_two_rounds"])
def test_every_method_at_every_magnitude(method):
    x = normal(75, 40) * (10.0 ** np.arange(-36, 39)[:, None] / 100).astype("f4")
    x = np.concatenate([x[2:], np.float32([[0] * 40, [np.inf] * 40, [np.nan] * 40])])
    norms = jax.jit(lambda x: jnp.divide(*getattr(branchless, method)(x, (1,))))(x)
    assert_close(norms, np.linalg.norm(float64(x), axis=1), atol=0)
