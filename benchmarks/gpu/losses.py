"""Losses, beside optax."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

import fnops
from benchmarks.gpu.work import KEY, Work, ids, normal, positive, shares, single, work


def cross_entropies(shrink: int) -> Iterator[Work]:
    """optax gets float32 logits, without which its losses have three digits."""
    for shape in (8192 // shrink, 128256), (65536 // shrink, 1000):
        yield work(
            f"softmax_cross_entropy, {shape}",
            fnops.softmax_cross_entropy,
            normal(*shape),
            ids(shape[1], shape[0]),
            peer=("optax", lambda x, labels: _by_ids(x.astype(jnp.float32), labels)),
            floor=0.98,
            torch=lambda torch, x, labels: cross_entropy_in_torch(torch, x, labels, "none"),
        )
    shape = 8192 // shrink, 32000
    yield work(
        f"softmax_cross_entropy of probabilities, {shape}",
        fnops.softmax_cross_entropy,
        normal(*shape),
        normal(*shape).then(jax.nn.softmax).fixed,
        peer=("optax", lambda x, p: optax.softmax_cross_entropy(x.astype(jnp.float32), p)),
        floor=0.98,
    )
    yield work(
        f"sigmoid_cross_entropy, {shape}",
        fnops.sigmoid_cross_entropy,
        normal(*shape),
        shares(*shape, dtype=jnp.bfloat16).fixed,
        peer=("optax", lambda x, p: optax.sigmoid_binary_cross_entropy(x.astype(jnp.float32), p)),
        floor=0.98,
    )


_by_ids = optax.softmax_cross_entropy_with_integer_labels


def cross_entropy_in_torch(torch: Any, logits: Any, labels: Any, reduction: str) -> Any:
    return torch.nn.functional.cross_entropy(logits.float(), labels.long(), reduction=reduction)


def _kl_in_optax(log_probs: Array, targets: Array) -> Array:
    return optax.losses.kl_divergence(log_probs.astype(jnp.float32), targets.astype(jnp.float32))


def others(shrink: int) -> Iterator[Work]:
    shape = 4096 // shrink, 4096
    x, y, p = normal(*shape), normal(*shape).fixed, shares(*shape, dtype=jnp.bfloat16)
    labels = ids(shape[1], shape[0])

    def in_optax(name: str) -> tuple:
        return "optax", lambda x, y: getattr(optax, name)(x.astype(jnp.float32), y)

    for loss, inputs, peer in [
        (fnops.reduce_loss, (x,), None),
        (fnops.sigmoid_focal_loss, (x, p.fixed), in_optax("sigmoid_focal_loss")),
        (fnops.hinge_loss, (x, y.then(lambda y: jnp.where(y < 0, -1, 1))), in_optax("hinge_loss")),
        (fnops.squared_error, (x, y), in_optax("squared_error")),
        (fnops.absolute_error, (x, y), None),
        (fnops.log_cosh_loss, (x, y), in_optax("log_cosh")),
        (fnops.huber_loss, (x, y), in_optax("huber_loss")),
        (fnops.smooth_l1_loss, (x, y), in_optax("huber_loss")),  # They agree at their defaults.
        (fnops.gaussian_nll_loss, (x, y, positive(*shape)), None),
        (fnops.poisson_loss, (x, positive(*shape).fixed), None),
        (fnops.binary_cross_entropy, (p, p.fixed), None),
        (fnops.kl_loss, (x, p.fixed), ("optax", _kl_in_optax)),
        (fnops.nll_loss, (x, labels), None),
        (fnops.softmax_focal_loss, (x, labels), None),
        (fnops.reconstruction_loss, (x, y), None),
        (fnops.contrastive_loss, (p, p.fixed), None),
        (fnops.triplet_loss, (x, normal(*shape), normal(*shape)), None),
        (fnops.nt_xent_loss, (x, normal(*shape)), None),
        (fnops.distillation_loss, (x, y), None),
        (fnops.l2_loss, (x,), None),
        (fnops.l2_penalty, (single(*shape),), None),
        (fnops.l1_penalty, (single(*shape),), None),
    ]:
        yield work(f"{loss.__name__}, {shape}", loss, *inputs, peer=peer)
    for loss in fnops.dice_loss, fnops.tversky_loss:
        yield work(f"{loss.__name__}, {shape}", functools.partial(loss, axis=1), p, p.fixed)
    yield work(
        f"softmax_focal_loss of probabilities, {shape}", fnops.softmax_focal_loss, x, p.fixed
    )
    yield work(
        f"poisson_loss of rates, full, {shape}",
        functools.partial(fnops.poisson_loss, log_input=False, full=True),
        *(positive(*shape), positive(*shape).fixed),
    )
    yield work(
        f"multilevel_loss, two of {shape}",
        lambda a, b, y: fnops.multilevel_loss(fnops.huber_loss, {3: a, 4: b}, {3: y, 4: y}),
        *(x, normal(*shape), y),
    )
    yield work(
        f"gradient_penalty, {shape}",
        lambda w, x, y, key: fnops.gradient_penalty(lambda x: jnp.tanh(x @ w).sum(), x, y, key=key),
        *(normal(4096, 1024), x.fixed, y, KEY),
    )
    boxes = [positive(2**20 // shrink, 4).then(lambda x: x.cumsum(1)) for _ in range(2)]
    yield work("box_iou_loss, 1 M boxes", fnops.box_iou_loss, boxes[0], boxes[1].fixed)
    shape = 32, 384, 512, 2
    flow, target = normal(*shape), normal(*shape).fixed
    yield work(f"endpoint_error, {shape}", fnops.endpoint_error, flow, target)
    yield work(
        f"flow_outlier_rate, {shape}", fnops.flow_outlier_rate, flow, target, gradients=False
    )
    yield work(
        f"multiscale_endpoint_loss, {shape}",
        lambda a, b, target: fnops.multiscale_endpoint_loss([a, b], target, [1.0, 0.5]),
        *(normal(32, 96, 128, 2), normal(32, 48, 64, 2), target),
    )
