"""The class axis of a softmax loss, which may be split across shards."""

import dataclasses
import functools
from typing import Protocol

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError
from fnops._core.integers import SIZE_LIMIT
from fnops._core.shapes import is_larger
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName, shard_count, sum_shards
from fnops._sharding.explicit import explicit_sharding, replicate
from fnops._tuning.choice import tuned
from fnops._tuning.placement import on_one_device
from fnops.losses._gpu.argmax import max_and_argmax


class Classes(Protocol):
    """Reductions over some or all of each row's classes. Each keeps the axis, with size 1."""

    @property
    def count(self) -> int:
        """The number of classes in a whole row."""
        ...

    def fraction(self, dtype: DTypeLike) -> Array:
        """The number of these classes, over `count`."""
        ...

    def ids(self) -> Array: ...
    def sum(self, x: Array) -> Array: ...
    def max(self, x: Array) -> Array: ...
    def max_and_argmax(self, x: Array) -> tuple[Array, Array]: ...

    def take(self, x: Array, ids: Array) -> Array:
        """Each row's entry for its class id, or 0 if that is one of the row's other classes."""
        ...


@dataclasses.dataclass(frozen=True)
class ClassAxis:
    """All the `Classes` of logits of `shape`."""

    shape: tuple[int, ...]
    axis: int
    axis_name: AxisName = None  # The `shard_map` or `vmap` axes that split the classes.

    @classmethod
    def last(cls, logits: Array) -> "ClassAxis":
        """The last axis of `logits`, which holds all the classes."""
        return cls(logits.shape, logits.ndim - 1)

    @property
    def rows(self) -> tuple[int, ...]:
        """The shape without the class axis, which is that of the unreduced losses."""
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]

    @property
    def count(self) -> int:
        """The number of classes on all shards."""
        return self.shape[self.axis] * shard_count(self.axis_name, "class_axis_name")

    def check_count(self, name: str) -> None:
        """Checks that class ids fit in int32. `name` is the argument that holds the classes."""
        if is_larger(self.count, SIZE_LIMIT - 1):
            raise ArgumentError(
                f"`{name}` has {self.count} classes; sizes and counts must be below 2**31"
            )

    def fraction(self, dtype: DTypeLike) -> Array:
        return jnp.ones((), dtype)

    def first_id(self) -> Array:
        """The global id of this shard's first class."""
        if self.axis_name is None:
            return jnp.zeros((), jnp.int32)
        return lax.axis_index(self.axis_name) * self.shape[self.axis]

    def ids(self) -> Array:
        """The global ids of this shard's classes, broadcastable against the logits."""
        shape = [n if axis == self.axis else 1 for axis, n in enumerate(self.shape)]
        ids = lax.broadcasted_iota(jnp.int32, shape, self.axis)
        return ids if self.axis_name is None else ids + self.first_id()

    def sum(self, x: Array) -> Array:
        return sum_shards(jnp.sum(x, self.axis, keepdims=True), self.axis_name)

    def max(self, x: Array) -> Array:
        """The maximum. No gradient flows through it."""
        local_max = jnp.max(lax.stop_gradient(x), self.axis, keepdims=True)
        return local_max if self.axis_name is None else lax.pmax(local_max, self.axis_name)

    def max_and_argmax(self, x: Array) -> tuple[Array, Array]:
        """`max`, and the first class that has that value."""

        def in_two_passes(x: Array) -> tuple[Array, Array]:
            maximum = self.max(x)
            return maximum, -self.max(jnp.where(x == maximum, -self.ids(), -self.count))

        if self.axis_name is not None:
            return in_two_passes(x)
        return on_one_device(in_two_passes, x, gpu=lambda x: max_and_argmax(x, self.axis))

    def take(self, x: Array, ids: Array) -> Array:
        """Each row's entry for its class id, which must be in range."""
        if self.axis_name is not None or explicit_sharding(x) is not None:
            return self.take_by_sum(x, ids)
        return _take(x, ids, self)

    def take_by_sum(self, x: Array, ids: Array) -> Array:
        """`take` by a masked sum. It reads all of `x`, but suits any sharding."""
        return self.sum(masked(self.ids() == ids, x))

    def look_up(self, per_class: Array, ids: Array) -> Array:
        """`take` from an array that all rows share, without an array of rows by classes."""
        table, index = replicate(per_class).ravel(), ids - self.first_id()
        entries = table.at[index].get(mode="clip", out_sharding=explicit_sharding(ids))
        return sum_shards(masked((index >= 0) & (index < table.size), entries), self.axis_name)

    def local_weights(self, class_weights: ArrayLike, dtype: DTypeLike) -> Array:
        """This shard's part of `class_weights`, broadcastable against the logits."""
        weights, ids = real("class_weights", class_weights).astype(dtype), self.ids()
        if weights.shape == (ids.size,):
            return weights.reshape(ids.shape)
        if weights.shape == (self.count,):
            return weights[ids]
        raise ArgumentError(
            f"`class_weights` has shape {weights.shape}; pass one per class, ({self.count},)"
        )


def nan_without_softmax(op_name: str, max_logit: Array, x: Array) -> Array:
    """Makes `x` NaN in the rows that have no softmax."""
    message = f"{op_name}: a row of `logits` holds NaN or only -inf; mask it by `where`"
    return nan_unless(max_logit >= finite_min(max_logit), x, message)


def exp_except(shifted: Array, is_label: Array) -> Array:
    """`exp(shifted)`, with 0 at each row's label.

    Masking before the exponential leaves one full-size array, which the gradient then reuses.
    """
    return jnp.exp(jnp.where(is_label, finite_min(shifted), shifted))


def finite_min(x: Array) -> float:
    """The least finite number. It stands for -inf, whose second use slows the CPU's maximum."""
    return float(jnp.finfo(x.dtype).min)


@functools.partial(custom_jvp, nondiff_argnums=(2,))
def _take(x: Array, ids: Array, classes: ClassAxis) -> Array:
    def gather(x: Array, ids: Array) -> Array:
        return jnp.take_along_axis(x, ids, classes.axis, mode="clip")

    # A GPU fuses the masked sum into its other passes over `x`.
    return tuned(classes.take_by_sum, cpu=gather)(x, ids)


@_take.defjvp
def _take_jvp(classes: ClassAxis, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # A gather would transpose into a scatter over a fresh array. A masked sum transposes into a
    # select, which fuses with its neighbours.
    (x, ids), (dx, _) = primals, tangents
    return _take(x, ids, classes), remat(classes.take_by_sum)(dx, ids)
