"""Measures distilgpt2's perplexity on a text, without ever holding a window's logits.

Every token after the first is scored once. A long text is read in windows, and each window scores
the tokens that no earlier one has. A stride below the length makes the windows overlap, which
gives those tokens more context and takes more time. Without a file, it scores the start of
Python's manual.

The memory saved grows with the window. A short one has few logits, and saves nothing.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gpt2
import jax
import jax.numpy as jnp
import numpy as np
from gpt2_arguments import check_length, positive, text_and_model_parser
from jax import Array
from text_tokens import read_tokens
from tqdm import tqdm

import fnops

MANUAL_TOKENS = 5000


def without_logits(hidden: Array, kernel: Array, labels: Array, where: Array) -> Array:
    return fnops.linear_token_stats(hidden, kernel, labels, where=where).log_probs


def with_logits(hidden: Array, kernel: Array, labels: Array, where: Array) -> Array:
    """The usual way. It is compiled to compare the memory, and never run."""
    log_probs = jax.nn.log_softmax(hidden @ kernel)
    return jnp.where(where, jnp.take_along_axis(log_probs, labels[:, None], -1)[:, 0], 0)


def attend_head_by_head(q: Array, k: Array, v: Array) -> Array:
    """On a long window, attending with all heads at once takes nearly the logits' memory."""
    heads = tuple(x.swapaxes(0, 1)[:, :, None] for x in (q, k, v))
    return jax.lax.map(lambda head: gpt2.causal_attention(*head)[:, 0], heads).swapaxes(0, 1)


def transpose_embedding(params: Any) -> Any:
    """On a CPU, the head copies the whole table unless it is stored as (width, classes)."""
    return params | {"wte": params["wte"].T}


def compile_scorer(head: Callable, params: Any, num_heads: int, length: int) -> jax.stages.Compiled:
    """A program for a window's log-probs, 0 where masked. `params` has its embedding transposed."""

    def score(params: Any, window: Array, where: Array) -> Array:
        hidden = gpt2.hidden_states(
            transpose_embedding(params), num_heads, window[:-1], attend_head_by_head
        )
        return head(hidden, params["wte"], window[1:], where)

    window, where = np.zeros(length + 1, np.int32), np.zeros(length, bool)
    return jax.jit(score).lower(params, window, where).compile()


def temporary_megabytes(program: jax.stages.Compiled) -> float:
    analysis: Any = program.memory_analysis()
    return analysis.temp_size_in_bytes / 1e6


def windows(
    tokens: np.ndarray, length: int, stride: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each has `length + 1` tokens, and a mask of those after its first that are new and real."""
    start, first_new = 0, 1
    while first_new < len(tokens):
        window, positions = tokens[start : start + length + 1], start + 1 + np.arange(length)
        # Attention is causal, so padding at the end changes no score.
        padded = np.pad(window, (0, length + 1 - len(window)))
        yield padded, (first_new <= positions) & (positions < len(tokens))
        start, first_new = start + stride, start + length + 1


def perplexity(score: Callable, tokens: np.ndarray, length: int, stride: int) -> float:
    total = 0.0
    with tqdm(total=len(tokens) - 1, desc="scoring", unit="token", leave=False) as progress:
        for window, where in windows(tokens, length, stride):
            total += np.asarray(score(window, where), np.float64).sum()
            progress.update(int(where.sum()))
    return np.exp(-total / (len(tokens) - 1))


def parse_arguments() -> argparse.Namespace:
    parser = text_and_model_parser(__doc__)
    for name, meaning in [
        ("length", "tokens to predict in a window (default: the model's limit)"),
        ("stride", "tokens from one window's start to the next (default: the length)"),
    ]:
        parser.add_argument(f"--{name}", type=positive(int), help=meaning)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    params, num_heads, tokenizer = gpt2.load(args.model)
    length = args.length or len(params["wpe"])
    stride = args.stride or length
    check_length(length, params)
    if stride > length:
        sys.exit(f"error: --stride is {stride}, which skips tokens; pass at most {length}")
    tokens = read_tokens(args.text, tokenizer)[: None if args.text else MANUAL_TOKENS]
    if len(tokens) < 2:
        sys.exit(f"error: a perplexity needs at least 2 tokens, and {args.text} has {len(tokens)}")

    print(f"tokens: {len(tokens)}", flush=True)
    params = transpose_embedding(params)
    ours = compile_scorer(without_logits, params, num_heads, length)
    print(f"perplexity: {perplexity(functools.partial(ours, params), tokens, length, stride):.4f}")
    usual = compile_scorer(with_logits, params, num_heads, length)
    print(f"temporary memory without the logits: {temporary_megabytes(ours):.1f} MB")
    print(f"temporary memory with the logits: {temporary_megabytes(usual):.1f} MB")


if __name__ == "__main__":
    main()
