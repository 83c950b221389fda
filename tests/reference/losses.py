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


def _loss(formula):
    def reduced(*arrays, weights=None, where=None, reduction="none", **options):
        losses = formula(*(np.asarray(x, np.float64) for x in arrays), **options)
        return reduce_loss(losses, weights=weights, where=where, reduction=reduction)

    return reduced


def _times(weight, x):
    """`weight * x`, with `0 * inf` taken as 0."""
    return weight * np.where(weight == 0, 0, x)


def _log(x):
    with np.errstate(divide="ignore"):
        return np.log(x)


def _class_loss(
    per_class, labels, *, axis=-1, class_weights=None, ignore_index=None, where=None, **reduction
):
    """The labels' expectation of `class_weights * per_class`, reduced."""
    labels, classes = np.asarray(labels), per_class.shape[axis]
    if labels.shape == per_class.shape:
        mass = np.moveaxis(np.float64(labels), axis, -1)
    else:
        mass = np.float64(labels[..., None] == np.arange(classes))
        where = (True if where is None else where) & (labels != ignore_index)
    mass = mass * (1 if class_weights is None else np.float64(class_weights))
    losses = _times(mass, np.moveaxis(per_class, axis, -1)).sum(-1)
    reduction = {"reduction": "none", **reduction}
    return reduce_loss(losses, where=where, label_weights=mass.sum(-1), **reduction)


def nll_loss(log_probs, labels, **options):
    return _class_loss(-np.asarray(log_probs, np.float64), labels, **options)


def softmax_focal_loss(logits, labels, *, gamma=2.0, axis=-1, **options):
    z = np.moveaxis(np.asarray(logits, np.float64), axis, -1)
    nll = np.moveaxis(np.logaddexp.reduce(z[..., None, :] - z[..., :, None], axis=-1), -1, axis)
    return _class_loss((-np.expm1(-nll)) ** gamma * nll, labels, axis=axis, **options)


def _capped(z, cap):
    return z if cap is None else np.where(z == -np.inf, z, cap * np.tanh(z / cap))


def _logits(hidden, kernel, bias):
    return np.float64(hidden) @ np.float64(kernel) + (0 if bias is None else np.float64(bias))


def _log_softmax(z, temperature):
    """`log p_i = -log(sum_j exp(z_j - z_i))`, where `logaddexp` keeps a small result's digits."""
    with np.errstate(invalid="ignore"):
        gaps = (z[..., None, :] - z[..., :, None]) / temperature
        return np.where(z == -np.inf, z, -np.logaddexp.reduce(gaps, axis=-1))


def softmax_cross_entropy(
    logits,
    labels,
    *,
    axis=-1,
    label_smoothing=0.0,
    class_weights=None,
    ignore_index=None,
    z_loss=0.0,
    soft_cap=None,
    weights=None,
    where=True,
    reduction="none",
):
    z = _capped(np.moveaxis(np.asarray(logits, np.float64), axis, -1), soft_cap)
    classes = z.shape[-1]
    if np.shape(labels) == np.shape(logits):
        p = np.moveaxis(np.asarray(labels, np.float64), axis, -1)
    else:
        p = np.asarray(labels)[..., None] == np.arange(classes)
        where = (True if where is None else where) & (np.asarray(labels) != ignore_index)
    w = np.ones(classes) if class_weights is None else np.float64(class_weights)
    q = (1 - label_smoothing) * p + label_smoothing / classes
    losses = (
        _times(w * q, -_log_softmax(z, 1)).sum(-1) + z_loss * np.logaddexp.reduce(z, axis=-1) ** 2
    )
    return reduce_loss(
        losses, weights=weights, where=where, reduction=reduction, label_weights=(w * p).sum(-1)
    )


def linear_cross_entropy(hidden, kernel, labels, *, bias=None, chunk_size=None, **options):
    return softmax_cross_entropy(_logits(hidden, kernel, bias), labels, **options)


def linear_token_stats(
    hidden,
    kernel,
    labels,
    *,
    bias=None,
    temperature=1.0,
    soft_cap=None,
    ignore_index=None,
    where=True,
    chunk_size=None,
):
    z = _capped(_logits(hidden, kernel, bias), soft_cap)
    log_p, labels = _log_softmax(z, temperature), np.asarray(labels)
    stats = (
        _times(labels[..., None] == np.arange(z.shape[-1]), log_p).sum(-1),
        -_times(np.exp(log_p), log_p).sum(-1),
        np.logaddexp.reduce(z / temperature, axis=-1),
        z.argmax(-1),
    )
    return tuple(np.where(where & (labels != ignore_index), x, 0) for x in stats)


