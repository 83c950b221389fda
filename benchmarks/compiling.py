"""Seconds to trace and compile: a 12-layer transformer beside flax's, and trees of many leaves."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

import fnops
import optim
from benchmarks import trees

LAYERS, WIDTH, CLASSES, TOKENS, ROUNDS = 12, 256, 8192, (8, 128), 5


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        return fnops.layer_norm(x, scale, self.param("bias", nn.initializers.zeros, x.shape[-1:]))


class Transformer(nn.Module):
    norm: type[nn.Module]

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        x = nn.Embed(CLASSES, WIDTH)(tokens)
        for _ in range(LAYERS):
            x += nn.MultiHeadAttention(4)(self.norm()(x), mask=nn.make_causal_mask(tokens))
            x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(self.norm()(x))))
        return nn.Dense(CLASSES)(self.norm()(x))


def seconds(norm: type[nn.Module], cross_entropy: Callable, optimizer: Any) -> float:
    model, tokens = Transformer(norm), jax.ShapeDtypeStruct(TOKENS, jnp.int32)
    params = jax.eval_shape(model.init, jax.random.key(0), tokens)

    def step(params: Any, state: Any, tokens: Array) -> tuple:
        value, gradients = jax.value_and_grad(
            lambda params: cross_entropy(model.apply(params, tokens), tokens).mean()
        )(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    return _seconds_of(step, params, jax.eval_shape(optimizer.init, params), tokens)


def update_seconds(optimizer: Any, count: int) -> float:
    def step(params: Any, state: Any, gradients: Any) -> tuple:
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    params = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in trees.small_leaves(count)]
    return _seconds_of(step, params, jax.eval_shape(optimizer.init, params), params)


def _seconds_of(step: Callable, *arguments: Any) -> float:
    jax.clear_caches()
    start = time.perf_counter()
    jax.jit(step, donate_argnums=(0, 1)).lower(*arguments).compile()
    return time.perf_counter() - start


def main() -> None:
    ours = functools.partial(seconds, LayerNorm, fnops.softmax_cross_entropy)
    peer = functools.partial(seconds, nn.LayerNorm, optax.softmax_cross_entropy_with_integer_labels)
    for name, pair in {
        "optax's AdamW in both": (optax.adamw(1e-3),) * 2,
        "each library's LAMB": (optim.lamb(1e-3), optax.lamb(1e-3)),
    }.items():
        rounds = [(ours(pair[0]), peer(pair[1])) for _ in range(ROUNDS)]
        a, b = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"With {name}: {a:.1f} s, and flax {b:.1f} s. That is {a / b:.2f}x; the limit is 1.25x."
        )
    optimizers = {name: pair[0] for name, pair in trees.PAIRS.items()}
    for name, optimizer in (
        optimizers | {"optax's SGD with momentum": optax.sgd(0.1, 0.9)}
    ).items():
        for count in 1000, 4000:
            print(f"{name}, {count} leaves: {update_seconds(optimizer, count):.1f} s", flush=True)


if __name__ == "__main__":
    main()
