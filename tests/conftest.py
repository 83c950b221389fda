"""Seeded properties, and reruns under the other implementations."""

import contextlib

import jax
import pytest
from hypothesis import HealthCheck, settings

import fnops
from tests import selections

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", max_examples=20, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=300, derandomize=False, **_common)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """Runs a test again under each implementation whose code differs there."""
    names, test_id = [], metafunc.definition.nodeid
    for name, (quick, longer) in selections.RERUNS.items():
        if selections.matches(quick, test_id):
            names.append(name)
        elif selections.matches(longer, test_id):
            names.append(pytest.param(name, marks=pytest.mark.extended))
    if names:
        metafunc.parametrize(
            "_implementation", [pytest.param(None, id="default"), *names], indirect=True
        )


@pytest.fixture(autouse=True)
def _implementation(request):
    name = getattr(request, "param", None)
    with contextlib.ExitStack() as stack:
        if name:
            stack.enter_context(fnops.implementation(name))
        if name == "gpu" and selections.matches(selections.DEFAULT_PRECISION, request.node.nodeid):
            stack.enter_context(jax.default_matmul_precision(None))
        yield


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(items):
    """Runs the contracts of one row together, so that they share its traces and programs."""

    def parameter(item, name):
        return item.callspec.params.get(name) if hasattr(item, "callspec") else None

    for item in items:
        if not parameter(item, "_implementation") and selections.matches(
            selections.ON_GPU, item.nodeid
        ):
            item.add_marker("gpu")
    items.sort(key=lambda item: getattr(parameter(item, "row"), "name", ""))
