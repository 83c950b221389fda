"""Streams of Gaussian noise. A stream is four uint32 words, kept in an optimizer's state."""

import math
import zlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.sharding import NamedSharding
from jax.typing import DTypeLike

from fnops._core.dtypes import wide_dtype
from fnops._core.keys import mappable_key
from fnops._core.trees.layout import Layout, SplitAxes
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import varying_axes
from fnops._tuning.choice import tuned
from fnops._tuning.hints import materialize, split_for_fusion
from optim import _hyperparameters as check
from optim._gpu import threefry
from optim._hyperparameters import Scalar
from optim._leaves import Leaves

# The generator is part of the saved format. On a CPU it is four times as fast as JAX's default.
# Philox is faster still, but jax 0.10.2 cannot compile it for several devices.
_PRNG_IMPL = "threefry4x32"
# Leaves up to this size share one draw. Changing it would change the noise of a saved run.
_MAX_SHARED_SIZE = 4096


def langevin_variance_per_lr(temperature: Scalar, num_data: Scalar) -> Scalar:
    """The variance of Langevin noise over the learning rate: `2 * temperature / num_data`."""
    return 2 * check.non_negative("temperature", temperature) / check.num_data(num_data)


def new_stream(key: Array, batch_shape: tuple[int, ...] = ()) -> Array:
    """A stream that is independent of the streams of other keys."""
    return jax.random.bits(mappable_key(key), (*batch_shape, 4), jnp.uint32)


def draw_noise(
    stream: Array, leaves: Leaves, gradients: Sequence[Array | None], layout: Layout
) -> tuple[Array, list[Array | None]]:
    """The advanced stream, and standard normal noise for each gradient, in at least float32.

    Replicas of a leaf get the same noise, and its shards get independent noise. Each large leaf
    has a key of its own. Small leaves share one draw, because each draw is slow to compile.
    """
    splits = _split_axes(stream, leaves, gradients, layout)
    arrays = {i: jnp.asarray(g) for i, g in enumerate(gradients) if g is not None}
    small = [i for i, g in arrays.items() if _shares_a_draw(g)]
    large = sorted(arrays.keys() - set(small))
    stream, shared_key, *keys = _split_key(stream, 2 + len(large))
    noise = {
        i: _normal_like(_fold_in_shard(key, splits[i]), arrays[i])
        for i, key in zip(large, keys, strict=True)
    }
    for split in dict.fromkeys(splits[i] for i in small):
        group = [i for i in small if splits[i] == split]
        parts = _shared_normal(_fold_in_shard(shared_key, split), [arrays[i] for i in group])
        noise.update(zip(group, parts, strict=True))
    return stream, [noise.get(i) for i in range(len(gradients))]


def _split_axes(
    stream: Array, leaves: Leaves, gradients: Sequence[Array | None], layout: Layout
) -> list[SplitAxes]:
    """For each leaf, the `shard_map` axes along which its noise must be made to differ."""
    # A frozen leaf draws no noise, so any array can hold its place.
    arrays = [stream if g is None else g for g in gradients]
    if layout.names or layout.has_specs:
        return layout.split_axes(leaves.unflatten(arrays))
    # Without `axis_name`, these are the axes along which the leaf varies and the stream does not.
    extra_axes = (varying_axes(jnp.asarray(x)) - varying_axes(stream) for x in arrays)
    return [SplitAxes(sorted(axes, key=str)) for axes in extra_axes]


def _shares_a_draw(g: Array) -> bool:
    return g.size <= _MAX_SHARED_SIZE and wide_dtype(g.dtype) == jnp.float32


def _shared_normal(key_data: Array, arrays: list[Array]) -> list[Array]:
    """Noise for each of several small arrays, cut from one draw."""
    sizes = [x.size for x in arrays]
    parts = split_for_fusion(materialize(_normal(key_data, (sum(sizes),), jnp.float32)), sizes)
    return [_replicate(part.reshape(x.shape), x) for part, x in zip(parts, arrays, strict=True)]


def _replicate(noise: Array, g: Array) -> Array:
    """Makes each device draw all of a small leaf's noise, which is cheaper than sending parts."""
    mesh = jax.typeof(g).sharding.mesh
    # Outside `jit`, a constraint refuses an array that is not on the mesh yet.
    if not mesh.auto_axes or not isinstance(g, Tracer):
        return noise
    return lax.with_sharding_constraint(noise, NamedSharding(mesh, jax.P()))


@jax.jit
def _normal_like(key_data: Array, g: Array) -> Array:
    """Noise that is sharded as `g` is. Each device draws only its own part."""

    def draw(key_data: Array, g: Array) -> Array:
        return _normal(key_data, g.shape, wide_dtype(g.dtype))

    return with_auto_axes(draw, lambda _, g: g, key_data, g)


def _normal(key_data: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Standard normal draws, which are the same in every implementation."""

    def reference(key_data: Array) -> Array:
        return jax.random.normal(_wrap_key(key_data), shape, dtype)

    def fused(key_data: Array) -> Array:
        return threefry.normal(key_data, shape)

    size = math.prod(shape)
    can_fuse = dtype == jnp.float32 and isinstance(size, int) and size <= threefry.MAX_SIZE
    return tuned(reference, gpu=fused if can_fuse else reference, tpu=reference)(key_data)


def _split_key(key_data: Array, count: int) -> Array:
    # For this generator, `jax.random.split` compiles to a very slow kernel on the CPU.
    return jax.random.bits(_wrap_key(key_data), (count, 4), jnp.uint32)


def _fold_in_shard(key_data: Array, split: SplitAxes) -> Array:
    """Key data that differs between the shards of `split`, and from that of any other split."""
    for name in sorted(split, key=str):
        salt = lax.axis_index(name).astype(jnp.uint32) + np.uint32(zlib.crc32(str(name).encode()))
        key_data = jax.random.bits(_wrap_key(key_data.at[0].add(salt)), (4,), jnp.uint32)
    return key_data


def _wrap_key(key_data: Array) -> Array:
    # The remainder is a fusion barrier: XLA does not fuse it into a kernel that reads it many
    # times. The key is then an argument of the generator's long kernel, and leaves of one shape
    # compile that kernel only once.
    return jax.random.wrap_key_data(lax.rem(key_data, np.uint32(2**32 - 1)), impl=_PRNG_IMPL)
