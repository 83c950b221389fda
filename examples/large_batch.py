"""Compares LAMB and LARS with Adam and SGD as the batch grows, on scikit-learn's digits.

Every run sees the data equally often, so a larger batch gets fewer steps. Each optimizer's learning
rate is chosen per batch size on a validation split, and the test accuracy is reported.
"""

import argparse
import functools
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
import optim

SIZES, RATES = (64, 64, 64, 10), np.geomspace(1e-3, 1, 7, dtype=np.float32)
KERNELS = optim.exclude("bias")
OPTIMIZERS = {
    "SGD": lambda rate: optax.sgd(rate, momentum=0.9),
    "Adam": optax.adam,
    "LARS": lambda rate: optim.lars(rate, trust_coefficient=0.5, trust_ratio_mask=KERNELS),
    "LAMB": lambda rate: optim.lamb(rate, trust_ratio_mask=KERNELS),
}


def network(params: Any, x: Any) -> Array:
    for i, layer in enumerate(params):
        x = (jax.nn.relu(x) if i else x) @ layer["kernel"] + layer["bias"][None]
    return x


@functools.partial(jax.jit, static_argnames="name")
def train(name: str, peak: Array, images: Array, labels: Array) -> Any:
    """Takes one step per batch in `images`, with warm-up and cosine decay."""
    steps = len(images)
    shape = optax.warmup_cosine_decay_schedule(0.0, 1.0, steps // 5, steps)
    optimizer = OPTIMIZERS[name](lambda count: peak * shape(count))

    def loss(params: Any, images: Array, labels: Array) -> Array:
        return fnops.softmax_cross_entropy(network(params, images), labels, reduction="mean")

    def step(carry: tuple, batch: tuple) -> tuple:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, *batch), state, params)
        return (optax.apply_updates(params, updates), state), None

    he = jax.nn.initializers.he_normal()
    params = [
        {"kernel": he(jax.random.key(i), SIZES[i : i + 2]), "bias": jnp.zeros(SIZES[i + 1])}
        for i in range(len(SIZES) - 1)
    ]
    return jax.lax.scan(step, (params, optimizer.init(params)), (images, labels))[0][0]


def compare(batch_sizes: list[int], epochs: int) -> dict[str, list[float]]:
    """Each optimizer's test accuracy at each batch size."""
    pixels, labels = map(np.asarray, load_digits(return_X_y=True))
    images, rng = pixels.astype(np.float32) / 16, np.random.default_rng(0)
    training, validation, test = np.split(rng.permutation(len(images)), [1024, 1324])
    order = np.concatenate([rng.permutation(training) for _ in range(epochs)])

    def accuracy(params: Any, rows: np.ndarray) -> float:
        return float(np.mean(network(params, images[rows]).argmax(-1) == labels[rows]))

    def best(name: str, size: int) -> float:
        rows = order.reshape(-1, size)
        runs = [train(name, peak, images[rows], labels[rows]) for peak in RATES]
        return accuracy(max(runs, key=lambda params: accuracy(params, validation)), test)

    return {name: [best(name, size) for size in batch_sizes] for name in OPTIMIZERS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = [2**n for n in range(11)]
    parser.add_argument(
        "--batch-sizes",
        type=int,
        nargs="+",
        default=[16, 64, 256, 1024],
        choices=sizes,
        metavar="N",
        help="powers of 2, up to 1024",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save the comparison")
    args = parser.parse_args()
    results = compare(args.batch_sizes, epochs=20)
    print("batch", *(f"{size:6}" for size in args.batch_sizes))
    for name, accuracies in results.items():
        print(f"{name:5}", *(f"{accuracy:6.3f}" for accuracy in accuracies))
    if args.plot:
        figure = Figure(figsize=(5, 3.5), layout="constrained")
        axes = figure.add_subplot(
            xlabel="batch size", ylabel="test accuracy after 20 epochs", xscale="log"
        )
        for name, accuracies in results.items():
            axes.plot(args.batch_sizes, accuracies, marker="o", label=name)
        axes.legend()
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
