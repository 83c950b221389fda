"""The command line that the examples on GPT-2 share."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gpt2


def text_and_model_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", nargs="?", type=Path, help="UTF-8 (default: Python's own manual)")
    parser.add_argument("--model", type=Path, metavar="DIR", help=f"default: download {gpt2.MODEL}")
    return parser


def positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a finite number above 0")
        return value

    number.__name__ = kind.__name__
    return number


def check_length(length: int, params: Any) -> None:
    if length > len(params["wpe"]):
        sys.exit(f"error: --length is {length}, and the model's limit is {len(params['wpe'])}")
