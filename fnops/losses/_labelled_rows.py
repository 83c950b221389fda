"""The first and last steps of a loss on rows of class scores, with labels and class weights."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import one_axis
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import reshard_like
from fnops._special.arithmetic import multiply_no_nan
from fnops.losses._classes import ClassAxis
from fnops.losses._labels import valid_class_weights, valid_ids
from fnops.losses._reduce import apply_reduction


class LabelledRows(NamedTuple):
    """Scores and labels with 0 in each masked row. Every array but `where` has the class axis."""

    scores: Array
    labels: Array  # Class ids, or probabilities times their class weights.
    label_weights: Array | None  # The class weight that each row's label has, or expects.
    classes: ClassAxis
    where: Array | None
    checks: list[tuple[Array, str]]  # The rows that keep a rule, and the message for the others.

    def weighted(self, losses: Array) -> Array:
        """The losses of class ids, times their class weights."""
        return losses if self.label_weights is None else multiply_no_nan(self.label_weights, losses)

    def checked(self, x: Array) -> Array:
        """`x`, with NaN in the rows that break a rule."""
        for valid, message in self.checks:
            x = nan_unless(valid, x, message)
        return x

    def reduce(
        self, losses: Array, weights: ArrayLike | None, reduction: str, axis_name: AxisName
    ) -> Array:
        """`apply_reduction` of the checked losses, without their class axis."""
        axis = self.classes.axis
        losses = self.checked(losses).squeeze(axis)
        label_weights = None if self.label_weights is None else self.label_weights.squeeze(axis)
        return apply_reduction(
            losses, weights, self.where, reduction, axis_name, label_weights=label_weights
        )


def class_scores(
    name: str, scores: ArrayLike, axis: int, class_axis_name: AxisName = None
) -> tuple[Array, ClassAxis]:
    """The argument `name` in at least float32, and its axis of classes."""
    scores = widen(floating(name, scores))
    classes = ClassAxis(scores.shape, one_axis("axis", axis, scores.shape), class_axis_name)
    if not classes.count:
        raise ArgumentError(
            f"`{name}` {scores.shape} has no classes along `axis` {axis}; pass at least one"
        )
    classes.check_count(name)
    return scores, classes


def labelled_rows(
    op_name: str,
    scores: Array,
    labels: Array,
    classes: ClassAxis,
    class_weights: ArrayLike | None,
    where: Array | None,
) -> LabelledRows:
    """Masks and checks the rows. `labels` and `where` come from a function of `_labels.py`."""
    keep = None if where is None else jnp.expand_dims(where, classes.axis)
    scores, label_weights, checks = masked(keep, scores), None, []
    if class_weights is not None:
        class_weights = classes.local_weights(class_weights, scores.dtype)
        valid, rule = valid_class_weights(class_weights, classes)
        checks.append((valid, f"{op_name}: {rule}"))

    if labels.shape == scores.shape:
        labels = masked(keep, reshard_like(labels.astype(scores.dtype), scores))
        valid = classes.sum(jnp.minimum(lax.stop_gradient(labels), 0)) == 0
        rule = "probabilities, which are never negative"
        if class_weights is not None:
            labels *= class_weights
            label_weights = classes.sum(labels)
    else:
        labels = masked(keep, reshard_like(jnp.expand_dims(labels, classes.axis), scores))
        valid, rule = valid_ids(labels, classes.count)
        if class_weights is not None:
            label_weights = classes.look_up(class_weights, labels)
    checks.append((valid, f"{op_name}: `labels` must be {rule}"))
    return LabelledRows(scores, labels, label_weights, classes, where, checks)
