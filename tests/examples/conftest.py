"""The model that the tests of the examples on GPT-2 share."""

import json

import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.parity.gpt2_inputs import TINY_CONFIG, WORDS, tiny_weights


@pytest.fixture
def tiny_gpt2(tmp_path):
    """A folder with a tiny GPT-2 in the published format."""
    save_file(tiny_weights(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path
