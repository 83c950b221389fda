"""Trains a small CNN with fnops and optim, on scikit-learn's digits or on MNIST-format files."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import idx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from tqdm import tqdm

import fnops
import optim

WIDTHS, HIDDEN = (32, 64), 128
Stats = list[fnops.RunningStats]


def init(key: Array, size: tuple[int, ...], classes: int) -> tuple[Any, Stats]:
    keys, he = iter(jax.random.split(key, 4)), jax.nn.initializers.he_normal()
    blocks = [
        {"kernel": he(next(keys), (3, 3, m, n)), "scale": jnp.ones(n), "bias": jnp.zeros(n)}
        for m, n in zip((1, *WIDTHS), WIDTHS, strict=False)
    ]
    features = math.prod(math.ceil(n / 4) for n in size) * WIDTHS[-1]
    hidden = {"kernel": he(next(keys), (features, HIDDEN)), "bias": jnp.zeros(HIDDEN)}
    out = {"kernel": he(next(keys), (HIDDEN, classes)), "bias": jnp.zeros(classes)}
    stats = [fnops.RunningStats.init(n) for n in WIDTHS]
    return {"blocks": blocks, "hidden": hidden, "out": out}, stats


def network(params: Any, stats: Stats, images: Array, training: bool) -> tuple[Array, Stats]:
    x, new_stats = images[..., None], []
    for block, old in zip(params["blocks"], stats, strict=True):
        x = jax.lax.conv_general_dilated(
            x, block["kernel"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x, new = fnops.batch_norm(
            x, old, block["scale"], block["bias"], training=training, decay=0.9
        )
        x = fnops.max_pool(jax.nn.relu(x), (2, 2), ceil_mode=True)
        new_stats.append(new)
    x = jax.nn.relu(x.reshape(len(x), -1) @ params["hidden"]["kernel"] + params["hidden"]["bias"])
    return x @ params["out"]["kernel"] + params["out"]["bias"], new_stats


def loss(params: Any, stats: Stats, images: Array, labels: Array) -> tuple[Array, Stats]:
    logits, stats = network(params, stats, images, training=True)
    return fnops.softmax_cross_entropy(logits, labels, label_smoothing=0.1, reduction="mean"), stats


@jax.jit
def predict(params: Any, stats: Stats, images: Array) -> Array:
    return network(params, stats, images, training=False)[0].argmax(-1)


def accuracy(params: Any, stats: Stats, images: np.ndarray, labels: np.ndarray) -> float:
    guesses = [predict(params, stats, images[i : i + 500]) for i in range(0, len(images), 500)]
    return float(np.mean(np.concatenate(guesses) == labels))


def train(
    data: idx.Split, test: idx.Split, epochs: int, batch_size: int, seed: int
) -> tuple[list[float], list[float]]:
    """Returns the loss at each step, and the test accuracy after each epoch."""
    images, labels = data
    batch_size = min(batch_size, len(images))
    batches = len(images) // batch_size
    steps = epochs * batches

    schedule = optax.warmup_cosine_decay_schedule(0.0, 0.02, steps // 10, steps)
    kernels = optim.exclude("bias", "scale")
    lamb = optim.lamb(
        schedule, weight_decay=0.01, weight_decay_mask=kernels, trust_ratio_mask=kernels
    )

    @jax.jit
    def step(params: Any, stats: Stats, state: Any, images: Array, labels: Array) -> tuple:
        (value, stats), grads = jax.value_and_grad(loss, has_aux=True)(
            params, stats, images, labels
        )
        updates, state = lamb.update(grads, state, params)
        return optax.apply_updates(params, updates), stats, state, value

    params, stats = init(jax.random.key(seed), images.shape[1:], int(labels.max()) + 1)
    state, rng = lamb.init(params), np.random.default_rng(seed)
    losses, accuracies = [], []
    with tqdm(total=steps, unit="step") as bar:
        for _ in range(epochs):
            for rows in rng.permutation(len(images))[: batches * batch_size].reshape(batches, -1):
                params, stats, state, value = step(params, stats, state, images[rows], labels[rows])
                losses.append(float(value))
                bar.update()
            accuracies.append(accuracy(params, stats, *test))
            bar.set_postfix(loss=np.mean(losses[-batches:]), accuracy=accuracies[-1])
    return losses, accuracies


def load(folder: Path | None) -> tuple[idx.Split, idx.Split]:
    """The training and test splits, with pixels from 0 to 1."""
    if folder is not None:
        (images, labels), (test_images, test_labels) = idx.read_folder(folder)
        return (images / np.float32(255), labels), (test_images / np.float32(255), test_labels)
    from sklearn.datasets import load_digits

    pixels, labels = map(np.asarray, load_digits(return_X_y=True))
    images = pixels.reshape(-1, 8, 8).astype(np.float32) / 16
    held_out = np.arange(len(images)) % 5 == 0
    return (images[~held_out], labels[~held_out]), (images[held_out], labels[held_out])


def plot(path: Path, losses: list[float], accuracies: list[float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left = figure.add_subplot(1, 2, 1, xlabel="step", ylabel="training loss")
    right = figure.add_subplot(1, 2, 2, xlabel="epoch", ylabel="test accuracy")
    left.plot(losses)
    right.plot(range(1, len(accuracies) + 1), accuracies, marker="o")
    right.locator_params(axis="x", integer=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="IDX files, gzipped or not: in DIR, or in torchvision's DIR/raw or DIR/MNIST/raw "
        "(FashionMNIST and the like too)",
    )
    parser.add_argument("--epochs", type=int, metavar="N", help="default: 20, or 3 with --data")
    parser.add_argument("--batch-size", type=int, default=128, metavar="N", help="default: 128")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="save the curves: png, pdf or svg"
    )
    args = parser.parse_args()
    epochs = (3 if args.data else 20) if args.epochs is None else args.epochs
    if epochs < 1 or args.batch_size < 1 or not 0 <= args.seed < 2**32:
        parser.error("--epochs and --batch-size must be at least 1, and --seed below 2**32")
    if args.plot and args.plot.suffix not in (".png", ".pdf", ".svg"):
        parser.error(f"--plot {args.plot}: name a .png, .pdf or .svg file")
    if args.plot and (args.plot.is_dir() or not args.plot.parent.is_dir()):
        parser.error(f"--plot {args.plot}: name a file in a folder that exists")

    try:
        data, test = load(args.data)
    except idx.DataError as error:
        sys.exit(f"error: {error}")
    losses, accuracies = train(data, test, epochs, args.batch_size, args.seed)
    if args.plot:
        plot(args.plot, losses, accuracies)
    print(f"test accuracy: {accuracies[-1]:.4f}")


if __name__ == "__main__":
    main()
