"""Pooling and normalization, beside flax."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
from jax import Array

import fnops
from benchmarks.gpu.work import Work, ids, normal, positive, single, work


def pooling(shrink: int) -> Iterator[Work]:
    images, features = (256 // shrink, 112, 112, 64), (256 // shrink, 28, 28, 256)
    yield _pool("max", images, 2, 2, 0, floor=3)
    yield _pool("max", images, 3, 2, 1, floor=1.9)
    yield _pool("max", features, 13, 1, 6)
    yield _pool("max", (256 // shrink, 16000, 64), 401, 160, 0)
    yield _pool("avg", images, 2, 2, 0, floor=0.98)
    yield _pool("avg", images, 3, 2, 1, floor=0.98)
    yield _pool("avg", features, 3, 1, 1, floor=0.98)
    yield _pool("avg", (1024 // shrink, 7, 7, 2048), 7, 7, 0, floor=0.98)
    x, pooled = normal(*features), (features[0], 14, 14, 256)
    yield work(f"min_pool 2x2/2, {features}", lambda x: fnops.min_pool(x, (2, 2)), x)
    yield work(
        f"max_pool_with_indices 3x3/2, {features}",
        lambda x: fnops.max_pool_with_indices(x, (3, 3), 2, 1),
        x,
        gradients=False,
    )
    unpool = functools.partial(fnops.max_unpool, spatial_shape=(28, 28))
    yield work(f"max_unpool, {pooled}", unpool, normal(*pooled), ids(784, *pooled))
    for size, stride in (7, 7), (7, 1), (24, 2):
        pool = functools.partial(fnops.lp_pool, window=(size, size), strides=stride)
        yield work(f"lp_pool {size}x{size}/{stride}, {features}", pool, x, most_kernels=60)
    for pool in fnops.adaptive_avg_pool, fnops.adaptive_max_pool:
        yield work(f"{pool.__name__} to 5x5, {features}", lambda x, f=pool: f(x, (5, 5)), x)


def _pool(kind: str, shape: tuple, size: int, stride: int, pad: int, **options: Any) -> Work:
    rank = len(shape) - 2
    window, counted = (size,) * rank, {"count_include_pad": True} if kind == "avg" else {}

    def ours(x: Array) -> Array:
        return getattr(fnops, f"{kind}_pool")(x, window, stride, pad, **counted)

    def with_flax(x: Array) -> Array:
        return getattr(nn, f"{kind}_pool")(x, window, (stride,) * rank, [(pad, pad)] * rank)

    def with_torch(torch: Any, x: Any) -> Any:
        pool = getattr(torch.nn.functional, f"{kind}_pool{rank}d")
        return pool(x.movedim(-1, 1), size, stride, pad).movedim(1, -1)

    name = f"{kind}_pool {'x'.join(map(str, window))}/{stride}, {shape}"
    return work(name, ours, normal(*shape), peer=("flax", with_flax), torch=with_torch, **options)


def normalization(shrink: int) -> Iterator[Work]:
    tokens, images = (16384 // shrink, 4096), (256 // shrink, 56, 56, 256)
    yield _norm("layer_norm", tokens, gradients=False, floor=1.4)
    yield _norm("rms_norm", tokens, gradients=False, floor=0.98)
    for name in "layer_norm", "rms_norm":
        yield _norm(name, tokens, floor=0.98)
        yield _norm(name, (64 // min(shrink, 64), 1024, 768), floor=0.98)
    for name in "batch_norm", "group_norm", "instance_norm":
        yield _norm(name, images, floor=0.98)
    yield _norm("batch_norm", tokens, floor=0.98)

    x, kernel, channels = normal(*images), single(3, 3, 1024, 1024), positive(1024)
    yield work(f"moments, {images}", lambda x: fnops.moments(x, (0, 1, 2)), x)
    yield work(f"local_response_norm, {images}", lambda x: fnops.local_response_norm(x, 5), x)
    yield work("weight_norm, (3, 3, 1024, 1024)", fnops.weight_norm, kernel, channels)
    yield work(f"weight_norm_init, {images}", fnops.weight_norm_init, x, gradients=False)
    yield work("spectral_norm, (3, 3, 1024, 1024)", fnops.spectral_norm, kernel, channels.fixed)
    yield work(
        "fold_batch_norm, 1024 channels",
        lambda *stats: fnops.fold_batch_norm(fnops.RunningStats(*stats)),
        channels,
        channels,
    )


def _norm(name: str, shape: tuple, **options: Any) -> Work:
    ours, layer, with_torch = _NORMS[name]
    names = ["scale"] if name == "rms_norm" else ["scale", "bias"]

    def with_flax(x: Array, *params: Array) -> Array:
        variables = {"params": dict(zip(names, params, strict=True))}
        variables["batch_stats"] = {"mean": params[0], "var": params[0]}
        return layer(dtype=x.dtype).apply(variables, x, mutable=["batch_stats"])[0]

    inputs = normal(*shape), *(single(shape[-1]) for _ in names)
    peer = "flax", with_flax
    return work(f"{name}, {shape}", ours, *inputs, peer=peer, torch=with_torch, **options)


def _channels_first(function: Callable) -> Callable:
    """PyTorch's `function(F, x, ...)` on an NCHW view of NHWC memory."""

    def call(torch: Any, x: Any, *params: Any) -> Any:
        params = (p.to(x.dtype) for p in params)
        return function(torch.nn.functional, x.movedim(-1, 1), *params).movedim(1, -1)

    return call


_NORMS = {
    "layer_norm": (
        fnops.layer_norm,
        functools.partial(nn.LayerNorm, epsilon=1e-5),
        lambda torch, x, s, b: torch.layer_norm(x, s.shape, s.to(x.dtype), b.to(x.dtype)),
    ),
    "rms_norm": (
        fnops.rms_norm,
        nn.RMSNorm,
        lambda torch, x, s: torch.rms_norm(x, s.shape, s.to(x.dtype), 1e-6),
    ),
    "batch_norm": (
        lambda x, *params: fnops.batch_norm(x, None, *params, training=True)[0],
        functools.partial(nn.BatchNorm, use_running_average=False),
        _channels_first(lambda F, x, *params: F.batch_norm(x, None, None, *params, training=True)),
    ),
    "group_norm": (
        lambda x, *params: fnops.group_norm(x, 32, *params),
        functools.partial(nn.GroupNorm, 32, epsilon=1e-5),
        _channels_first(lambda F, x, *params: F.group_norm(x, 32, *params)),
    ),
    "instance_norm": (
        fnops.instance_norm,
        functools.partial(nn.InstanceNorm, epsilon=1e-5),
        _channels_first(lambda F, x, *params: F.instance_norm(x, None, None, *params)),
    ),
}
