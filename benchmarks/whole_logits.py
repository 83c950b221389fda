"""The language-model losses as they are usually written, beside ours. Both benchmarks run them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

import fnops

CAP, TEMPERATURE, PEER = 30.0, 2.0, "whole logits"


class Pair(NamedTuple):
    """The functions take `hidden`, `kernel`, and then the labels or the teacher's head."""

    name: str
    ours: Callable
    on_whole_logits: Callable
    # A cheaper formula on whole logits, which loses a close student's digits.
    textbook: Callable | None = None

    @property
    def peers(self) -> dict[str, Callable]:
        others = {"textbook": self.textbook} if self.textbook else {}
        return {PEER: self.on_whole_logits} | others


def _logits(hidden: Array, kernel: Array) -> Array:
    return (hidden @ kernel).astype(jnp.float32)


def _reduce(losses: Array, reduction: str) -> Array:
    return losses.mean() if reduction == "mean" else losses


def cross_entropy(reduction: str, soft_cap: float | None = None) -> Pair:
    def on_whole_logits(hidden: Array, kernel: Array, labels: Array) -> Array:
        logits = _logits(hidden, kernel)
        logits = logits if soft_cap is None else soft_cap * jnp.tanh(logits / soft_cap)
        return _reduce(optax.softmax_cross_entropy_with_integer_labels(logits, labels), reduction)

    ours = functools.partial(fnops.linear_cross_entropy, soft_cap=soft_cap, reduction=reduction)
    name = f"linear_cross_entropy, {'' if soft_cap is None else 'soft cap, '}{reduction}"
    return Pair(name, ours, on_whole_logits)


def weighted_cross_entropy() -> Pair:
    def class_weights(kernel: Array) -> Array:
        return jnp.linspace(0.5, 2, kernel.shape[1])

    def ours(hidden: Array, kernel: Array, labels: Array) -> Array:
        weights = class_weights(kernel)
        return fnops.linear_cross_entropy(
            hidden, kernel, labels, class_weights=weights, reduction="weighted_mean"
        )

    def on_whole_logits(hidden: Array, kernel: Array, labels: Array) -> Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(_logits(hidden, kernel), labels)
        return jnp.average(losses, weights=class_weights(kernel)[labels])

    return Pair("linear_cross_entropy, class weights, weighted mean", ours, on_whole_logits)


def token_stats() -> Pair:
    def ours(hidden: Array, kernel: Array, labels: Array) -> tuple[Array, ...]:
        return fnops.linear_token_stats(hidden, kernel, labels, temperature=TEMPERATURE)[:3]

    def on_whole_logits(hidden: Array, kernel: Array, labels: Array) -> tuple[Array, ...]:
        logits = _logits(hidden, kernel) / TEMPERATURE
        logsumexp = jax.nn.logsumexp(logits, -1, keepdims=True)
        log_probs = logits - logsumexp
        entropy = -jnp.sum(jnp.exp(log_probs) * log_probs, -1)
        return jnp.take_along_axis(log_probs, labels[:, None], -1)[:, 0], entropy, logsumexp[:, 0]

    return Pair("linear_token_stats", ours, on_whole_logits)


def distillation(kind: str, reduction: str) -> Pair:
    options = {"temperature": TEMPERATURE, "kind": kind, "reduction": reduction}

    def on_whole_logits(hidden: Array, kernel: Array, *teacher: Array) -> Array:
        return fnops.distillation_loss(hidden @ kernel, teacher[0] @ teacher[1], **options)

    def kl(log_p: Array, log_q: Array) -> Array:
        return jnp.sum(jnp.exp(log_p) * (log_p - log_q), -1)

    def textbook(hidden: Array, kernel: Array, *teacher: Array) -> Array:
        log_q = jax.nn.log_softmax(_logits(hidden, kernel) / TEMPERATURE)
        log_p = jax.nn.log_softmax(_logits(*teacher) / TEMPERATURE)
        if kind == "js":
            log_m = jnp.logaddexp(log_p, log_q) - jnp.log(2)
            losses = (kl(log_p, log_m) + kl(log_q, log_m)) / 2
        else:
            losses = kl(log_p, log_q) if kind == "kl" else kl(log_q, log_p)
        return _reduce(TEMPERATURE**2 * losses, reduction)

    ours = functools.partial(fnops.linear_distillation_loss, **options)
    return Pair(f"linear_distillation_loss, {kind}, {reduction}", ours, on_whole_logits, textbook)
