"""The model-building ops, beside the few lines of `jax.numpy` that each replaces."""

import functools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
from jax import Array, lax

import fnops
from benchmarks.harness import Case, Contestant, forward_backward, normal


def quantized(x: Array, codebook: Array) -> Array:
    return codebook[jnp.argmin(jnp.sum(codebook**2, 1) - 2 * x @ codebook.T, 1)]


def gram_schmidt(vectors: Array) -> Array:
    rows = []
    for row in jnp.unstack(vectors, axis=-2):
        for earlier in rows:
            row -= jnp.sum(row * earlier, -1, keepdims=True) * earlier
        rows.append(row / jnp.linalg.norm(row, axis=-1, keepdims=True))
    return jnp.stack(rows, -2)


def by_qr(vectors: Array) -> Array:
    q, r = jnp.linalg.qr(vectors.T)
    return (q * jnp.sign(jnp.diag(r))).T


def rotation(axis_angle: Array) -> Array:
    angle = jnp.linalg.norm(axis_angle + 1e-8, axis=-1)[:, None, None]
    k = jnp.cross(jnp.eye(3), axis_angle[:, None]) / angle
    return jnp.eye(3) + jnp.sin(angle) * k + (1 - jnp.cos(angle)) * k @ k


def edges(images: Array) -> Array:
    kernel, channels = jnp.outer(jnp.array([1.0, 2, 1]), jnp.array([-1.0, 0, 1])), images.shape[-1]
    filters = jnp.tile(jnp.stack([kernel, kernel.T], -1), channels)[:, :, None]
    padded = jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    slopes = lax.conv_general_dilated(
        padded,
        filters,
        (1, 1),
        "VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=channels,
    )
    return jnp.sqrt(jnp.square(slopes.reshape(*images.shape, 2)).sum(-1) + 1e-12)


def cases() -> Iterator[Case]:
    def nearest_code(x: Array, codebook: Array) -> Array:
        return fnops.nearest_code(x, codebook)[0]

    works = [
        (nearest_code, quantized, (16384, 64), (1024, 64)),
        (nearest_code, quantized, (4096, 256), (8192, 256)),
        (fnops.orthonormalize, gram_schmidt, (65536, 2, 3)),
        (fnops.orthonormalize, gram_schmidt, (64, 16, 256)),
        (fnops.orthonormalize, by_qr, (256, 1024)),
        (fnops.rodrigues, rotation, (262144, 3)),
        (fnops.sobel_magnitude, edges, (16, 224, 224, 3)),
    ]
    for ours, theirs, *shapes in works:
        name = f"{ours.__name__}, {' and '.join(map(str, shapes))}"
        # Rounding gives the snippets a few other codes, and other slopes where an edge is faint.
        yield Case(name, functools.partial(_pair, ours, theirs, shapes), tolerance=2e-2)


def _pair(ours: Callable, theirs: Callable, shapes: list[tuple[int, ...]]) -> list[Contestant]:
    inputs = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    return [
        forward_backward("fnops", ours, *inputs),
        forward_backward("jax.numpy", theirs, *inputs),
    ]
