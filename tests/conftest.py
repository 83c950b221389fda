"""Seeded properties, and reruns under the other implementations."""

import contextlib

import jax
import pytest
from hypothesis import HealthCheck, settings

import fnops

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", max_examples=20, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=300, derandomize=False, **_common)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """Runs a test again under each implementation that an `also_under` mark names.

    With `extended=True` the rerun is left to the extended tests. With `precision=None` it uses the
    default precision of matrix products, where the other tests use the highest.
    """
    reruns = [
        pytest.param(
            (name, mark.kwargs.get("precision", "highest")),
            id=name,
            marks=[pytest.mark.extended] if mark.kwargs.get("extended") else [],
        )
        for mark in metafunc.definition.iter_markers("also_under")
        for name in mark.args
    ]
    if reruns:
        runs = [pytest.param(None, id="default"), *reruns]
        metafunc.parametrize("_implementation", runs, indirect=True)


@pytest.fixture(autouse=True)
def _implementation(request):
    with contextlib.ExitStack() as stack:
        if rerun := getattr(request, "param", None):
            stack.enter_context(fnops.implementation(rerun[0]))
            stack.enter_context(jax.default_matmul_precision(rerun[1]))
        yield


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(items):
    def parameter(item, name):
        return item.callspec.params.get(name) if hasattr(item, "callspec") else None

    for item in items:
        if parameter(item, "_implementation"):
            item.add_marker("rerun")
    # The contracts of one row run together, so that they share its traces and programs.
    items.sort(key=lambda item: getattr(parameter(item, "row"), "name", ""))
