"""Checks on the `labels` of the softmax losses, which are class ids or probabilities."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.values import and_masks
from fnops.losses._classes import ClassAxis


def ids_or_probabilities(
    labels: ArrayLike, classes: ClassAxis, ignore_index: int | None, where: Array | None
) -> tuple[Array, Array | None]:
    """`labels` as they are if they have the logits' shape, and otherwise `class_ids`."""
    labels, shape, rows = real("labels", labels), classes.shape, classes.rows
    if labels.shape == shape:
        if ignore_index is not None:
            raise ArgumentError(
                "`ignore_index` needs class ids, but `labels` has the shape of `logits`, "
                f"{shape}, and so holds probabilities; mask their rows with `where`"
            )
        return labels, where
    if labels.shape not in ((), rows):
        raise ArgumentError(
            f"`labels` has shape {labels.shape}; for `logits` {shape}, pass class ids of "
            f"shape {rows} or probabilities of shape {shape}"
        )
    hint = f", or probabilities of shape {shape}"
    return class_ids(labels, rows, ignore_index, where, hint=hint)


def class_ids(
    labels: Array,
    rows: tuple[int, ...],
    ignore_index: int | None,
    where: Array | None,
    *,
    hint: str = "",
) -> tuple[Array, Array | None]:
    """`labels` as int32 ids of shape `rows`, and `where` with the ignored rows masked as well.

    `labels` must be a scalar or have that shape. `hint` ends the error message for float labels.
    """
    if jnp.issubdtype(labels.dtype, jnp.floating):
        raise ArgumentTypeError(
            f"`labels` of shape {labels.shape} are class ids, but have dtype {labels.dtype}; "
            f"pass `labels.astype(int)`{hint}"
        )
    signed = jnp.int64 if labels.dtype.itemsize > 4 else jnp.int32
    ids = labels.astype(signed) if labels.shape == rows else jnp.full(rows, labels, signed)
    if ignore_index is not None:
        if not jnp.issubdtype(jnp.result_type(ignore_index), jnp.integer):
            raise ArgumentTypeError("`ignore_index` must be an int or None")
        wide = jnp.int64 if jnp.result_type(ignore_index).itemsize > 4 else signed
        where = and_masks(where, ids.astype(wide) != scalar("ignore_index", ignore_index, wide))
    # Clipping keeps a 64-bit id that is out of range from wrapping into the range.
    return jnp.clip(ids, -1, 2**31 - 1).astype(jnp.int32), where


def valid_ids(ids: Array, count: int) -> tuple[Array, str]:
    """Which ids name one of `count` classes, and that rule in words for an error message."""
    rule = f"ids from 0 to {count - 1}; skip others by `ignore_index` or `where`"
    return (ids >= 0) & (ids < count), rule


def valid_class_weights(class_weights: Array, classes: ClassAxis) -> tuple[Array, str]:
    """Whether all shards' class weights are in range, and that rule in words."""
    num_invalid = classes.sum((~(class_weights >= 0)).astype(jnp.int32)).reshape(())
    return num_invalid == 0, "`class_weights` must be at least 0"
