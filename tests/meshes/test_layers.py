"""Per-example gradients of real layers on a sharded batch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax

import fnops
from tests import hlo
from tests.loops.support import assert_clipped_sum, by_vmap
from tests.meshes.support import mesh_for, on_mesh, placed
from tests.support import assert_close, assert_close_normwise, normal, quick_jit

pytestmark = pytest.mark.extended

DATA = P("data")
KERNEL, IMAGES = normal(3, 3, 4, 8) / 4, normal(16, 3, 3, 4, seed=1)


def convolved(kernel, image):
    layout = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(image[None], kernel, (1, 1), "SAME", dimension_numbers=layout)
    return jnp.tanh(y).sum()


def projected(kernel, image):
    return jnp.tanh(jnp.einsum("td,hgde->thge", image[0], kernel)).sum()


def check_against_vmap(loss, total, info, *batch):
    losses, norms, grads = by_vmap(loss, KERNEL, *batch)
    assert_clipped_sum(total, grads, norms, 1.0)
    assert_close(info.norms, norms, 1e-4)
    assert_close_normwise(info.losses, losses, 1e-4)


@pytest.mark.parametrize(
    ("mode", "loss"),
    [
        ("auto", convolved),
        ("explicit", convolved),
        ("explicit", projected),
        ("shard_map", convolved),
    ],
)
def test_factored_kernels(mode, loss):
    def clipped(name, kernel, images):
        return fnops.clipped_grad(loss, 1.0, axis_name=name)(kernel, images)

    results, program = on_mesh(mode, clipped, (KERNEL, IMAGES), (P(), DATA), (P(), DATA))
    check_against_vmap(loss, *results, IMAGES)
    assert not hlo.moved(program)


def squashed(kernel, image):
    return convolved(jnp.tanh(kernel), image)


@functools.cache
def loops_over_convolutions(chunk_size):
    def results(kernel, images):
        def total_norm(kernel):
            return fnops.per_example_grad_norm(squashed, chunk_size=chunk_size)(
                kernel, images
            ).sum()

        def gradient(image):
            return jax.grad(squashed)(kernel, image)

        return (
            fnops.per_example_grad(squashed, chunk_size=chunk_size)(kernel, images),
            fnops.clipped_grad(squashed, 1.0, chunk_size=chunk_size)(kernel, images),
            fnops.vectorized_map(gradient, images, chunk_size=chunk_size, reduce="sum"),
            jax.grad(total_norm)(kernel),
        )

    return quick_jit(results)


@pytest.mark.oldest
@pytest.mark.parametrize(("shape", "chunk_size"), [((4, 1), None), ((2, 2), 12)])
def test_materialized_kernels_with_auto_axes(shape, chunk_size):
    """On jax 0.10.2, plain `vmap(grad)` is wrong here."""
    inputs = placed((KERNEL, IMAGES), (P(), DATA), mesh_for("auto", shape, ("data", "model")))
    with fnops.implementation("cpu"):  # With nothing factored, the GPU's code is the same.
        expected = loops_over_convolutions(None)(KERNEL, IMAGES)
        assert_close_normwise(loops_over_convolutions(chunk_size)(*inputs), expected, 1e-4)


def with_dropout(kernel, image, key, weight):
    return weight * projected(kernel, image * jax.random.uniform(key, image.shape))


@pytest.mark.parametrize("chunk_size", [None, 8])
def test_some_leaves_of_a_batch_may_be_whole(chunk_size):
    keys, weights = jax.random.split(jax.random.key(0), 16), np.arange(16, dtype="f4")

    @quick_jit
    def results(images):
        batch = images, keys, weights
        return (
            fnops.clipped_grad(with_dropout, 1.0, chunk_size=chunk_size)(KERNEL, *batch),
            fnops.per_example_grad(with_dropout, chunk_size=chunk_size)(KERNEL, *batch),
            fnops.vectorized_map(lambda x: x[0] * x[1], (weights, images), chunk_size=chunk_size),
        )

    devices = mesh_for("explicit")
    with jax.set_mesh(devices), fnops.implementation("cpu"):
        clipped, grads, products = results(placed(IMAGES, DATA, devices))
    check_against_vmap(with_dropout, *clipped, IMAGES, keys, weights)
    assert_close_normwise(grads, by_vmap(with_dropout, KERNEL, IMAGES, keys, weights)[2], 1e-4)
    assert_close(products, weights[:, None, None, None] * IMAGES)
