"""Per-example gradients of real layers on a sharded batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax

import fnops
from tests import hlo
from tests.meshes.support import mesh_for, modes, on_mesh, placed
from tests.support import assert_close, normal, quick_jit

pytestmark = pytest.mark.extended

DATA = P("data")
KERNEL, IMAGES = normal(3, 3, 4, 8) / 4, normal(16, 3, 3, 4, seed=1)


def convolved(kernel, image):
    layout = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(image[None], kernel, (1, 1), "SAME", dimension_numbers=layout)
    return jnp.tanh(y).sum()


def projected(kernel, image):
    return jnp.tanh(jnp.einsum("td,hgde->thge", image[0], kernel)).sum()


@modes
@pytest.mark.parametrize("loss", [convolved, projected])
def test_factored_kernels(mode, loss):
    def clipped(name, kernel, images):
        return fnops.clipped_grad(loss, 1.0, axis_name=name)(kernel, images)

    results, program = on_mesh(mode, clipped, (KERNEL, IMAGES), (P(), DATA), (P(), DATA))
    assert_close(results, clipped(None, KERNEL, IMAGES), 1e-4)
    assert not hlo.moved(program)


@pytest.mark.parametrize(("shape", "chunk_size"), [((4, 1), None), ((4, 1), 12), ((2, 2), 2)])
def test_materialized_kernels_with_auto_axes(shape, chunk_size):
    """On jax 0.10.2, plain `vmap(grad)` is wrong here."""

    def loss(kernel, image):
        return convolved(jnp.tanh(kernel), image)

    def results(kernel, images):
        def total(kernel):
            return fnops.per_example_grad_norm(loss, chunk_size=chunk_size)(kernel, images).sum()

        def gradient(image):
            return jax.grad(loss)(kernel, image)

        return (
            fnops.per_example_grad(loss, chunk_size=chunk_size)(kernel, images),
            fnops.clipped_grad(loss, 1.0, chunk_size=chunk_size)(kernel, images),
            fnops.vectorized_map(gradient, images, chunk_size=chunk_size, reduce="sum"),
            jax.grad(total)(kernel),
        )

    inputs = placed((KERNEL, IMAGES), (P(), DATA), mesh_for("auto", shape, ("data", "model")))
    assert_close(quick_jit(results)(*inputs), quick_jit(results)(KERNEL, IMAGES), 1e-4)


@pytest.mark.parametrize("chunk_size", [None, 8])
def test_some_leaves_of_a_batch_may_be_whole(chunk_size):
    def loss(kernel, image, key, weight):
        return weight * projected(kernel, image * jax.random.uniform(key, image.shape))

    keys, weights = jax.random.split(jax.random.key(0), 16), np.arange(16, dtype="f4")

    def results(images):
        return (
            fnops.clipped_grad(loss, 1.0, chunk_size=chunk_size)(KERNEL, images, keys, weights),
            fnops.per_example_grad(loss, chunk_size=chunk_size)(KERNEL, images, keys, weights),
            fnops.vectorized_map(lambda x: x[0] * x[1], (weights, images), chunk_size=chunk_size),
        )

    devices = mesh_for("explicit")
    with jax.set_mesh(devices):
        sharded = quick_jit(results)(placed(IMAGES, DATA, devices))
    assert_close(sharded, quick_jit(results)(IMAGES), 1e-4)
