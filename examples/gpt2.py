"""GPT-2 in plain JAX, with its layers stacked under `scan`, and a reader of its published files.

The model is that of Radford et al. (2019). distilgpt2 is Hugging Face's six-layer version of it.
"""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

import fnops

MODEL = "distilbert/distilgpt2"
FILES = "config.json", "tokenizer.json", "model.safetensors"
LAYER = "ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"


class Pretrained(NamedTuple):
    params: dict[str, Any]
    num_heads: int
    tokenizer: CompiledTokenizer


def dense(layer: Any, x: Array) -> Array:
    return x @ layer["weight"] + layer["bias"][None]


def norm(layer: Any, x: Array) -> Array:
    return fnops.layer_norm(x, layer["weight"], layer["bias"], eps=1e-5)


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def block(num_heads: int, attend: Callable, x: Array, layer: Any) -> tuple[Array, None]:
    qkv = dense(layer["attn.c_attn"], norm(layer["ln_1"], x))
    q, k, v = (y.reshape(len(x), num_heads, -1) for y in jnp.split(qkv, 3, -1))
    x += dense(layer["attn.c_proj"], attend(q, k, v).reshape(x.shape))
    hidden = jax.nn.gelu(dense(layer["mlp.c_fc"], norm(layer["ln_2"], x)))
    return x + dense(layer["mlp.c_proj"], hidden), None


def hidden_states(
    params: Any, num_heads: int, tokens: Array, attend: Callable = causal_attention
) -> Array:
    """Of one sequence, as (token, width)."""
    x = params["wte"][tokens] + params["wpe"][: len(tokens)]
    x, _ = jax.lax.scan(functools.partial(block, num_heads, attend), x, params["layers"])
    return norm(params["ln_f"], x)


def sequence_loss(params: Any, tokens: Array, *, num_heads: int) -> Array:
    """The mean loss of predicting each token after the first. The head is the embedding."""
    hidden = hidden_states(params, num_heads, tokens[:-1])
    return fnops.linear_cross_entropy(hidden, params["wte"].T, tokens[1:], reduction="mean")


def load(folder: Path | None) -> Pretrained:
    """Reads a GPT-2 from a folder in Hugging Face's format, or else distilgpt2 from the hub."""
    if folder is None:
        from huggingface_hub import hf_hub_download

        try:
            (folder,) = {Path(hf_hub_download(MODEL, name)).parent for name in FILES}
        except OSError as error:
            sys.exit(f"error: cannot download {MODEL} ({type(error).__name__}); pass --model DIR")
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"error: {folder} has no {' or '.join(missing)}")
    try:
        config = json.loads((folder / "config.json").read_bytes())
        params = _stacked(load_file(folder / "model.safetensors"), config["n_layer"])
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        if (width := params["wte"].shape[1]) % config["n_head"]:
            sys.exit(f"error: {folder}: {config['n_head']} heads do not divide the width, {width}")
        return Pretrained(params, config["n_head"], tokenizer)
    except KeyError as error:
        sys.exit(f"error: {folder}: not a GPT-2, since it has no {error}")
    except Exception as error:  # `tokenizers` raises nothing narrower.
        sys.exit(f"error: {folder}: {error}")


def _stacked(tensors: dict[str, np.ndarray], num_layers: int) -> dict[str, Any]:
    weights = {name.removeprefix("transformer."): x for name, x in tensors.items()}

    def stack(name: str) -> np.ndarray:
        return np.stack([weights[f"h.{i}.{name}"] for i in range(num_layers)])

    params = {
        "wte": weights["wte.weight"],
        "wpe": weights["wpe.weight"],
        "layers": {name: {x: stack(f"{name}.{x}") for x in ("weight", "bias")} for name in LAYER},
        "ln_f": {x: weights[f"ln_f.{x}"] for x in ("weight", "bias")},
    }
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), params)
