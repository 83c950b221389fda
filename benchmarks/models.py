"""Models as people train them, for the benchmarks of per-example clipping on any device."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

import fnops

HEAD_WIDTH, LORA_RANK = 64, 8


class Model(NamedTuple):
    """`loss(params, x, y, shared)` is that of one example. `make` gives the batch's arguments."""

    loss: Callable[..., Array]
    make: Callable[[], tuple]

    def clipped(self, **options: Any) -> Callable:
        clip = fnops.clipped_grad(self.loss, 1.0, **options)
        return lambda params, x, y, shared: clip(params, x, y, shared=shared)[0]

    def in_jax_privacy(self, microbatch_size: int) -> Callable:
        """The loop is a `scan`. Its own has a length that the H100 model cannot read."""

        def clipped(params: Any, x: Array, y: Array, shared: Any) -> Any:
            import jax_privacy

            options = {"batch_argnums": (1, 2), "keep_batch_dim": False, "l2_clip_norm": 1.0}
            clip, size = (
                jax_privacy.clipped_grad(self.loss, **options),
                min(microbatch_size, len(x)),
            )

            def add(total: Any, microbatch: list[Array]) -> tuple[Any, None]:
                return jax.tree.map(jnp.add, total, clip(params, *microbatch, shared)), None

            microbatches = [z.reshape(-1, size, *z.shape[1:]) for z in (x, y)]
            return lax.scan(add, jax.tree.map(jnp.zeros_like, params), microbatches)[0]

        return clipped

    def plain(self, params: Any, *arguments: Any) -> Any:
        """The gradient of the batch's total loss."""
        losses = jax.vmap(self.loss, (None, 0, 0, None))
        return jax.grad(lambda params: losses(params, *arguments).sum())(params)


class _Weights:
    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._seeds = dtype, itertools.count()

    def normal(self, *shape: int, fan_in: int) -> Array:
        draws = jax.random.normal(jax.random.key(next(self._seeds)), shape)
        return (draws / fan_in**0.5).astype(self._dtype)

    def dense(self, *shape: int) -> dict[str, Array]:
        bias = jnp.zeros((*shape[:-2], shape[-1]), self._dtype)
        return {"kernel": self.normal(*shape, fan_in=shape[-2]), "bias": bias}

    def norm(self, *shape: int) -> list[Array]:
        return [jnp.ones(shape, self._dtype), jnp.zeros(shape, self._dtype)]


def _dense(layer: Any, x: Array) -> Array:
    return x @ layer["kernel"] + layer["bias"]


def _tokens(count: int, length: int, classes: int) -> tuple[Array, Array]:
    tokens = jax.random.randint(jax.random.key(0), (count, length + 1), 0, classes)
    return tokens[:, :-1], tokens[:, 1:]


