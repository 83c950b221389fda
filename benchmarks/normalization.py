"""Normalization, forward and backward, with the gradients of the parameters."""

from collections.abc import Callable, Iterator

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
    yield Case("layer norm, (8192, 768)", _layer_norm, {"flax": 2.5})
    yield Case("RMS norm, (8192, 768)", _rms_norm, {"flax": 2})
    yield Case(f"group norm of 32, {images}", lambda: _group_norm(images), {"flax": 1})


def _in_flax(layer: nn.Module) -> Callable[..., jax.Array]:
    def apply(x: jax.Array, *params: jax.Array) -> jax.Array:
        return layer.apply({"params": dict(zip(("scale", "bias"), params, strict=False))}, x)

    return apply


def _layer_norm() -> list[Contestant]:
    inputs = normal(8192, 768), normal(768, seed=1), normal(768, seed=2)
    return [
        forward_backward("fnops", fnops.layer_norm, *inputs),
        forward_backward("flax", _in_flax(nn.LayerNorm(epsilon=1e-5)), *inputs),
        torch_peer.forward_backward(lambda x, *rest: F.layer_norm(x, (768,), *rest), *inputs),
    ]


def _rms_norm() -> list[Contestant]:
    inputs = normal(8192, 768), normal(768, seed=1)
    return [
        forward_backward("fnops", fnops.rms_norm, *inputs),
        forward_backward("flax", _in_flax(nn.RMSNorm()), *inputs),
        torch_peer.forward_backward(lambda x, scale: F.rms_norm(x, (768,), scale, 1e-6), *inputs),
    ]


def _group_norm(shape: tuple[int, ...]) -> list[Contestant]:
    inputs = normal(*shape), normal(shape[-1], seed=1), normal(shape[-1], seed=2)
    with_torch = torch_peer.channels_last(lambda x, *rest: F.group_norm(x, 32, *rest))
    return [
        forward_backward("fnops", lambda x, *rest: fnops.group_norm(x, 32, *rest), *inputs),
        forward_backward("flax", _in_flax(nn.GroupNorm(32, epsilon=1e-5)), *inputs),
        torch_peer.forward_backward(with_torch, *inputs),
    ]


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
