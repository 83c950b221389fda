"""A linear layer and its softmax cross-entropy. `_blocked.py` computes it without the logits."""

import functools

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName, shard_count
from fnops._sharding.explicit import reshard_like
from fnops._special.exponentials import subtract_max
from fnops._tuning.choice import tuned
from fnops.losses._blocked import HeadLoss, blocked_versions
from fnops.losses._classes import ClassAxis
from fnops.losses._head import SoftmaxStats, checked_head, softmax_stats
from fnops.losses._labels import class_ids, valid_ids
from fnops.losses._reduce import REDUCTION_OPTIONS, loss_mask
from fnops.losses._softmax import Terms, checked_cross_entropy, nll_and_logsumexp


def _on_whole_logits(loss: HeadLoss) -> Array:
    """The plain version: all the logits, then each row's statistics, then `_cross_entropy`."""
    return loss.evaluate(lambda head, ids: softmax_stats(head.logits(), ids))


def _cross_entropy(
    classes: ClassAxis, stats: SoftmaxStats, ids: Array, smoothing: ArrayLike, z_loss: ArrayLike
) -> Array:
    """Each row's loss. The last axis of `stats` has one entry for each shard of the classes."""
    max_logit = classes.max(stats.max_logit)
    log_rescale = subtract_max(
        stats.max_logit, max_logit
    )  # From each shard's maximum to the row's.
    label_logit = subtract_max(classes.sum(stats.label_logit), max_logit)
    sum_exp_others = classes.sum(stats.sum_exp_others * jnp.exp(log_rescale))
    nll, logsumexp = nll_and_logsumexp(label_logit, sum_exp_others)
    num_shards = log_rescale.shape[-1] * shard_count(classes.axis_name)
    uniform_nll = logsumexp - classes.sum(stats.mean_shifted + log_rescale) / num_shards

    terms = Terms(nll, uniform_nll, max_logit, logsumexp)
    losses = checked_cross_entropy("linear_cross_entropy", terms, smoothing, z_loss)
    valid, rule = valid_ids(ids, classes.count)
    return nan_unless(valid, losses, f"linear_cross_entropy: `labels` must be {rule}").squeeze(-1)


@op(
    static=("chunk_size", "class_axis_name", *REDUCTION_OPTIONS),
    integers=("labels", "ignore_index"),
)
def linear_cross_entropy(
    hidden: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    label_smoothing: ArrayLike = 0.0,
    ignore_index: int | None = None,
    z_loss: ArrayLike = 0.0,
    chunk_size: int | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
    class_axis_name: AxisName = None,
) -> Array:
    """`softmax_cross_entropy(hidden @ kernel + bias, labels)`, without ever holding all the logits.

    They are computed for a block of classes at a time, and again for the gradient. On a GPU or a
    TPU, a reduction over many tokens takes blocks of tokens, and computes each only once.
    Half-precision products accumulate in float32, and their logits are not rounded back. PyTorch's
    `Linear` and tied embeddings keep their weights as `(classes, width)`: pass the transpose.

    Args:
        hidden: Of shape `(..., width)`.
        kernel: Of shape `(width, classes)`.
        labels: Integer class ids of shape `(...)`, or a scalar.
        bias: Of shape `(classes,)`. A class whose bias is `-inf` is ruled out.
        label_smoothing: As in `softmax_cross_entropy`, like all arguments not listed here.
        chunk_size: Classes per block, on any device. It changes only memory, speed and rounding.
        class_axis_name: `shard_map` or `vmap` axes over which `kernel` and `bias` are split.

    Returns:
        Losses of shape `(...)`, or their reduction, in at least float32.

    Examples:
        >>> hidden, kernel = jnp.ones((2, 3, 8)), jnp.zeros((8, 50_000))
        >>> print(f"{fnops.linear_cross_entropy(hidden, kernel, 7, reduction='mean'):.3f}")
        10.820
    """
    head, labels = checked_head(hidden, kernel, bias), real("labels", labels)
    rows = head.hidden.shape[:-1]
    if labels.shape not in ((), rows):
        raise ArgumentError(
            f"`labels` has shape {labels.shape}; for `hidden` {head.hidden.shape}, "
            f"pass class ids of shape {rows}"
        )
    ids, where = class_ids(labels, rows, ignore_index, loss_mask(where, rows))
    keep = None if where is None else where[..., None]
    head = head._replace(hidden=masked(keep, head.hidden))
    ids = masked(keep, reshard_like(ids[..., None], head.hidden))
    classes = ClassAxis((*rows, head.kernel.shape[1]), len(rows), class_axis_name)
    classes.check_count("kernel")

    loss = HeadLoss(
        row_losses=_cross_entropy,
        scalars=(label_smoothing, z_loss),
        head=head,
        ids=ids,
        classes=classes,
        weights=weights,
        where=where,
        reduction=reduction,
        axis_name=axis_name,
    )
    cpu, gpu = blocked_versions(loss, chunk_size)
    return tuned(functools.partial(_on_whole_logits, loss), cpu=cpu, gpu=gpu, saves_inputs=True)()
