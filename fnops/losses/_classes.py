"""The class axis of a softmax loss, which may be split across shards."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from fnops._core.arguments import scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import SIZE_LIMIT
from fnops._core.shapes import is_larger
from fnops._core.values import and_masks, masked
from fnops._sharding.collectives import AxisName, shard_count, sum_shards
from fnops._sharding.explicit import explicit_sharding
from fnops._tuning.choice import tuned
from fnops._tuning.placement import on_one_device
from fnops.losses._gpu.argmax import max_and_argmax


@dataclasses.dataclass(frozen=True)
class Classes:
    """Reductions over the classes of logits of `shape`. They keep the axis, with size 1."""

    shape: tuple[int, ...]
    axis: int
    axis_name: AxisName

    @property
    def count(self) -> int:
        """The number of classes on all shards."""
        return self.shape[self.axis] * shard_count(self.axis_name, "class_axis_name")

    def check_count(self, name: str) -> None:
        """Class ids are int32. `name` is the argument that holds the classes."""
        if is_larger(self.count, SIZE_LIMIT - 1):
            raise ArgumentError(
                f"`{name}` has {self.count} classes; sizes and counts must be below 2**31"
            )

    def ids(self) -> Array:
        """The global ids of this shard's classes, broadcastable against the logits."""
        shape = [n if axis == self.axis else 1 for axis, n in enumerate(self.shape)]
        ids = lax.broadcasted_iota(jnp.int32, shape, self.axis)
        return ids if self.axis_name is None else ids + lax.axis_index(self.axis_name) * ids.size

    def sum(self, x: Array) -> Array:
        return sum_shards(jnp.sum(x, self.axis, keepdims=True), self.axis_name)

    def max(self, x: Array) -> Array:
        """The maximum, as a constant."""
        top = jnp.max(lax.stop_gradient(x), self.axis, keepdims=True)
        return top if self.axis_name is None else lax.pmax(top, self.axis_name)

    def max_and_argmax(self, x: Array) -> tuple[Array, Array]:
        """The maximum, as a constant, and the first class that has it."""

        def in_two_passes(x: Array) -> tuple[Array, Array]:
            top = self.max(x)
            return top, -self.max(jnp.where(x == top, -self.ids(), -self.count))

        if self.axis_name is not None:
            return in_two_passes(x)
        return on_one_device(in_two_passes, x, gpu=lambda x: max_and_argmax(x, self.axis))

    def pick(self, x: Array, ids: Array) -> Array:
        """Each row's entry for its class id, which must be in range."""
        if self.axis_name is not None or explicit_sharding(x) is not None:
            return self.select(x, ids)
        return _pick(x, ids, self)

    def select(self, x: Array, ids: Array) -> Array:
        """`pick` by a masked sum. It reads all of `x`, but suits any sharding."""
        return self.sum(masked(self.ids() == ids, x))

    def weights(self, class_weights: ArrayLike, dtype: DTypeLike) -> Array:
        """This shard's weights, broadcastable against the logits."""
        weights, ids = real("class_weights", class_weights).astype(dtype), self.ids()
        if weights.shape == (ids.size,):
            return weights.reshape(ids.shape)
        if weights.shape == (self.count,):
            return weights[ids]
        raise ArgumentError(
            f"`class_weights` has shape {weights.shape}; pass one per class, ({self.count},)"
        )


@functools.partial(custom_jvp, nondiff_argnums=(2,))
def _pick(x: Array, ids: Array, classes: Classes) -> Array:
    def gather(x: Array, ids: Array) -> Array:
        return jnp.take_along_axis(x, ids, classes.axis, mode="clip")

    # A GPU fuses the masked sum into its other passes over `x`.
    return tuned(classes.select, cpu=gather)(x, ids)


@_pick.defjvp
def _pick_jvp(classes: Classes, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # A gather transposes into a scatter over a fresh array; a select fuses with its neighbours.
    (x, ids), (dx, _) = primals, tangents
    return _pick(x, ids, classes), remat(classes.select)(dx, ids)


def class_ids(
    labels: Array,
    rows: tuple[int, ...],
    ignore_index: int | None,
    where: Array | None,
    alternative: str = "",
) -> tuple[Array, Array | None]:
    """`labels`, a scalar or shaped as `rows`, as int32 of that shape; and the rows to keep."""
    if jnp.issubdtype(labels.dtype, jnp.floating):
        raise ArgumentTypeError(
            f"`labels` of shape {labels.shape} are class ids, but have dtype {labels.dtype}; "
            f"pass `labels.astype(int)`{alternative}"
        )
    signed = jnp.int64 if labels.dtype.itemsize > 4 else jnp.int32
    ids = labels.astype(signed) if labels.shape == rows else jnp.full(rows, labels, signed)
    if ignore_index is not None:
        if not jnp.issubdtype(jnp.result_type(ignore_index), jnp.integer):
            raise ArgumentTypeError("`ignore_index` must be an int or None")
        wide = jnp.int64 if jnp.result_type(ignore_index).itemsize > 4 else signed
        where = and_masks(where, ids.astype(wide) != scalar("ignore_index", ignore_index, wide))
    return jnp.clip(ids, -1, 2**31 - 1).astype(jnp.int32), where  # Out of range stays so.


def id_rule(ids: Array, count: int) -> tuple[Array, str]:
    """Which ids name a class, and that rule in words."""
    rule = f"ids from 0 to {count - 1}; skip others by `ignore_index` or `where`"
    return (ids >= 0) & (ids < count), rule
