"""Records the perplexities that `transformers` gives for distilgpt2 and for a tiny stand-in.

Run by hand, with transformers installed: python -m tests.parity.record_transformers
"""

import math

import torch
import transformers

from tests.parity.fixtures import save
from tests.parity.gpt2_inputs import TEXT, TINY_CONFIG, TINY_TOKENS, tiny_weights

MODEL = "distilbert/distilgpt2"


@torch.no_grad()
def score(model, tokens, length, stride):
    """On unpadded windows, with the labels already scored set to -100.

    It is in float64. The models' own float32 loss moves distilgpt2's perplexity here by 9e-4.
    """
    model, tokens, total = model.double().eval(), torch.tensor(tokens), 0.0
    labels = tokens.clone()
    for start in range(0, len(tokens) - 1, stride):
        targets = labels[start + 1 : start + length + 1]
        logits = model(tokens[start : start + len(targets)][None]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        targets[:] = -100
    perplexity = math.exp(total / (len(tokens) - 1))
    return {"tokens": tokens.numpy(), "length": length, "stride": stride, "perplexity": perplexity}


if __name__ == "__main__":
    config = transformers.GPT2Config(**TINY_CONFIG, bos_token_id=0, eos_token_id=0)
    tiny = transformers.GPT2LMHeadModel(config)
    weights = {name: torch.tensor(x) for name, x in tiny_weights().items()}
    tiny.load_state_dict(weights | {"lm_head.weight": weights["transformer.wte.weight"]})
    published = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT).input_ids
    cases = [score(tiny, TINY_TOKENS, 6, 4), score(published, tokens, 48, 32)]
    print([(len(case["tokens"]), case["perplexity"]) for case in cases])
    save("transformers", transformers.__version__, cases)
