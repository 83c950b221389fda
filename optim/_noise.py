"""Streams of Gaussian noise, kept in optimizer states as plain uint32 data."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.sharding import NamedSharding
from jax.typing import DTypeLike

from fnops._core.dtypes import wide_dtype
from fnops._core.keys import mappable_key
from fnops._core.trees.paths import PyTree
from fnops._sharding.explicit import with_auto_axes
from fnops._tuning.choice import tuned
from fnops._tuning.hints import materialize, split_for_fusion
from optim import _hyperparameters as check
from optim._gpu import threefry
from optim._hyperparameters import Scalar
from optim._leaves import Leaves
from optim._rules import Rule, apply_rule
from optim._splits import Layout, Split, splits, unnamed_splits

# Part of the saved format. On a CPU it draws four times as fast as JAX's default generator.
# Philox is faster still, but jax 0.10.2 cannot compile it for several devices.
GENERATOR = "threefry4x32"
SMALL = 4096  # Leaves up to this size share a draw. Changing it changes the noise of a saved run.


def new_stream(key: Array, batch_shape: tuple[int, ...] = ()) -> Array:
    """The data of a stream that is independent of the streams of other keys."""
    return jax.random.bits(mappable_key(key), (*batch_shape, 4), jnp.uint32)


def _advance(stream: Array, count: int) -> tuple[Array, list[Array]]:
    """The stream's next data, and the data of `count` fresh keys."""
    # Not `split`, which for this generator compiles to a very slow kernel on the CPU.
    following, *keys = jax.random.bits(_as_key(stream), (count + 1, 4), jnp.uint32)
    return following, keys


def _as_key(data: Array) -> Array:
    # XLA does not fuse a remainder into what repeats it. So the key is an argument of the long
    # kernel that uses it rather than a part, and leaves of one shape compile only one.
    return jax.random.wrap_key_data(lax.rem(data, np.uint32(2**32 - 1)), impl=GENERATOR)


def _normal(data: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """The same draws in every implementation."""

    def plain(data: Array) -> Array:
        return jax.random.normal(_as_key(data), shape, dtype)

    def fused(data: Array) -> Array:
        return threefry.normal(data, shape)

    size = math.prod(shape)
    suits = dtype == jnp.float32 and isinstance(size, int) and size <= threefry.MOST
    return tuned(plain, gpu=fused if suits else plain, tpu=plain)(data)


def heat(temperature: Scalar, num_data: Scalar) -> Scalar:
    """The variance of the noise per unit of learning rate."""
    return 2 * check.non_negative("temperature", temperature) / check.data_size(num_data)


def apply_noisy_rule(
    rule: Rule,
    leaves: Leaves,
    updates: PyTree,
    params: PyTree,
    stream: Array,
    state: Sequence[PyTree],
    shared: Mapping[str, Any],
    layout: Layout,
) -> tuple[PyTree, list[Any]]:
    """`apply_rule` for a rule that takes `noise`: the updates, and the next stream and state."""
    gradients = leaves.gradients(updates, real=True)
    leaves.check(params)
    # A frozen leaf has no gradient, and any array can stand for it.
    tree = leaves.tree(stream if g is None else g for g in gradients)
    split_over = unnamed_splits(stream, tree) if layout == () else splits(layout, tree)
    stream, noise = _draw_like(stream, gradients, split_over)
    updates, *new = apply_rule(rule, leaves, gradients, state, shared, {"noise": noise})
    return updates, [stream, *new]


def _draw_like(
    stream: Array, gradients: Sequence[Array | None], split_over: Sequence[Split]
) -> tuple[Array, list[Array | None]]:
    """The stream's next data, and standard normal noise for each gradient, in at least float32.

    Small leaves share one draw, since each draw is a long kernel to compile.
    """
    arrays = {i: jnp.asarray(g) for i, g in enumerate(gradients) if g is not None}
    small = [i for i, g in arrays.items() if _is_small(g)]
    large = sorted(arrays.keys() - set(small))
    stream, (shared_key, *keys) = _advance(stream, 1 + len(large))
    pairs = zip(large, keys, strict=True)
    noise = {i: _normal_like(_own_key(key, split_over[i]), arrays[i]) for i, key in pairs}
    for split in dict.fromkeys(split_over[i] for i in small):
        group = [i for i in small if split_over[i] == split]
        sizes = [arrays[i].size for i in group]
        draw = _normal(_own_key(shared_key, split), (sum(sizes),), jnp.float32)
        parts = split_for_fusion(materialize(draw), sizes)
        noise |= {i: _whole_like(part, arrays[i]) for i, part in zip(group, parts, strict=True)}
    return stream, [noise.get(i) for i in range(len(gradients))]


def _whole_like(part: Array, g: Array) -> Array:
    """Each device draws all of a small leaf's noise, which beats sending pieces around."""
    part, mesh = part.reshape(g.shape), jax.typeof(g).sharding.mesh
    if not mesh.auto_axes:
        return part
    # Outside `jit`, a constraint refuses an array that is not on the mesh yet.
    if not isinstance(g, Tracer):
        return part
    return lax.with_sharding_constraint(part, NamedSharding(mesh, jax.P()))


def _own_key(data: Array, split: Split) -> Array:
    """Key data that differs between the shards of `split`, and from that of any other split."""
    for name in sorted(split, key=str):
        row = lax.axis_index(name).astype(jnp.uint32) + np.uint32(zlib.crc32(str(name).encode()))
        data = jax.random.bits(_as_key(data.at[0].add(row)), (4,), jnp.uint32)
    return data


def _is_small(g: Array) -> bool:
    return g.size <= SMALL and wide_dtype(g.dtype) == jnp.float32


@jax.jit
def _normal_like(key: Array, g: Array) -> Array:
    def draw(key: Array, g: Array) -> Array:
        return _normal(key, g.shape, wide_dtype(g.dtype))

    return with_auto_axes(draw, lambda _, g: g, key, g)  # Each device draws only its part.
