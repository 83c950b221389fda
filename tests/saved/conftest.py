import pytest

from tests import compiler


@pytest.fixture(autouse=True)
def _same_compiler_in_subprocesses(_compiler, monkeypatch, request):
    """Two processes round alike only if they compile alike."""
    for name, value in compiler.environment(request.config).items():
        monkeypatch.setenv(name, value)
