import codecs
import re

import pytest
import text_tokens
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from tests.parity.gpt2_inputs import TEXT

pytestmark = pytest.mark.extended

# As in GPT-2, a word takes the space before it, and the rest of a run of spaces is one piece.
PIECE = r" ?\S+|\s+(?!\S)|\s+"
AWKWARD = TEXT + "a  \n\n   b c\xa0 日本語。\n語 <|x|>\n" + 40 * "z" + "  "


@pytest.fixture(scope="module")
def tokenizer():
    """Each piece of the text is a token, so any change of the pieces shows."""
    pieces = dict.fromkeys(["unknown", *re.findall(PIECE, AWKWARD)])
    tokenizer = Tokenizer(
        models.WordLevel({x: i for i, x in enumerate(pieces)}, unk_token="unknown")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(PIECE), "isolated")
    return tokenizer.compile()


@pytest.mark.parametrize("part_bytes", [1, 2, 3, 7, 64, 2**20])
def test_cuts_marks_and_line_endings_change_no_token(tokenizer, tmp_path, monkeypatch, part_bytes):
    monkeypatch.setattr(text_tokens, "PART_BYTES", part_bytes)
    path, expected = tmp_path / "text.txt", list(tokenizer.encode(AWKWARD).ids)
    assert 0 not in expected
    for encoding, newline in ("utf-8", "\n"), ("utf-8-sig", "\r\n"):
        path.write_text(AWKWARD, encoding=encoding, newline=newline)
        assert text_tokens.read_tokens(path, tokenizer).tolist() == expected


@pytest.mark.parametrize("part_bytes", [2, 2**20])
@pytest.mark.parametrize("ending", [b"\xff and on", b"\xe2\x82"], ids=["invalid", "cut short"])
def test_a_bad_byte_is_located_in_the_file(tokenizer, tmp_path, monkeypatch, part_bytes, ending):
    monkeypatch.setattr(text_tokens, "PART_BYTES", part_bytes)
    (path := tmp_path / "text.txt").write_bytes(codecs.BOM_UTF8 + "Zoë\r\n".encode() + ending)
    with pytest.raises(SystemExit, match="byte 9 is not UTF-8"):
        text_tokens.read_tokens(path, tokenizer)
