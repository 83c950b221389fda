"""Norms of a transformer's parameters, and distances between points."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import optax
import torch

import fnops
from benchmarks import torch_peer
from benchmarks.harness import Case, Contestant, forward, forward_backward, normal
from benchmarks.optimizers import transformer


def cases() -> Iterator[Case]:
    clip = optax.clip_by_global_norm(1.0)
    pairs = {
        "tree.norm": (fnops.tree.norm, optax.tree.norm),
        "tree.clip_by_norm": (
            lambda tree: fnops.tree.clip_by_norm(tree, 1.0),
            lambda tree: clip.update(tree, optax.EmptyState())[0],
        ),
    }
    for name, pair in pairs.items():
        build = functools.partial(_on_a_tree, forward_backward, *pair)
        yield Case(f"{name}, 13.8 M in 73 leaves", build, {"optax": 0.7})
        build = functools.partial(_on_a_tree, forward, *pair)
        yield Case(f"{name}, the same, forward only", build)
    name = "distances, (1024, 128) twice"
    yield Case(name, functools.partial(_distances, False))
    yield Case(f"{name}, all with a twin", functools.partial(_distances, True))


def _on_a_tree(timed: Callable, ours: Callable, theirs: Callable) -> list[Contestant]:
    tree = transformer(0)
    return [timed("fnops", ours, tree), timed("optax", theirs, tree)]


def _distances(twins: bool) -> list[Contestant]:
    def broadcast(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.linalg.norm(a[:, None] - b[None], axis=-1)

    a, b = normal(1024, 128), normal(1024, 128, seed=1)
    b = a + b / 1000 if twins else b
    accurate = functools.partial(torch.cdist, compute_mode="donot_use_mm_for_euclid_dist")
    return [
        forward_backward("fnops", fnops.pairwise_distances, a, b),
        forward_backward("jax.numpy", broadcast, a, b),
        torch_peer.forward_backward(accurate, a, b),
    ]
