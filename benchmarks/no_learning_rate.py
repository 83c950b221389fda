"""Test accuracy on scikit-learn's digits of coin betting, COCOB and tuned Adam."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import fnops
import optim

MODELS = {"linear": (64, 10), "MLP": (64, 64, 64, 10)}
BATCH, SEEDS, RATES = 64, 3, np.geomspace(1e-4, 1e-1, 7)
# Each optimizer, and the settings of which the validation split picks one.
OPTIMIZERS: dict[str, tuple[Callable, Any]] = {
    "recursive_coin_betting": (lambda _: optim.recursive_coin_betting(), [0.0]),
    "optax.contrib.cocob": (lambda _: optax.contrib.cocob(), [0.0]),
    "Adam, best of 7 rates": (optax.adam, RATES),
}


def network(layers: list, x: jax.Array) -> jax.Array:
    for i, (kernel, bias) in enumerate(layers):
        x = (jax.nn.relu(x) if i else x) @ kernel + bias
    return x


def accuracy(sizes: tuple, make: Callable, settings: Any, steps: int) -> float:
    pixels, labels = load_digits(return_X_y=True)
    images, labels = jnp.float32(pixels) / 16, jnp.asarray(labels)
    training, *held_out = np.split(np.random.default_rng(0).permutation(len(labels)), [1024, 1324])

    @jax.jit
    def train(setting: float, key: jax.Array) -> list[jax.Array]:
        optimizer, (batch_key, *keys) = make(setting), jax.random.split(key, len(sizes))

        def loss(layers: list, rows: jax.Array) -> jax.Array:
            logits = network(layers, images[rows])
            return fnops.softmax_cross_entropy(logits, labels[rows], reduction="mean")

        def step(carry: tuple, rows: jax.Array) -> tuple:
            updates, state = optimizer.update(jax.grad(loss)(carry[0], rows), carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        he, shapes = jax.nn.initializers.he_normal(), itertools.pairwise(sizes)
        layers = [(he(k, s), jnp.zeros(s[1])) for k, s in zip(keys, shapes, strict=True)]
        batches = jax.random.choice(batch_key, training, (steps, BATCH))
        layers = jax.lax.scan(step, (layers, optimizer.init(layers)), batches)[0][0]
        return [jnp.mean(network(layers, images[r]).argmax(-1) == labels[r]) for r in held_out]

    scores = [np.mean([train(s, jax.random.key(i)) for i in range(SEEDS)], 0) for s in settings]
    return max(scores, key=lambda pair: pair[0])[1]


def main() -> None:
    for (model, sizes), steps in itertools.product(MODELS.items(), (300, 3000, 10_000)):
        cells = (f"{n} {accuracy(sizes, *pair, steps):.3f}" for n, pair in OPTIMIZERS.items())
        print(f"{model}, {steps} steps:", "; ".join(cells), flush=True)


if __name__ == "__main__":
    main()
