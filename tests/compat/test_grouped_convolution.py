import jax
import numpy as np
from jax import lax
from jax.sharding import NamedSharding

from fnops._compat.grouped_convolution import NEEDED, replicate_grouped_convolutions
from tests.compat.faults import assert_fault
from tests.support import mesh, normal

KERNEL, IMAGES = normal(3, 3, 4, 8), normal(16, 3, 3, 4, seed=1)


def convolve(kernel, image):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(image[None], kernel, (1, 1), "SAME", dimension_numbers=layout)


def step(images):
    gradient = jax.grad(lambda kernel, image: (convolve(kernel, image) ** 2).sum())
    return jax.vmap(gradient, (None, 0))(KERNEL, images), ()


def test_xla_partitions_a_group_per_example_wrongly():
    expected = jax.jit(step)(IMAGES)[0]
    sharded = jax.device_put(IMAGES, NamedSharding(mesh(), jax.P("data")))

    def is_right(step):
        return np.allclose(jax.jit(step)(sharded)[0], expected, rtol=1e-4, atol=1e-3)

    assert is_right(replicate_grouped_convolutions(step))
    assert_fault(
        not is_right(step), expected=NEEDED, remedy="delete _compat/grouped_convolution.py"
    )
