"""Adds to the manual the README, the guide for contributors, and the API reference."""

import importlib
import inspect
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
COPIED = {"index.md": "README.md", "contributing.md": "CONTRIBUTING.md"}
# A page's title, the module that defines its names, and the one that users take them from.
REFERENCE = [
    ("Pooling", "fnops.pooling", "fnops"),
    ("Normalization", "fnops.normalization", "fnops"),
    ("Losses", "fnops.losses", "fnops"),
    ("Norms", "fnops.numerics", "fnops"),
    ("Pytrees", "fnops.tree", "fnops.tree"),
    ("Per-example loops", "fnops.loops", "fnops"),
    ("Distributions", "fnops.distributions", "fnops.distributions"),
    ("Bijectors", "fnops.bijectors", "fnops.bijectors"),
    ("Constraints", "fnops.constraints", "fnops.constraints"),
    ("Model-building ops", "fnops.modeling", "fnops"),
    ("Optimizers", "optim", "optim"),
    ("Implementations", "fnops._tuning", "fnops"),
]


def on_config(config: Any) -> None:
    if missing := set(_names("fnops")).difference(*(_names(m) for _, m, _ in REFERENCE)):
        raise SystemExit(f"The reference has no page for {sorted(missing)}")
    config.nav.append({"API reference": [_path(module) for _, module, _ in REFERENCE]})


def on_files(files: Files, config: Any) -> None:
    pages = {
        _path(module): _reference(title, module, public) for title, module, public in REFERENCE
    }
    for path, source in COPIED.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        pages[path] = text.replace("](CONTRIBUTING.md", "](contributing.md")
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))


def _path(module: str) -> str:
    return f"reference/{module.split('.')[-1].lstrip('_')}.md"


def _names(module: str) -> list[str]:
    """The public ones. A family's class and its function, which has the formula, sort together."""
    members = vars(importlib.import_module(module)).items()
    names = (name for name, value in members if name[0] != "_" and not inspect.ismodule(value))
    return sorted(names, key=lambda name: name.replace("_log_prob", " ").replace("_", "").lower())


def _reference(title: str, module: str, public: str) -> str:
    entries = "\n\n".join(f"::: {public}.{name}" for name in _names(module))
    rules = "The [rules for every op](../conventions.md) apply."
    return f"# {title}\n\nThese names are in `{public}`. {rules}\n\n{entries}\n"
