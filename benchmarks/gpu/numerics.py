"""Norms, distances and the model-building ops."""

import functools
from collections.abc import Iterator

import jax.numpy as jnp

import fnops
from benchmarks.gpu.work import KEY, Work, normal, single, work


def numerics(shrink: int) -> Iterator[Work]:
    shape = 16384 // shrink, 4096
    x, y = normal(*shape), normal(*shape)
    for name, ours, inputs in [
        ("norm", functools.partial(fnops.norm, axis=1), (x,)),
        ("normalize", fnops.normalize, (x,)),
        ("clip_by_norm", lambda x: fnops.clip_by_norm(x, 1.0), (x,)),
        ("cosine_similarity", fnops.cosine_similarity, (x, y)),
        ("safe_sum", lambda *parts: fnops.safe_sum(parts), (x, y)),
        ("shake_shake", lambda *a: fnops.shake_shake(a[:2], key=a[2], training=True), (x, y, KEY)),
    ]:
        yield work(f"{name}, {shape}", ours, *inputs)
    yield work(
        f"adversarial_perturbation, {shape}",
        lambda x: fnops.adversarial_perturbation(lambda x: jnp.sin(x).sum(), x, epsilon=1.0),
        x,
        gradients=False,
    )
    points = 4096 // shrink, 256
    name = f"pairwise_distances, {points} twice"
    yield work(name, fnops.pairwise_distances, normal(*points), normal(*points))
    for p in 1, 3, jnp.inf:
        ours = functools.partial(fnops.pairwise_distances, p=p)
        yield work(f"{name}, p={p}", ours, normal(*points), normal(*points))
    yield work(
        "nearest_code, (65536, 64) and (8192, 64)",
        lambda x, codebook: fnops.nearest_code(x, codebook)[0],
        *(normal(65536, 64), single(8192, 64)),
    )
    for shape in (2**20, 2, 3), (256, 1024):
        yield work(f"orthonormalize, {shape}", fnops.orthonormalize, single(*shape))
    yield work("rodrigues, (1048576, 3)", fnops.rodrigues, single(2**20, 3))
    yield work(
        "sobel_magnitude, (256, 224, 224, 3)", fnops.sobel_magnitude, normal(256, 224, 224, 3)
    )
    yield work(
        "simhash_decompose, (4096, 4096) to 1024",
        lambda x, key: fnops.simhash_decompose(x, 1024, key=key),
        *(single(4096, 4096), KEY),
        gradients=False,
    )
