"""Settings for the tests and the doctests: strict JAX, four CPU devices and fast compilation."""

import gc
import os
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import optax
import pytest

import fnops
import optim
from tests import compiler

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share one GPU.
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")

gc.set_threshold(200_000, 50, 50)  # Tracing makes many objects, and little garbage.
_programs = compiler.ProgramCounter()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--optimize", action="store_true", help="compile as users' programs do")


def pytest_configure(config: pytest.Config) -> None:
    compiler.cache_in(config.rootpath / ".jax_cache")
    if not config.getoption("optimize"):
        compiler.use_fast_code_generator()


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Doctests are examples. They run eagerly, and so compile hundreds of small programs."""
    for item in items:
        if isinstance(item, pytest.DoctestItem):
            item.add_marker("extended")


def pytest_collection_finish() -> None:
    gc.freeze()


@pytest.fixture(autouse=True)
def _compiler(request: pytest.FixtureRequest) -> Iterator[None]:
    compiler.optimize(request.config.getoption("optimize") or "optimized" in request.keywords)
    yield
    _programs.release_if_many()


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(jax=jax, jnp=jnp, optax=optax, fnops=fnops, optim=optim)