def linear_distillation_loss(
    hidden,
    kernel,
    teacher_hidden,
    teacher_kernel,
    *,
    bias=None,
    teacher_bias=None,
    soft_cap=None,
    chunk_size=None,
    **options,
):
    student = _capped(_logits(hidden, kernel, bias), soft_cap)
    teacher = _capped(_logits(teacher_hidden, teacher_kernel, teacher_bias), soft_cap)
    return distillation_loss(student, teacher, **options)


@_loss
def sigmoid_cross_entropy(x, y, *, pos_weight=1.0, label_smoothing=0.0):
    q = (1 - label_smoothing) * y + label_smoothing / 2
    return pos_weight * q * np.logaddexp(0, -x) + (1 - q) * np.logaddexp(0, x)


@_loss
def binary_cross_entropy(p, y):
    with np.errstate(divide="ignore"):
        return -_times(y, np.log(p)) - _times(1 - y, np.log1p(-p))


@_loss
def kl_loss(log_probs, targets, *, axis=-1, log_targets=False):
    t, log_t = (np.exp(targets), targets) if log_targets else (targets, _log(targets))
    return np.sum(_times(t, log_t) - _times(t, log_probs), axis)


@_loss
def sigmoid_focal_loss(x, y, *, alpha=0.25, gamma=2.0):
    miss = y * np.exp(-np.logaddexp(0, x)) + (1 - y) * np.exp(-np.logaddexp(0, -x))
    balance = 1 if alpha is None else alpha * y + (1 - alpha) * (1 - y)
    return balance * miss**gamma * sigmoid_cross_entropy(x, y)


@_loss
def hinge_loss(scores, labels):
    return np.maximum(0, 1 - labels * scores)


@_loss
def squared_error(x, y):
    return (x - y) ** 2


@_loss
def absolute_error(x, y):
    return abs(x - y)


@_loss
def log_cosh_loss(x, y):
    e = abs(x - y)  # cosh(e) = 1 + 2 sinh(e / 2)**2, and beyond 100 it is exp(e) / 2.
    return np.where(e < 100, np.log1p(2 * np.sinh(np.minimum(e, 100) / 2) ** 2), e - np.log(2))


@_loss
def huber_loss(x, y, *, delta=1.0):
    return np.where(abs(x - y) <= delta, (x - y) ** 2 / 2, delta * (abs(x - y) - delta / 2))


@_loss
def smooth_l1_loss(x, y, *, beta=1.0):
    return huber_loss(x, y, delta=beta) / beta if beta else abs(x - y)


@_loss
def gaussian_nll_loss(means, targets, variances, *, eps=1e-6):
    v = np.maximum(variances[..., None] if variances.ndim == means.ndim - 1 else variances, eps)
    return (np.log(v) + (means - targets) ** 2 / v) / 2


@_loss
def poisson_loss(x, y, *, log_input=True, full=False, eps=1e-8):
    losses = np.exp(x) - y * x if log_input else x - _times(y, _log(x + eps))
    t = np.maximum(y, 1)
    return losses + (full & (y > 1)) * (t * np.log(t) - t + np.log(2 * np.pi * t) / 2)


@_loss
def reconstruction_loss(x, y, *, kind="squared_l2", batch_ndims=1):
    axes = tuple(range(batch_ndims, x.ndim))
    total = np.sum(abs(x - y) ** (1 if kind == "l1" else 2), axes)
    return np.sqrt(total) if kind == "l2" else total


@_loss
def contrastive_loss(d, same, *, positive_margin=0.0, negative_margin=1.0):
    pull, push = np.maximum(d - positive_margin, 0), np.maximum(negative_margin - d, 0)
    return (same * pull**2 + (1 - same) * push**2) / 2


@_loss
def triplet_loss(a, p, n, *, margin=1.0):
    return np.maximum(endpoint_error(a, p) - endpoint_error(a, n) + margin, 0)


