"""The sums over classes behind `linear_token_stats`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked
from fnops.losses._classes import ClassAxis, Classes, exp_except
from fnops.losses._statistics.top_class import TopClass
from fnops.losses._temperature import shift_and_scale


class TokenSums(NamedTuple):
    """`shifted` is `(logits - max_logit) / temperature`."""

    label_logit: Array
    top_shifted: Array
    exp_others: Array  # The sum of `exp(shifted)` over all classes but the top one.
    exp_times_shifted: Array  # That of `exp(shifted) * shifted`.


class ForTokens(NamedTuple):
    ids: Array
    inverse_temperature: Array

    def anchors(self, classes: Classes, logits: Array) -> TopClass:
        return TopClass(*classes.max_and_argmax(logits))

    def sums(self, classes: Classes, top: TopClass, logits: Array) -> TokenSums:
        shifted = shift_and_scale(logits, top.max_logit, self.inverse_temperature)
        exp_others = exp_except(shifted, classes.ids() == top.argmax)
        return TokenSums(
            label_logit=classes.take(logits, self.ids),
            top_shifted=top.take(classes, shifted),
            exp_others=classes.sum(exp_others),
            exp_times_shifted=classes.sum(exp_others * masked(exp_others > 0, shifted)),
        )

    def merge_anchors(self, parts: ClassAxis, top: TopClass) -> TopClass:
        return top.merged(parts)

    def rescale(self, sums: TokenSums, old: TopClass, new: TopClass) -> TokenSums:
        log_rescale = shift_and_scale(old.max_logit, new.max_logit, self.inverse_temperature)
        rescale = jnp.exp(log_rescale)
        exp_others = rescale * old.join_others(new, sums.exp_others)
        moved = exp_others * masked(rescale > 0, log_rescale)
        return sums._replace(
            exp_others=exp_others, exp_times_shifted=rescale * sums.exp_times_shifted + moved
        )
