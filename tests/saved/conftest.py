import pytest

from tests import compiler


@pytest.fixture(autouse=True)
def _same_compiler_in_subprocesses(_compiler, monkeypatch, request):
    """Two processes round alike only if they compile alike."""
    compiler.share_with_subprocesses(monkeypatch, request.config)
