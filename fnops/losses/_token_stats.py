"""Each token's log-probability, entropy, log-normalizer and likeliest class, without the logits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import real, wide_dtype
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.arithmetic import multiply_no_nan
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._blocked.engine import HeadFormula
from fnops.losses._classes import nan_without_softmax
from fnops.losses._head import checked_head
from fnops.losses._labels import class_ids, valid_ids
from fnops.losses._reduce import loss_mask
from fnops.losses._soft_cap import capped, checked_soft_cap
from fnops.losses._softmax import nll_and_logsumexp
from fnops.losses._statistics.statistic import Summarize
from fnops.losses._statistics.token_sums import ForTokens
from fnops.losses._temperature import checked_temperature, shift_and_scale

_NAME = "linear_token_stats"


class TokenStats(NamedTuple):
    """What `linear_token_stats` gives for each token.

    Attributes:
        log_probs: The label's log-probability.
        entropy: Of the softmax, in nats.
        logsumexp: Of the logits.
        argmax: The id of the first class with the largest logit, as int32.

    Examples:
        >>> stats = fnops.linear_token_stats(jnp.ones((2, 8)), jnp.zeros((8, 10)), [3, 7])
        >>> print(f"{jnp.exp(-stats.log_probs.mean()):.1f}")  # The perplexity
        10.0
    """

    log_probs: Array
    entropy: Array
    logsumexp: Array
    argmax: Array


def _token_stats(summarize: Summarize, operands: tuple[ForTokens, Array | None]) -> TokenStats:
    """For shifted logits `s`, `log_probs = s[label] - lse(s)` and `entropy = lse(s) - E[s]`."""
    statistic, soft_cap = operands
    top, sums = capped(summarize, soft_cap)(statistic)
    top_nll, logsumexp = nll_and_logsumexp(sums.top_shifted, sums.exp_others)
    logsumexp = with_derivative_of(logsumexp, top_nll)  # They are equal, and this has more digits.
    label = shift_and_scale(sums.label_logit, top.max_logit, statistic.inverse_temperature)
    log_probs = jnp.where(statistic.ids == top.argmax, -top_nll, label - logsumexp)

    # Where the top class dominates, the entropy is measured from it, so no derivative cancels.
    total = jnp.exp(sums.top_shifted) + sums.exp_others
    entropy = jnp.where(
        sums.exp_others < 1,
        top_nll + (sums.exp_others * sums.top_shifted - sums.exp_times_shifted) / total,
        logsumexp - (jnp.exp(sums.top_shifted) * sums.top_shifted + sums.exp_times_shifted) / total,
    )
    logsumexp += multiply_no_nan(statistic.inverse_temperature, top.max_logit)
    factor = nan_without_softmax(_NAME, top.max_logit, jnp.ones_like(entropy))
    argmax = masked(factor == 1, top.argmax)
    return TokenStats(log_probs * factor, entropy * factor, logsumexp * factor, argmax)


@op(static=("chunk_size", "class_axis_name"), integers=("labels", "ignore_index"))
def linear_token_stats(
    hidden: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    soft_cap: ArrayLike | None = None,
    ignore_index: int | None = None,
    where: ArrayLike | None = None,
    chunk_size: int | None = None,
    class_axis_name: AxisName = None,
) -> TokenStats:
    """Statistics of `softmax((hidden @ kernel + bias) / temperature)`, without all the logits.

    The manual's page "Perplexity, DPO and GRPO" has recipes that use them. One pass over
    blocks of classes gives all four, and the gradient takes one more. A confident token's
    log-probability and entropy keep their digits, and a class whose logit is `-inf` adds nothing.
    A label out of range makes its `log_probs` NaN, in value and gradient.

    Args:
        hidden: As in `linear_cross_entropy`, like all arguments not listed here.
        labels: Integer class ids of shape `(...)`, or a scalar.
        temperature: Above 0. It divides the logits after `soft_cap`.

    Returns:
        `TokenStats` of shape `(...)`, which are 0 for masked and ignored tokens. All but `argmax`
        are differentiable, and in at least float32.

    Examples:
        >>> hidden, kernel = jnp.array([[1.0], [30.0]]), jnp.array([[0.0, 1.0]])
        >>> stats = fnops.linear_token_stats(hidden, kernel, [0, 1])
        >>> print(f"{stats.log_probs[0]:.3f} {stats.entropy[1]:.3e}", stats.argmax)
        -1.313 2.901e-12 [1 1]
    """
    head, labels = checked_head(hidden, kernel, bias), real("labels", labels)
    classes, dtype = head.classes(class_axis_name), wide_dtype(head.hidden.dtype)
    if labels.shape not in ((), classes.rows):
        raise ArgumentError(
            f"`labels` has shape {labels.shape}; for `hidden` {head.hidden.shape}, "
            f"pass class ids of shape {classes.rows}"
        )
    ids, where = class_ids(labels, classes.rows, ignore_index, loss_mask(where, classes.rows))
    ids = masked(where, head.shard_like_logits(ids[..., None])[..., 0])
    statistic = ForTokens(ids[..., None], 1 / checked_temperature(_NAME, temperature, dtype))
    stats = HeadFormula(
        formula=_token_stats,
        operands=(statistic, checked_soft_cap(_NAME, soft_cap, dtype)),
        heads=(head.masked(where),),
        classes=classes,
        chunk_size=chunk_size,
    ).evaluate()
    stats = jax.tree.map(lambda x: masked(where, x[..., 0]), stats)
    valid, rule = valid_ids(ids, classes.count)
    log_probs = nan_unless(valid, stats.log_probs, f"{_NAME}: `labels` must be {rule}")
    return stats._replace(log_probs=log_probs)