@_loss
def nt_xent_loss(a, b, *, temperature=0.1):
    z, pairs = np.concatenate([a, b]), len(a)
    z = z / np.where(z.any(1), np.linalg.norm(z, axis=1), 1)[:, None]
    similarity, losses = z @ z.T / temperature, []
    for i, row in enumerate(similarity):
        losses.append(np.logaddexp.reduce(np.delete(row - row[(i + pairs) % (2 * pairs)], i)))
    return np.reshape(losses, (2, pairs)).mean(0)


@_loss
def distillation_loss(student, teacher, *, temperature=1.0, kind="kl"):
    if kind == "mse":
        return np.mean((student - teacher) ** 2, -1)
    log_q, log_p = _log_softmax(student, temperature), _log_softmax(teacher, temperature)

    def kl(log_a, log_b):
        with np.errstate(invalid="ignore"):
            return _times(np.exp(log_a), log_a - log_b).sum(-1)

    if kind == "js":
        log_m = np.logaddexp(log_p, log_q) - np.log(2)
        return temperature**2 * (kl(log_p, log_m) + kl(log_q, log_m)) / 2
    return temperature**2 * (kl(log_p, log_q) if kind == "kl" else kl(log_q, log_p))


@_loss
def dice_loss(p, t, *, axis, smooth=1.0):
    return 1 - (2 * np.sum(p * t, axis) + smooth) / (np.sum(p, axis) + np.sum(t, axis) + smooth)


@_loss
def tversky_loss(p, t, *, axis, alpha=0.5, beta=0.5, smooth=1.0):
    tp, fp, fn = (np.sum(x, axis) for x in (p * t, p * (1 - t), (1 - p) * t))
    return (alpha * fp + beta * fn) / (tp + alpha * fp + beta * fn + smooth)


@_loss
def box_iou_loss(a, b, *, kind="giou"):
    (a_low, a_high), (b_low, b_high) = np.split(a, 2, -1), np.split(b, 2, -1)
    both = np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0).prod(-1)
    union = (a_high - a_low).prod(-1) + (b_high - b_low).prod(-1) - both
    hull = np.maximum(a_high, b_high) - np.minimum(a_low, b_low)
    offset = (a_low + a_high - b_low - b_high) / 2
    giou, diou = 1 - union / hull.prod(-1), (offset**2).sum(-1) / (hull**2).sum(-1)
    return 1 - both / union + {"iou": 0, "giou": giou, "diou": diou}[kind]


@_loss
def endpoint_error(flow, target):
    return np.linalg.norm(flow - target, axis=-1)


def flow_outlier_rate(flow, target, *, where=None):
    error = endpoint_error(flow, target)
    return reduce_loss((error > 3) & (error > 0.05 * endpoint_error(target, 0)), where=where)


def multiscale_endpoint_loss(flows, target, level_weights):
    def resize(line, size):
        return np.interp((np.arange(size) + 0.5) * len(line) / size - 0.5, range(len(line)), line)

    total = 0
    for flow, weight in zip(flows, level_weights, strict=True):
        (_, h, w, _), (_, full_h, full_w, _) = flow.shape, target.shape
        small = np.apply_along_axis(resize, 2, np.apply_along_axis(resize, 1, target, h), w)
        total += weight * endpoint_error(flow, small * [w / full_w, h / full_h]).sum() / len(flow)
    return total


def multilevel_loss(loss_fn, outputs, targets, *, normalizer=1.0):
    return sum(np.sum(loss_fn(outputs[k], targets[k])) for k in outputs) / normalizer


def gradient_penalty(critic, real, fake, *, key, kind="two_sided", **reduction):
    """Only where the draws cannot matter. `critic` is differentiated by a complex step."""
    steps = 1e-30j * np.eye(real[0].size).reshape(-1, *real.shape[1:])
    norms = [
        np.linalg.norm([critic(x + step).imag * 1e30 for step in steps]) for x in (real + fake) / 2
    ]
    excess = np.maximum(np.array(norms) - 1, 0 if kind == "one_sided" else -1)
    return reduce_loss(excess**2, **{"reduction": "none", **reduction})


def l1_penalty(leaves, scale=1.0):
    return scale * sum((np.abs(np.float64(x)).sum() for x in leaves), np.float64(0))


def l2_loss(x):
    return np.sum(np.square(np.asarray(x, np.float64))) / 2


def l2_penalty(leaves, scale=1.0):
    return scale * sum(map(l2_loss, leaves), np.float64(0))
