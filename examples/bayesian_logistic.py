"""Bayesian logistic regression by SGLD and pSGLD, on scikit-learn's breast cancer data."""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
from arviz_stats.sampling_diagnostics import rhat
from jax import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

import fnops
import optim

FEATURES = {"radius": 0, "texture": 1, "smoothness": 4, "concavity": 6, "symmetry": 8}
NAMES, BURN_IN = ["intercept", *FEATURES], 10_000


def load() -> tuple[np.ndarray, np.ndarray]:
    """Standardized features after a column of ones, and 1 for a benign tumour."""
    table, labels = map(np.asarray, load_breast_cancer(return_X_y=True))
    x = table[:, list(FEATURES.values())]
    return np.c_[np.ones(len(x)), (x - x.mean(0)) / x.std(0)].astype(np.float32), labels


def sample(progress: bool = False) -> dict[str, np.ndarray]:
    """Each sampler's draws, shaped (chains, draws, weights), under a standard normal prior."""
    data, key = load(), jax.random.key(0)
    n = len(data[1])

    def loss(w: Array, batch: tuple[Array, Array]) -> Array:
        x, labels = batch
        likelihood = fnops.sigmoid_cross_entropy(x @ w, labels, reduction="mean")
        return likelihood + fnops.l2_penalty(w, 1 / n)

    samplers = {
        "SGLD": optim.sgld(0.05, key=key, num_data=n),
        "pSGLD": optim.psgld(0.001, key=key, num_data=n, adapt_steps=BURN_IN // 2),
    }
    options: dict[str, Any] = {
        "num_chains": 8,
        "num_samples": 800,
        "burn_in": BURN_IN,
        "thin": 200,
        "batch_size": 64,
        "per_chain_params": True,
    }
    # R-hat can tell that the chains have mixed only if they start farther apart than they end.
    start = 2 * jax.random.normal(jax.random.key(1), (options["num_chains"], len(NAMES)))
    return {
        name: np.asarray(
            optim.sample_chains(loss, start, sampler, data, key=key, progress=progress, **options)
        )
        for name, sampler in samplers.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save each weight's posterior")
    args = parser.parse_args()
    results = sample(progress=True)
    print(f"{'weight':10}", *(f"{name:>14}  R-hat" for name in results))
    for i, weight in enumerate(NAMES):
        draws = [d[..., i] for d in results.values()]
        cells = (f"{d.mean():6.2f} +- {d.std():.2f} {rhat(d):6.3f}" for d in draws)
        print(f"{weight:10}", *cells)
    if args.plot:
        figure = Figure(figsize=(9, 4.5), layout="constrained")
        for i, weight in enumerate(NAMES):
            axes = figure.add_subplot(2, 3, i + 1, xlabel=weight, yticks=[])
            for name, draws in results.items():
                axes.hist(draws[..., i].ravel(), 40, density=True, histtype="step", label=name)
        figure.axes[0].legend()
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
