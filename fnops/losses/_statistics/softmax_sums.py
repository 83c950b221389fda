"""The sums over classes behind softmax cross-entropy. `shifted` is `logits - max_logit`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exponentials import subtract_max
from fnops.losses._classes import ClassAxis, Classes, exp_except
from fnops.losses._statistics.top_class import TopClass


class WeightedSum(NamedTuple):
    """`sum(mass)` and `sum(mass * shifted)`."""

    mass: Array
    shifted: Array

    @classmethod
    def of(cls, classes: Classes, mass: Array, shifted: Array) -> "WeightedSum":
        return cls(classes.sum(mass), classes.sum(multiply_no_nan(mass, shifted)))

    def rescale(self, log_rescale: Array) -> "WeightedSum":
        return WeightedSum(self.mass, self.shifted + multiply_no_nan(self.mass, log_rescale))


class IdSums(NamedTuple):
    label_logit: Array
    exp_others: Array  # The sum of `exp(shifted)` over all classes but the label.
    uniform: WeightedSum  # For label smoothing.


class ForIds(NamedTuple):
    """The statistic for class ids. Its anchor is the largest logit."""

    ids: Array
    class_weights: Array | None

    def anchors(self, classes: Classes, logits: Array) -> Array:
        return classes.max(logits)

    def sums(self, classes: Classes, max_logit: Array, logits: Array) -> IdSums:
        shifted = subtract_max(logits, max_logit)
        return IdSums(
            label_logit=classes.take(logits, self.ids),
            exp_others=classes.sum(exp_except(shifted, classes.ids() == self.ids)),
            uniform=_uniform_sum(classes, self.class_weights, shifted),
        )

    def merge_anchors(self, parts: ClassAxis, max_logit: Array) -> Array:
        return parts.max(max_logit)

    def rescale(self, sums: IdSums, old: Array, new: Array) -> IdSums:
        log_rescale = subtract_max(old, new)
        exp_others = sums.exp_others * jnp.exp(log_rescale)
        return IdSums(sums.label_logit, exp_others, sums.uniform.rescale(log_rescale))


class ProbabilitySums(NamedTuple):
    """`mass` is the labels times the class weights, and the others are all classes but the top."""

    top_shifted: Array
    exp_others: Array
    total_mass: Array
    others: WeightedSum
    uniform: WeightedSum
    negative_labels: Array


class ForProbabilities(NamedTuple):
    """The statistic for class probabilities. They are masked here, which saves a copy of them."""

    labels: Array
    keep: Array | None
    class_weights: Array | None

    def anchors(self, classes: Classes, logits: Array) -> TopClass:
        return TopClass(*classes.max_and_argmax(logits))

    def sums(self, classes: Classes, top: TopClass, logits: Array) -> ProbabilitySums:
        shifted, is_top = subtract_max(logits, top.max_logit), classes.ids() == top.argmax
        labels = masked(self.keep, self.labels.astype(logits.dtype))
        mass = labels if self.class_weights is None else labels * self.class_weights
        return ProbabilitySums(
            top_shifted=top.take(classes, shifted),
            exp_others=classes.sum(exp_except(shifted, is_top)),
            total_mass=classes.sum(mass),
            others=WeightedSum.of(classes, masked(~is_top, mass), shifted),
            uniform=_uniform_sum(classes, self.class_weights, shifted),
            negative_labels=classes.sum(jnp.minimum(lax.stop_gradient(labels), 0)),
        )

    def merge_anchors(self, parts: ClassAxis, top: TopClass) -> TopClass:
        return top.merged(parts)

    def rescale(self, sums: ProbabilitySums, old: TopClass, new: TopClass) -> ProbabilitySums:
        log_rescale = subtract_max(old.max_logit, new.max_logit)
        mass = jnp.where(old.argmax == new.argmax, sums.others.mass, sums.total_mass)
        others = sums.others._replace(mass=mass)
        return sums._replace(
            exp_others=old.join_others(new, sums.exp_others) * jnp.exp(log_rescale),
            others=others.rescale(log_rescale),
            uniform=sums.uniform.rescale(log_rescale),
        )


def _uniform_sum(classes: Classes, class_weights: Array | None, shifted: Array) -> WeightedSum:
    """The sums with `mass = class_weights / classes`."""
    if class_weights is None:
        return WeightedSum(classes.fraction(shifted.dtype), classes.sum(shifted / classes.count))
    return WeightedSum.of(classes, class_weights / classes.count, shifted)
