"""What the packages export, and what each layer may import."""

import ast
import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fnops
from tests.contracts.table import LIKE_OTHER_ROWS, NOT_OPS, ROWS, short_name

ROOT = Path(__file__).parents[2]
PUBLIC_MODULES = (
    "fnops",
    "fnops.tree",
    "fnops.distributions",
    "fnops.bijectors",
    "fnops.constraints",
    "optim",
)
LAYERS = [
    ["fnops._core.errors"],
    ["fnops._sharding"],
    ["fnops._compat"],
    ["fnops._core"],
    ["fnops._tuning"],
    ["fnops._special"],
    ["fnops.numerics", "fnops.tree", "fnops.loops", "fnops.pooling", "fnops.bijectors"],
    ["fnops.constraints"],
    ["fnops.normalization", "fnops.losses", "fnops.distributions", "fnops.modeling"],
    ["fnops._moved", "optim"],
]
SHARED = ("fnops._core", "fnops._sharding", "fnops._compat", "fnops._tuning", "fnops._special")
# A distribution is built from the parts of these two, and so may open their files.
PARTS_OF_DISTRIBUTIONS = {
    "fnops.constraints": ("fnops.bijectors",),
    "fnops.distributions": ("fnops.bijectors", "fnops.constraints"),
}
PACKAGES = [name for row in LAYERS for name in row if "._" not in name]
SOURCES = sorted(path for package in ("fnops", "optim") for path in (ROOT / package).rglob("*.py"))


def public_objects():
    return {
        f"{module}.{name}": value
        for module in PUBLIC_MODULES
        for name, value in vars(importlib.import_module(module)).items()
        if not name.startswith("_") and not inspect.ismodule(value)
    }


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(module):
    """The depth and name of the package that holds a module."""
    found = [
        (i, p) for i, row in enumerate(LAYERS) for p in row if f"{module}.".startswith(f"{p}.")
    ]
    assert found, f"{module} is in no layer"
    return found[0]


def test_every_public_op_has_a_row():
    assert public_objects().keys() - NOT_OPS == {row.name.split()[0] for row in ROWS}
    assert public_objects().keys() >= NOT_OPS
    assert set(map(short_name, ROWS)) >= LIKE_OTHER_ROWS


def test_every_public_name_has_an_example():
    assert [name for name, f in public_objects().items() if ">>>" not in (f.__doc__ or "")] == []


@pytest.mark.extended
def test_importing_starts_no_backend():
    """Starting one would fail, since no platform has this name."""
    environment = os.environ | {"JAX_PLATFORMS": "none"}
    subprocess.run([sys.executable, "-c", "import fnops, optim"], env=environment, check=True)


def test_layers_import_only_from_those_before_them():
    for path in set(SOURCES) - {ROOT / "fnops/__init__.py"}:
        depth, package = layer(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in imports(path):
            if name.split(".")[0] in ("fnops", "optim"):
                assert layer(name)[0] < depth or layer(name)[1] == package, f"{path}: {name}"


def test_no_package_imports_the_private_parts_of_another():
    """A shared folder is open to all, except for the names in it that start with an underscore."""
    found = []
    for path in set(SOURCES) - {ROOT / "fnops/__init__.py"}:
        own = layer(".".join(path.relative_to(ROOT).with_suffix("").parts))[1]
        for name in imports(path):
            if name.split(".")[0] not in ("fnops", "optim") or (package := layer(name)[1]) == own:
                continue
            inner = name.removeprefix(package)
            if package.startswith(SHARED):
                allowed = "._" not in inner
            elif package in PARTS_OF_DISTRIBUTIONS.get(own, ()):
                allowed = inner.count("._") <= 1
            else:
                allowed = inner[1:] in ["", *importlib.import_module(package).__all__]
            found += [] if allowed else [f"{path.relative_to(ROOT)}: {name}"]
    assert found == []


@pytest.mark.parametrize("package", ["fnops", *PACKAGES])
def test_all_lists_the_public_names(package):
    module = importlib.import_module(package)
    modules = {p.removeprefix("fnops.") for p in PACKAGES if p.startswith(f"{package}.")}
    names = {name for name, value in vars(module).items() if not inspect.ismodule(value)}
    assert sorted(module.__all__) == sorted({name for name in names if name[0] != "_"} | modules)


def test_the_version_is_that_of_the_release():
    assert re.fullmatch(r"\d+\.\d+\.\d+", fnops.__version__)


def test_the_source_reads_no_frames_and_uses_no_shim():
    pattern = r"_getframe|currentframe|__globals__|(?<!fancy_)primitive_batchers"
    assert [path for path in SOURCES if re.search(pattern, path.read_text())] == []


def test_only_public_parts_of_the_dependencies_are_imported():
    for path in SOURCES:
        for name in imports(path):
            top = name.split(".")[0]
            if top not in {"fnops", "optim", *sys.stdlib_module_names}:
                optional = ["tqdm"] if path.name == "_progress.py" else []  # Imported on request.
                assert top in ("jax", "numpy", "optax", *optional), f"{path}: {name}"
                assert "._" not in name, f"{path}: {name}"


def test_init_files_only_re_export():
    for path in SOURCES:
        if path.name == "__init__.py":
            _docstring, *statements = ast.parse(path.read_text()).body
            others = [ast.unparse(s) for s in statements if not isinstance(s, ast.ImportFrom)]
            assert all(s.startswith(("__all__ =", "__version__ =")) for s in others), path


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/reference").glob("*.py")), ids=lambda p: p.name
)
def test_references_are_independent(path):
    assert {name.split(".")[0] for name in imports(path)} <= {"numpy", *sys.stdlib_module_names}