def gpt(
    count: int,
    length: int,
    *,
    layers: int,
    width: int,
    classes: int,
    dtype: DTypeLike = jnp.float32,
    checkpoint: bool = False,
) -> Model:
    """GPT-2, with its layers under `scan`, and a fused head that is tied to the embedding."""

    def block(x: Array, layer: Any) -> tuple[Array, None]:
        qkv = _dense(layer["qkv"], fnops.layer_norm(x, *layer["norm_1"]))
        q, k, v = (y.reshape(length, -1, HEAD_WIDTH) for y in jnp.split(qkv, 3, -1))
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += _dense(layer["out"], attended.reshape(x.shape))
        hidden = _dense(layer["up"], fnops.layer_norm(x, *layer["norm_2"]))
        return x + _dense(layer["down"], jax.nn.gelu(hidden)), None

    def loss(params: Any, tokens: Array, targets: Array, shared: None = None) -> Array:
        x = params["embedding"][tokens] + params["positions"][:length]
        x, _ = lax.scan(jax.checkpoint(block) if checkpoint else block, x, params["layers"])
        x = fnops.layer_norm(x, *params["norm"])
        return fnops.linear_cross_entropy(x, params["embedding"].T, targets, reduction="mean")

    def make() -> tuple:
        new, shapes = _Weights(dtype), {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        stack = {name: new.dense(layers, m * width, n * width) for name, (m, n) in shapes.items()}
        params = {
            "embedding": new.normal(classes, width, fan_in=width),
            "positions": new.normal(1024, width, fan_in=width),
            "layers": stack | {name: new.norm(layers, width) for name in ("norm_1", "norm_2")},
            "norm": new.norm(width),
        }
        return params, *_tokens(count, length, classes), None

    return Model(loss, make)


def lora(frozen: Model) -> Model:
    """A frozen `gpt`, with each dense layer's kernel written as `W + a @ b`."""

    def loss(adapters: Any, tokens: Array, targets: Array, shared: Any) -> Array:
        layers = dict(shared["layers"])
        for name, (a, b) in adapters.items():
            layers[name] = layers[name] | {"kernel": layers[name]["kernel"] + a @ b}
        return frozen.loss(shared | {"layers": layers}, tokens, targets)

    def make() -> tuple:
        params, tokens, targets, _ = frozen.make()
        new, adapters = _Weights(params["embedding"].dtype), {}
        for name in "qkv", "out", "up", "down":
            layers, inputs, outputs = params["layers"][name]["kernel"].shape
            a = new.normal(layers, inputs, LORA_RANK, fan_in=inputs)
            adapters[name] = a, new.normal(layers, LORA_RANK, outputs, fan_in=outputs)
        return adapters, tokens, targets, params

    return Model(loss, make)


def gru(
    count: int, length: int, *, width: int, classes: int, dtype: DTypeLike = jnp.float32
) -> Model:
    """A language model with one GRU layer, whose cell applies both of its kernels."""

    def loss(params: Any, tokens: Array, targets: Array, shared: None = None) -> Array:
        def cell(h: Array, x: Array) -> tuple[Array, Array]:
            x_r, x_z, x_n = jnp.split(_dense(params["input"], x), 3)
            h_r, h_z, h_n = jnp.split(_dense(params["state"], h), 3)
            reset, update = jax.nn.sigmoid(x_r + h_r), jax.nn.sigmoid(x_z + h_z)
            h = (1 - update) * jnp.tanh(x_n + reset * h_n) + update * h
            return h, h

        _, states = lax.scan(cell, jnp.zeros(width, dtype), params["embedding"][tokens])
        logits = _dense(params["head"], states)
        return fnops.softmax_cross_entropy(logits, targets, reduction="mean")

    def make() -> tuple:
        new = _Weights(dtype)
        params = {name: new.dense(width, 3 * width) for name in ("input", "state")}
        params |= {
            "embedding": new.normal(classes, width, fan_in=1),
            "head": new.dense(width, classes),
        }
        return params, *_tokens(count, length, classes), None

    return Model(loss, make)


def resnet(count: int, side: int, *, width: int, dtype: DTypeLike = jnp.float32) -> Model:
    """ResNet-18 with group norm. As for CIFAR, the stem is one 3 x 3 convolution."""

    def convolve(layer: Any, x: Array, stride: int = 1) -> Array:
        kernel, layouts = layer["kernel"], ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=layouts)
        return fnops.group_norm(x, 16, *layer["norm"])

    def loss(params: Any, image: Array, label: Array, shared: None = None) -> Array:
        x = jax.nn.relu(convolve(params["stem"], image[None]))
        for block in params["blocks"]:
            stride = 2 if "skip" in block else 1
            y = convolve(block["second"], jax.nn.relu(convolve(block["first"], x, stride)))
            x = jax.nn.relu(y + (convolve(block["skip"], x, stride) if "skip" in block else x))
        return fnops.softmax_cross_entropy(_dense(params["head"], x.mean((0, 1, 2))), label)

    def make() -> tuple:
        new, blocks = _Weights(dtype), []

        def layer(size: int, inputs: int, outputs: int) -> dict[str, Any]:
            kernel = new.normal(size, size, inputs, outputs, fan_in=size * size * inputs)
            return {"kernel": kernel, "norm": new.norm(outputs)}

        for m, n in itertools.pairwise(width * k for k in (1, 1, 1, 2, 2, 4, 4, 8, 8)):
            skip = {"skip": layer(1, m, n)} if m != n else {}
            blocks.append({"first": layer(3, m, n), "second": layer(3, n, n)} | skip)
        params = {"stem": layer(3, 3, width), "blocks": blocks, "head": new.dense(8 * width, 10)}
        return params, new.normal(count, side, side, 3, fan_in=1), jnp.arange(count) % 10, None

    return Model(loss, make)
