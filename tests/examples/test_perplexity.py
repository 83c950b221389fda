import sys
from pathlib import Path

import gpt2
import jax
import numpy as np
import perplexity
import pytest
from huggingface_hub import try_to_load_from_cache

from tests.parity.fixtures import load
from tests.parity.gpt2_inputs import TEXT, WORDS
from tests.support import assert_close

pytestmark = pytest.mark.extended

TINY, PUBLISHED = load("transformers")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the example on a file with these bytes, or on a missing one, and gives its figures."""

    def run(model, content, *options):
        path = tmp_path / "text.txt"
        if content is not None:
            path.write_bytes(content)
        arguments = "perplexity.py", path, "--model", model, *options
        monkeypatch.setattr(sys, "argv", [str(x) for x in arguments])
        perplexity.main()
        lines = capsys.readouterr().out.splitlines()
        return [float(line.split(": ")[1].removesuffix(" MB")) for line in lines]

    return run


def test_matches_transformers_on_a_tiny_model(tiny_gpt2, run):
    text = " ".join(WORDS[int(token)] for token in TINY["tokens"])
    count, value, *_ = run(tiny_gpt2, text.encode(), "--stride", TINY["stride"])
    assert count == len(TINY["tokens"])
    assert_close(value, TINY["perplexity"])


@pytest.mark.optimized
def test_matches_transformers_on_distilgpt2(run):
    files = [try_to_load_from_cache(gpt2.MODEL, name) for name in gpt2.FILES]
    if not all(isinstance(file, str) for file in files):
        pytest.skip("the tests download nothing; run examples/perplexity.py once")
    options = "--length", PUBLISHED["length"], "--stride", PUBLISHED["stride"]
    count, value, *_ = run(Path(files[0]).parent, TEXT.encode(), *options)
    assert count == len(PUBLISHED["tokens"])
    assert_close(value, PUBLISHED["perplexity"], rtol=0, atol=1e-3)


def test_holds_neither_the_logits_nor_a_copy_of_the_embedding(tiny_gpt2):
    params, num_heads, _ = gpt2.load(tiny_gpt2)
    length, classes = 1024, 10**7
    params["wpe"] = jax.ShapeDtypeStruct((length, 8), "float32")
    params["wte"] = jax.ShapeDtypeStruct((8, classes), "float32")
    ours, usual = (
        1e6
        * perplexity.temporary_megabytes(perplexity.compile_scorer(head, params, num_heads, length))
        for head in (perplexity.without_logits, perplexity.with_logits)
    )
    assert ours < 4 * 8 * classes / 2
    assert usual >= 4 * length * classes


@pytest.mark.parametrize(("length", "stride"), [(1, 1), (4, 1), (4, 3), (4, 4)])
def test_every_token_after_the_first_is_scored_once(length, stride):
    for count in range(2, 15):
        windows = list(perplexity.windows(np.arange(count), length, stride))
        scored = np.concatenate([window[1:][where] for window, where in windows])
        assert scored.tolist() == list(range(1, count))
        assert [window[0] for window, _ in windows] == [stride * i for i in range(len(windows))]
        assert all(len(window) == length + 1 and where.any() for window, where in windows)


def test_mistakes_are_named(tiny_gpt2, run):
    def fails(message, *arguments):
        with pytest.raises(SystemExit, match=message):
            run(tiny_gpt2, *arguments)

    fails(r"text\.txt: No such file", None)
    fails(r"at least 2 tokens, and .*text\.txt has 0", b"")
    fails(r"at least 2 tokens, and .*text\.txt has 1", b"one")
    fails(r"text\.txt: byte 4 is not UTF-8", b"one \xe9 two")
    fails("the model's limit is 6", b"one two", "--length", 7)
    fails(
        "--stride is 5, which skips tokens; pass at most 4",
        b"one two",
        "--length",
        4,
        "--stride",
        5,
    )
