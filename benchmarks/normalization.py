"""Normalization, forward and backward, with the gradients of the parameters."""

from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
import torch.nn.functional as F
from jax.typing import DTypeLike

import fnops
from benchmarks import torch_peer
from benchmarks.harness import Case, Contestant, forward_backward, normal


def cases() -> Iterator[Case]:
    images = (32, 56, 56, 64)
    yield Case(f"batch norm, {images}", lambda: _batch_norm(images, -1), {"flax": 1.2})
    planes = (32, 64, 56, 56)
    yield Case(f"batch norm, {planes} NCHW", lambda: _batch_norm(planes, 1), {"flax": 1})
    name = f"batch norm, {images} bfloat16"
    yield Case(name, lambda: _batch_norm(images, -1, jnp.bfloat16), {"flax": 1}, tolerance=1e-2)


def _batch_norm(
    shape: tuple[int, ...], axis: int, dtype: DTypeLike = jnp.float32
) -> list[Contestant]:
    channels = shape[axis]
    inputs = normal(*shape, dtype=dtype), normal(channels, seed=1), normal(channels, seed=2)
    stats = fnops.RunningStats.init(channels)

    def ours(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
        return fnops.batch_norm(x, stats, scale, bias, training=True, channel_axis=axis)[0]

    def with_flax(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
        variables = {
            "params": {"scale": scale, "bias": bias},
            "batch_stats": {"mean": stats.mean, "var": stats.variance},
        }
        layer = nn.BatchNorm(use_running_average=False, axis=axis, dtype=dtype)
        return layer.apply(variables, x, mutable=["batch_stats"])[0]

    def with_torch(x: F.Tensor, scale: F.Tensor, bias: F.Tensor) -> F.Tensor:
        return F.batch_norm(x, None, None, scale, bias, training=True)

    in_layout = with_torch if axis == 1 else torch_peer.channels_last(with_torch)
    return [
        forward_backward("fnops", ours, *inputs),
        forward_backward("flax", with_flax, *inputs),
        torch_peer.forward_backward(in_layout, *inputs),
    ]
