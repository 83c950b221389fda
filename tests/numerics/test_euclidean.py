"""The versions of the Euclidean norm that optimizers use for each leaf."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fnops._special.norms.per_leaf import fused_norm, three_sum_norm, two_pass_norm
from tests.support import assert_close, float64, normal


@pytest.mark.parametrize("method", [three_sum_norm, fused_norm, two_pass_norm])
def test_every_method_at_every_magnitude(method):
    x = normal(75, 40) * (10.0 ** np.arange(-36, 39)[:, None] / 100).astype("f4")
    x = np.concatenate([x[2:], np.float32([[0] * 40, [np.inf] * 40, [np.nan] * 40])])
    norms = jax.jit(lambda x: jnp.divide(*method(x, (1,))))(x)
    assert_close(norms, np.linalg.norm(float64(x), axis=1))
