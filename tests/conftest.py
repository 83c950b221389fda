"""Strict settings, four CPU devices, and seeded properties."""

import gc
import itertools
import os
import time

import jax
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share one GPU.
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", max_examples=20, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=300, derandomize=False, **_common)
settings.load_profile("seeded")


gc.set_threshold(50_000, 20, 20)  # Tracing makes many objects, and little garbage.
_finished = itertools.count(1)


def pytest_collection_modifyitems(items):
    """Runs the contracts of one row together, so that they share its traces and programs."""

    def row_name(item):
        row = item.callspec.params.get("row") if hasattr(item, "callspec") else None
        return "" if row is None else row.name

    items.sort(key=row_name)
    if os.environ.get("REVERSE_TESTS"):
        items.reverse()


def pytest_runtest_setup():
    """`.ci/run` gives the extended tests a deadline, as a Unix time."""
    if time.time() > float(os.environ.get("SKIP_TESTS_AFTER", "inf")):
        pytest.skip("NOT RUN, out of time: `make test-extended` runs them all")


@pytest.fixture(autouse=True)
def _release_programs():
    """Thousands of compiled programs would exhaust the process's memory maps."""
    yield
    if next(_finished) % 300 == 0:
        jax.clear_caches()
