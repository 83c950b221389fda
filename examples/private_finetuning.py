"""Fine-tunes all of distilgpt2 on a text file with differential privacy, by DP-Adam.

The text is cut into windows of tokens, and the guarantee is for adding or removing one window. It
does not cover the held-out windows, whose loss is printed, or the number of windows.

Each step takes every window with one probability (Poisson sampling), clips each one's gradient, and
adds Gaussian noise to the sum (Abadi et al., arXiv:1607.00133). dp_accounting chooses the noise.
"""

import argparse
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import dp_accounting
import gpt2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gpt2_arguments import check_length, positive, text_and_model_parser
from jax import Array
from text_tokens import read_tokens
from tqdm import trange

import fnops

MAX_NORM = 1.0
SENSITIVITY = 1.01 * MAX_NORM  # With rounding, `clipped_grad` lets no example add more.
HELD_OUT = 128  # At most this many windows, and at most a fifth of them.


def calibrate(epsilon: float, delta: float, rate: float, steps: int) -> tuple[float, float]:
    """The least noise multiplier for this budget, and the epsilon that it gives."""

    def training(noise: Any) -> dp_accounting.DpEvent:
        step = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
        return dp_accounting.SelfComposedDpEvent(step, steps)

    def accountant() -> dp_accounting.PrivacyAccountant:
        return dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)

    bracket = dp_accounting.LowerEndpointAndGuess(0.2, 1.0)
    if accountant().compose(training(0.2)).get_epsilon(delta) <= epsilon:
        noise = 0.2
    else:
        noise = dp_accounting.calibrate_dp_mechanism(
            accountant, training, epsilon, delta, bracket, tol=1e-3
        )
    return noise, accountant().compose(training(noise)).get_epsilon(delta)


def padded_batches(windows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of one shape, so that nothing compiles again, each with a mask of its real rows."""
    for start in range(0, len(windows), size):
        batch = windows[start : start + size]
        yield np.pad(batch, [(0, size - len(batch)), (0, 0)]), np.arange(size) < len(batch)


def train(
    loss: Callable, params: Any, windows: np.ndarray, noise: float, args: argparse.Namespace
) -> Any:
    optimizer = optax.adam(args.learning_rate)
    clip = fnops.clipped_grad(loss, MAX_NORM, dtype=jnp.float32)

    @jax.jit
    def draw_noise(key: Array, params: Any) -> Any:
        draws = optax.tree.random_like(key, params, dtype=jnp.float32)
        return optax.tree.scale(noise * SENSITIVITY, draws)

    @functools.partial(jax.jit, donate_argnums=0)
    def add_clipped(total: Any, params: Any, batch: Array, is_real: Array) -> Any:
        return optax.tree.add(total, clip(params, batch, where=is_real)[0])

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def update(params: Any, state: Any, total: Any) -> tuple[Any, Any]:
        # The divisor is the expected size of the batch. Its real size is private.
        updates, state = optimizer.update(optax.tree.scale(1 / args.batch, total), state)
        return optax.apply_updates(params, updates), state

    rng, state = np.random.default_rng(args.seed), optimizer.init(params)
    for _ in trange(args.steps, desc="training", unit="step"):
        sampled = windows[rng.random(len(windows)) < args.batch / len(windows)]
        key = jax.random.wrap_key_data(jnp.asarray(rng.integers(2**32, size=2, dtype=np.uint32)))
        total = draw_noise(key, params)
        for batch, is_real in padded_batches(sampled, args.physical_batch):
            total = add_clipped(total, params, batch, is_real)
        params, state = jax.block_until_ready(update(params, state, total))
    return params


def parse_arguments() -> argparse.Namespace:
    parser = text_and_model_parser(__doc__)
    for name, default, meaning in [
        ("epsilon", 8.0, "the privacy budget"),
        ("delta", 1e-5, "the chance that the guarantee fails"),
        ("steps", 16, "steps of Adam"),
        ("batch", 64, "the expected windows in a step"),
        ("physical-batch", 16, "the windows that run at a time"),
        ("length", 32, "tokens to predict in a window"),
        ("learning-rate", 3e-4, "Adam's"),
    ]:
        text = f"{meaning} (default: {default})"
        parser.add_argument(f"--{name}", type=positive(type(default)), default=default, help=text)
    parser.add_argument("--seed", type=int, help="repeats a run; privacy needs it to be secret")
    args = parser.parse_args()
    if args.delta < 1e-12:
        parser.error("--delta must be at least 1e-12, since the accountant drops smaller tails")
    if args.seed is not None and args.seed < 0:
        parser.error("--seed must not be negative")
    return args


def main() -> None:
    args = parse_arguments()
    params, num_heads, tokenizer = gpt2.load(args.model)
    check_length(args.length, params)
    tokens, size = read_tokens(args.text, tokenizer), args.length + 1
    windows = np.random.default_rng(0).permutation(
        tokens[: len(tokens) // size * size].reshape(-1, size)
    )
    held_out, windows = np.split(windows, [min(HELD_OUT, len(windows) // 5)])
    if not len(held_out) or len(windows) < args.batch:
        sys.exit(
            f"error: the text's {len(tokens)} tokens give {len(windows)} windows to train on and "
            f"{len(held_out)} to hold out; use a longer text, or lower --batch or --length"
        )
    if args.delta >= 1 / len(windows):
        sys.exit(f"error: --delta must be below 1 / {len(windows)}, or a window could leak whole")

    noise, epsilon = calibrate(args.epsilon, args.delta, args.batch / len(windows), args.steps)
    print(f"{len(windows)} windows of {size} tokens, and a noise multiplier of {noise:.3f}")
    loss = functools.partial(gpt2.sequence_loss, num_heads=num_heads)

    @jax.jit
    def held_out_loss(params: Any) -> Array:
        each = functools.partial(loss, params)
        return fnops.vectorized_map(each, held_out, chunk_size=args.physical_batch, reduce="mean")

    print(f"held-out loss before: {held_out_loss(params):.3f}", flush=True)
    params = train(loss, params, windows, noise, args)
    print(f"held-out loss after:  {held_out_loss(params):.3f}")
    print(f"at epsilon {math.ceil(100 * epsilon) / 100:.2f} and delta {args.delta:g}")


if __name__ == "__main__":
    main()
