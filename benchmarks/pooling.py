"""Pooling, forward and backward."""

from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
import torch.nn.functional as F
from jax.typing import DTypeLike

import fnops
from benchmarks import torch_peer
from benchmarks.harness import Case, Contestant, forward_backward, normal

IMAGES = (32, 56, 56, 64)


def cases() -> Iterator[Case]:
    yield _case("max", IMAGES, 2, 2, 0, floor=15)
    yield _case("max", IMAGES, 3, 2, 1, floor=10)
    yield _case("avg", IMAGES, 3, 2, 1, floor=3)
    for kind in ("max", "avg"):
        yield _case(kind, (32, 3136, 64), 3, 2, 1)
        yield _case(kind, (8, 16, 28, 28, 64), 3, 2, 1)
        yield _case(kind, (32, 64, 56, 56), 2, 2, 0, channel_axis=1)
        yield _case(kind, (32, 64, 56, 56), 3, 2, 1, channel_axis=1)
        yield _case(kind, IMAGES, 3, 2, 1, dtype=jnp.bfloat16)
        yield _case(kind, (8, 20, 20, 256), 13, 1, 6)
        yield _case(kind, IMAGES, 56, 56, 0)
        yield _case(kind, (2, 128, 128, 16), 64, 4, 0)
        yield _case(kind, (8, 16000, 16), 400, 160, 0)


def _case(
    kind: str,
    shape: tuple[int, ...],
    size: int,
    stride: int,
    pad: int,
    *,
    floor: float = 1,
    channel_axis: int = -1,
    dtype: DTypeLike = jnp.float32,
) -> Case:
    rank = len(shape) - 2
    window = (size,) * rank

    def ours(x: jax.Array) -> jax.Array:
        options = {"count_include_pad": True} if kind == "avg" else {}  # The peers' default.
        pool = getattr(fnops, f"{kind}_pool")
        return pool(x, window, stride, pad, channel_axis=channel_axis, **options)

    def with_flax(x: jax.Array) -> jax.Array:
        pool, x = getattr(nn, f"{kind}_pool"), jnp.moveaxis(x, channel_axis, -1)
        return jnp.moveaxis(
            pool(x, window, (stride,) * rank, [(pad, pad)] * rank), -1, channel_axis
        )

    def with_torch(x: F.Tensor) -> F.Tensor:
        return getattr(F, f"{kind}_pool{rank}d")(x, size, stride, pad)

    def build() -> list[Contestant]:
        x = normal(*shape, dtype=dtype)
        in_layout = with_torch if channel_axis == 1 else torch_peer.channels_last(with_torch)
        return [
            forward_backward("fnops", ours, x),
            forward_backward("flax", with_flax, x),
            torch_peer.forward_backward(in_layout, x),
        ]

    name = f"{kind} {'x'.join(map(str, window))}/{stride}" + (f" pad {pad}" if pad else "")
    name += f", {shape}" + (" NCHW" if channel_axis == 1 else "")
    if dtype == jnp.bfloat16:  # The peers add up in bfloat16.
        return Case(f"{name} bfloat16", build, {"flax": floor}, tolerance=1e-2)
    return Case(name, build, {"flax": floor})
