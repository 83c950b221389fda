import sys

import numpy as np
import private_finetuning
import pytest
from safetensors.numpy import save_file

from tests.loops.support import one_implementation  # noqa: F401

pytestmark = pytest.mark.extended


@pytest.fixture
def folder(tiny_gpt2):
    (tiny_gpt2 / "text.txt").write_text("one two one three\r\n" * 500, encoding="utf-8-sig")
    return tiny_gpt2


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
