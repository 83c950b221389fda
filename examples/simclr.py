"""SimCLR on scikit-learn's digits: learns features without labels, by NT-Xent and LARS.

A linear probe then sees a few labels per class. Its test accuracy is reported beside that of the
same probe on the untrained encoder.
"""

import argparse
import functools
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.ndimage import map_coordinates
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import fnops
import optim

SIZES, ENCODER_LAYERS = (64, 256, 256, 128, 32), 2  # The other layers are the projection head.
BATCH, LABELS_PER_CLASS = 256, 10


def init(key: Array) -> list[Any]:
    he = jax.nn.initializers.he_normal()
    return [
        {"kernel": he(jax.random.fold_in(key, i), shape), "bias": jnp.zeros(shape[1])}
        for i, shape in enumerate(itertools.pairwise(SIZES))
    ]


def network(layers: list[Any], images: Any) -> Array:
    x = images.reshape(len(images), -1)
    for i, layer in enumerate(layers):
        x = (jax.nn.relu(fnops.layer_norm(x)) if i else x) @ layer["kernel"] + layer["bias"][None]
    return x


def augment(key: Array, image: Array) -> Array:
    """Warps and shifts one image a little, and adds noise."""
    warp_key, shift_key, noise_key = jax.random.split(key, 3)
    warp = jnp.eye(2) + 0.1 * jax.random.normal(warp_key, (2, 2))
    grid = jnp.tensordot(warp, jnp.indices((8, 8)) - 3.5, 1) + 3.5
    grid += 0.4 * jax.random.normal(shift_key, (2, 1, 1))
    return map_coordinates(image, list(grid), order=1) + 0.1 * jax.random.normal(noise_key, (8, 8))


@functools.partial(jax.jit, static_argnames="steps")
def pretrain(params: Any, images: Array, key: Array, steps: int) -> tuple[Any, Array]:
    """The trained parameters, and each step's loss."""
    rate, kernels = (
        optax.warmup_cosine_decay_schedule(0.0, 1.0, steps // 10, steps),
        optim.exclude("bias"),
    )
    lars = optim.lars(
        rate,
        trust_coefficient=0.01,
        weight_decay=1e-6,
        weight_decay_mask=kernels,
        trust_ratio_mask=kernels,
    )

    def loss(params: Any, key: Array) -> Array:
        batch_key, view_key = jax.random.split(key)
        batch = jax.random.choice(batch_key, images, (BATCH,), replace=False)
        a, b = (
            network(params, jax.vmap(augment)(keys, batch))
            for keys in jax.random.split(view_key, (2, BATCH))
        )
        return fnops.nt_xent_loss(a, b, temperature=0.5, reduction="mean")

    def step(carry: tuple, key: Array) -> tuple:
        params, state = carry
        value, gradients = jax.value_and_grad(loss)(params, key)
        updates, state = lars.update(gradients, state, params)
        return (optax.apply_updates(params, updates), state), value

    (params, _), losses = jax.lax.scan(
        step, (params, lars.init(params)), jax.random.split(key, steps)
    )
    return params, losses


def probe(
    params: Any, images: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray
) -> float:
    """The test accuracy of a logistic regression, averaged over five choices of labelled images."""
    features = np.asarray(fnops.layer_norm(network(params[:ENCODER_LAYERS], images)))
    scores, rng = [], np.random.default_rng(0)
    for _ in range(5):
        rows = np.concatenate(
            [
                rng.choice(train[labels[train] == c], LABELS_PER_CLASS, replace=False)
                for c in range(10)
            ]
        )
        model = LogisticRegression(max_iter=1000).fit(features[rows], labels[rows])
        scores.append(model.score(features[test], labels[test]))
    return float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="of pretraining (default: 1000)")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="save the loss and the accuracies"
    )
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    pixels, labels = map(np.asarray, load_digits(return_X_y=True))
    images = pixels.reshape(-1, 8, 8).astype(np.float32) / 16
    train, test = np.split(np.random.default_rng(0).permutation(len(images)), [1297])

    start = init(jax.random.key(0))
    end, losses = pretrain(start, images[train], jax.random.key(1), args.steps)
    accuracies = {
        name: probe(params, images, labels, train, test)
        for name, params in (("untrained", start), ("SimCLR", end))
    }
    print(f"linear probe on {10 * LABELS_PER_CLASS} labels, test accuracy")
    for name, accuracy in accuracies.items():
        print(f"{name:10} {accuracy:.3f}")
    if args.plot:
        figure = Figure(figsize=(8, 3.2), layout="constrained")
        figure.add_subplot(1, 2, 1, xlabel="step", ylabel="NT-Xent loss").plot(losses)
        axes = figure.add_subplot(1, 2, 2, ylabel="linear probe's test accuracy", ylim=(0, 1.08))
        axes.bar_label(axes.bar(list(accuracies), list(accuracies.values())), fmt="%.3f")
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
