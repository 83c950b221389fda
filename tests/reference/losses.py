"""Losses and penalties."""

import numpy as np


def reduce_loss(losses, *, weights=None, where=None, reduction="mean", label_weights=1.0):
    keep = np.broadcast_to(True if where is None else where, np.shape(losses))
    weights = np.where(keep, 1.0 if weights is None else np.float64(weights), 0)
    weighted = weights * np.where(keep, np.float64(losses), 0)
    if reduction == "none":
        return weighted
    divisors = {"sum": 1, "mean": keep.sum(), "weighted_mean": (weights * label_weights).sum()}
    return weighted.sum() / divisors[reduction] if divisors[reduction] else np.float64(0)


def softmax_cross_entropy(
    logits,
    labels,
    *,
    axis=-1,
    label_smoothing=0.0,
    class_weights=None,
    ignore_index=None,
    z_loss=0.0,
    weights=None,
    where=True,
    reduction="none",
):
    z = np.moveaxis(np.asarray(logits, np.float64), axis, -1)
    classes = z.shape[-1]
    if np.shape(labels) == np.shape(logits):
        p = np.moveaxis(np.asarray(labels, np.float64), axis, -1)
    else:
        p = np.asarray(labels)[..., None] == np.arange(classes)
        where = (True if where is None else where) & (np.asarray(labels) != ignore_index)
    w = np.ones(classes) if class_weights is None else np.float64(class_weights)
    q = (1 - label_smoothing) * p + label_smoothing / classes
    # -log p_i = log(sum_j exp(z_j - z_i)), and logaddexp keeps the digits of a small result.
    surprise = np.logaddexp.reduce(z[..., None, :] - z[..., :, None], axis=-1)
    losses = (w * q * surprise).sum(-1) + z_loss * np.logaddexp.reduce(z, axis=-1) ** 2
    return reduce_loss(
        losses, weights=weights, where=where, reduction=reduction, label_weights=(w * p).sum(-1)
    )


def l2_loss(x):
    return np.sum(np.square(np.asarray(x, np.float64))) / 2


def l2_penalty(leaves, scale=1.0):
    return scale * sum(map(l2_loss, leaves), np.float64(0))
