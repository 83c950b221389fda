"""A tiny GPT-2 and the texts that the recording of `transformers` scores."""

import numpy as np

from tests.parity.fixtures import data

WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
TINY_CONFIG = {"n_layer": 2, "n_head": 2, "n_embd": 8, "n_positions": 6, "vocab_size": len(WORDS)}
TINY_TOKENS = np.random.default_rng(0).integers(len(WORDS), size=24)

TEXT = """The ferry left at six, before the café on the quay had opened. Zoë counted 214 crates of
pears into the hold, wrote the number on her wrist, and went up to watch the harbour shrink.

"We'll be late," said the pilot, who said so every morning.  They weren't.
\tBy noon the fog had lifted, and the island lay ahead: one church, two cranes and a long grey
beach. The pears sold for €3.50 a kilo — all but one crate, which nobody could find.
"""


def tiny_weights():
    """Under the published names."""
    layer = {
        "ln_1": (8,),
        "attn.c_attn": (8, 24),
        "attn.c_proj": (8, 8),
        "ln_2": (8,),
        "mlp.c_fc": (8, 32),
        "mlp.c_proj": (32, 8),
    }
    shapes = {f"h.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    weights = {"wte.weight": data(8, 8), "wpe.weight": data(6, 8, seed=1)}
    for i, (name, shape) in enumerate((shapes | {"ln_f": (8,)}).items()):
        weights[f"{name}.weight"] = data(*shape, seed=i) / 4
        weights[f"{name}.bias"] = data(shape[-1], seed=100 + i) / 16
    return {f"transformer.{name}": x for name, x in weights.items()}
