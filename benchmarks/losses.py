"""Losses, forward and backward."""

from collections.abc import Iterator

import jax
import optax
import torch.nn.functional as F

import fnops
from benchmarks import torch_peer
from benchmarks.harness import Case, Contestant, forward_backward, normal


def cases() -> Iterator[Case]:
    yield Case("softmax cross-entropy, (512, 32000)", _softmax_cross_entropy, {"optax": 0.9})


def _softmax_cross_entropy() -> list[Contestant]:
    logits = normal(512, 32000)
    labels = jax.random.randint(jax.random.key(0), (512,), 0, 32000)
    torch_labels = torch_peer.tensor(labels).long()
    with_optax = optax.softmax_cross_entropy_with_integer_labels
    return [
        forward_backward("fnops", lambda x: fnops.softmax_cross_entropy(x, labels), logits),
        forward_backward("optax", lambda x: with_optax(x, labels), logits),
        torch_peer.forward_backward(
            lambda x: F.cross_entropy(x, torch_labels, reduction="none"), logits
        ),
    ]
