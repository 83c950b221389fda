"""Reads a text as tokens, a part at a time."""

import codecs
import io
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import CompiledTokenizer

PART_BYTES = 2**20  # The tokenizer needs a hundred times the memory of its input.
# No token of GPT-2 reaches from a word into the space after it, so a cut there changes none.
TO_LAST_WORD_END = re.compile(r".*\S(?=[ \t\n])", re.DOTALL)


def read_tokens(path: Path | None, tokenizer: CompiledTokenizer) -> np.ndarray:
    """Of a file, or else of the reference manual that comes with Python."""
    parts = _cut_at_word_ends([python_manual()] if path is None else _read_parts(path))
    return np.concatenate([np.array(tokenizer.encode(part).ids, np.int32) for part in parts])


def python_manual() -> str:
    """Without its repeated paragraphs."""
    return "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))


def _read_parts(path: Path) -> Iterator[str]:
    """Drops a byte order mark, and turns every kind of line ending into a line feed."""
    utf8 = codecs.getincrementaldecoder("utf-8-sig")()
    decoder, bytes_read = io.IncrementalNewlineDecoder(utf8, translate=True), 0
    try:
        with path.open("rb") as file:
            while part := file.read(PART_BYTES):
                bytes_read += len(part)
                yield decoder.decode(part)
        yield decoder.decode(b"", final=True)
    except OSError as error:
        sys.exit(f"error: {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        position = bytes_read - len(error.object) + error.start
        sys.exit(f"error: {path}: byte {position} is not UTF-8; save the file as UTF-8")


def _cut_at_word_ends(parts: Iterable[str]) -> Iterator[str]:
    rest = ""
    for part in parts:
        if words := TO_LAST_WORD_END.match(part):
            yield rest + words[0]
            rest = part[words.end() :]
        else:
            rest += part
    yield rest
