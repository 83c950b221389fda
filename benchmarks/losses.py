"""Losses, forward and backward."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import optax
import torch.nn.functional as F

import fnops
from benchmarks import torch_peer
from benchmarks.harness import Case, Contestant, forward_backward, normal

CLASSES = 32000


def cases() -> Iterator[Case]:
    yield Case("softmax cross-entropy, (512, 32000)", _softmax_cross_entropy, {"optax": 0.9})
    yield Case("sigmoid cross-entropy, (512, 32000)", _sigmoid_cross_entropy, {"optax": 0.9})


def _ids(count: int) -> jax.Array:
    return jax.random.randint(jax.random.key(0), (count,), 0, CLASSES)


def _softmax_cross_entropy() -> list[Contestant]:
    logits, labels = normal(512, CLASSES), _ids(512)
    torch_labels = torch_peer.tensor(labels).long()
    with_optax = optax.softmax_cross_entropy_with_integer_labels
    return [
        forward_backward("fnops", lambda x: fnops.softmax_cross_entropy(x, labels), logits),
        forward_backward("optax", lambda x: with_optax(x, labels), logits),
        torch_peer.forward_backward(
            lambda x: F.cross_entropy(x, torch_labels, reduction="none"), logits
        ),
    ]


def _sigmoid_cross_entropy() -> list[Contestant]:
    logits, labels = normal(512, CLASSES), (normal(512, CLASSES, seed=1) > 0).astype(jnp.float32)
    torch_labels = torch_peer.tensor(labels)
    return [
        forward_backward("fnops", fnops.sigmoid_cross_entropy, logits, fixed=[labels]),
        forward_backward("optax", optax.sigmoid_binary_cross_entropy, logits, fixed=[labels]),
        torch_peer.forward_backward(
            lambda x: F.binary_cross_entropy_with_logits(x, torch_labels, reduction="none"), logits
        ),
    ]
