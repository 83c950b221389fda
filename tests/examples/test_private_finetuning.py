import json
import sys

import gpt2
import numpy as np
import private_finetuning
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.loops.support import one_implementation  # noqa: F401
from tests.support import normal

pytestmark = pytest.mark.extended

WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]


@pytest.fixture
def folder(tmp_path):
    """A tiny GPT-2 in the published format, and a text."""
    shapes = dict(zip(gpt2.LAYER, [(8,), (8, 24), (8, 8), (8,), (8, 32), (32, 8)], strict=True))
    shapes = {f"h.{i}.{name}": shape for i in range(2) for name, shape in shapes.items()}
    tensors = {"wte.weight": normal(8, 8), "wpe.weight": normal(6, 8, seed=1)}
    for i, (name, shape) in enumerate((shapes | {"ln_f": (8,)}).items()):
        tensors[f"{name}.weight"] = normal(*shape, seed=i) / 4
        tensors[f"{name}.bias"] = np.zeros(shape[-1], "f4")
    save_file({f"transformer.{name}": x for name, x in tensors.items()}, tmp_path / gpt2.FILES[2])
    (tmp_path / "config.json").write_text(json.dumps({"n_layer": 2, "n_head": 2}))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "text.txt").write_text("one two one three\r\n" * 500, encoding="utf-8-sig")
    return tmp_path


def run(monkeypatch, folder, *options):
    common = [str(folder / "text.txt"), "--model", str(folder), "--length", "4", "--seed", "0"]
    monkeypatch.setattr(sys, "argv", ["private_finetuning.py", *common, *options])
    private_finetuning.main()


def test_the_held_out_loss_falls_within_the_budget(folder, monkeypatch, capsys):
    run(monkeypatch, folder, "--epsilon", "2", "--learning-rate", "0.02", "--steps", "10")
    _, before, after, budget = map(str.split, capsys.readouterr().out.splitlines())
    assert float(after[-1]) < float(before[-1]) - 0.3
    assert 1.95 < float(budget[2]) <= 2


def test_padding_leaves_out_no_window():
    windows = np.arange(14).reshape(7, 2)
    batches = list(private_finetuning.padded_batches(windows, 3))
    assert [batch.shape for batch, _ in batches] == [(3, 2)] * 3
    assert np.array_equal(np.concatenate([batch[is_real] for batch, is_real in batches]), windows)


def test_mistakes_are_named(folder, monkeypatch):
    def fails(message, *options):
        with pytest.raises(SystemExit, match=message):
            run(monkeypatch, folder, *options)

    fails("the model's limit is 6", "--length", "7")
    fails("320 windows to train on", "--batch", "400")
    fails("--delta must be below 1 / 320", "--delta", "0.01")
    (folder / "text.txt").write_text("one", encoding="utf-16")
    fails(r"text\.txt: byte 0 is not UTF-8")
    save_file({"other": np.ones(1)}, folder / "model.safetensors")
    fails("not a GPT-2")
    (folder / "config.json").unlink()
    fails(r"has no config\.json")
