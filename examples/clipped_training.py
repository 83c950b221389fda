"""Trains on scikit-learn's digits with clipped, noised gradients, and finds corrupted labels.

The script corrupts some training labels on purpose. Clipping limits the pull of each example, so
the network does not learn them, and they are left with the largest gradient norms.

This is the mechanism of DP-SGD, but it claims no privacy guarantee: that needs the right sampling
and an accountant, for which see jax-privacy. The per-example norms are not private at all.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import fnops

SIZES, BATCH, STEPS, MAX_NORM, CORRUPTED = (64, 128, 10), 256, 600, 1.0, 65


def logits(params: Any, x: Any) -> Array:
    for i, layer in enumerate(params):
        x = (jax.nn.relu(x) if i else x) @ layer["kernel"] + layer["bias"]
    return x


def loss(params: Any, image: Array, label: Array) -> Array:
    """Of one example."""
    return fnops.softmax_cross_entropy(logits(params, image), label)


@jax.jit
def train(key: Array, images: Array, labels: Array, noise: float) -> Any:
    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, STEPS))

    def step(carry: tuple, key: Array) -> tuple:
        (params, state), (batch_key, noise_key) = carry, jax.random.split(key)
        rows = jax.random.randint(batch_key, (BATCH,), 0, len(images))
        total, _ = fnops.clipped_grad(loss, MAX_NORM)(params, images[rows], labels[rows])
        draws = optax.tree.random_like(noise_key, total)
        gradient = fnops.tree.weighted_sum([1 / BATCH, noise * MAX_NORM / BATCH], [total, draws])
        updates, state = optimizer.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), None

    he, keys = jax.nn.initializers.he_normal(), jax.random.split(key, len(SIZES))
    params = [
        {"kernel": he(keys[i], shape), "bias": jnp.zeros(shape[1])}
        for i, shape in enumerate(itertools.pairwise(SIZES))
    ]
    start = params, optimizer.init(params)
    return jax.lax.scan(step, start, jax.random.split(keys[-1], STEPS))[0][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--noise", type=float, default=1.0, help="its std over the clipping norm (default: 1)"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a histogram of the norms")
    args = parser.parse_args()
    pixels, truth = map(np.asarray, load_digits(return_X_y=True))
    rng = np.random.default_rng(0)
    training, test = np.split(rng.permutation(len(truth)), [1297])
    images, labels = pixels.astype(np.float32) / 16, truth[training]
    corrupted = rng.permutation(len(labels)) < CORRUPTED
    labels[corrupted] = (labels[corrupted] + rng.integers(1, 10, CORRUPTED)) % 10

    params = train(jax.random.key(0), images[training], labels, args.noise)
    predictions = jax.vmap(logits, (None, 0))(params, images[test]).argmax(-1)
    norms = np.asarray(fnops.per_example_grad_norm(loss)(params, images[training], labels))
    found = corrupted[np.argsort(-norms)[:CORRUPTED]].sum()
    print(fnops.per_example_plan(loss)(params, images[training], labels))
    print(f"\ntest accuracy {np.mean(predictions == truth[test]):.3f}")
    print(f"{found} of the {CORRUPTED} largest norms are among the {CORRUPTED} corrupted labels")
    if args.plot:
        figure = Figure(figsize=(5.5, 3.5), layout="constrained")
        axes = figure.add_subplot(xlabel="gradient norm after training", ylabel="examples")
        groups = [norms[~corrupted], norms[corrupted]]
        axes.hist(groups, 30, stacked=True, log=True, label=["true label", "corrupted label"])
        axes.legend()
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
