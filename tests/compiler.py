"""Settings that make XLA compile fast, since compiling is most of the tests' time.

They leave XLA's own passes alone, such as fusion and algebraic simplification. They only make the
machine code plainer. `pytest --optimize` compiles as users' programs do.
"""

import os
from unittest import mock

import jax

_FLAGS = "--xla_cpu_parallel_codegen_split_count=1"  # The workers already use every core.
if jax.__version_info__ < (0, 11):
    # The older code generator compiles twice as fast. Later versions of jax have dropped it.
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"


def use_fast_code_generator():
    """XLA reads its flags once, on first use. Subprocesses do not inherit these."""
    jax.config.update("jax_traceback_in_locations_limit", 0)
    with mock.patch.dict(os.environ, XLA_FLAGS=_xla_flags()):
        jax.jit(lambda: 0)()


def share_with_subprocesses(monkeypatch, config):
    """Makes subprocesses compile as this process now does, and share its cache."""
    if not config.getoption("optimize"):
        monkeypatch.setenv("XLA_FLAGS", _xla_flags())
    unoptimized = jax.config.values["jax_disable_most_optimizations"]
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(unoptimized))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", jax.config.jax_compilation_cache_dir)


def _xla_flags():
    return f"{_FLAGS} {os.environ.get('XLA_FLAGS', '')}".strip()


def optimize(enabled):
    """Turns LLVM's optimizations on or off, for the programs that the CPU compiles from now on."""
    jax.config.update(
        "jax_disable_most_optimizations", not enabled and jax.default_backend() == "cpu"
    )


def cache_in(folder):
    """Keeps every compiled program, for the other workers and for later runs."""
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)


class ProgramCounter:
    """Drops the compiled programs now and then: thousands exhaust a process's memory maps."""

    def __init__(self):
        self._count = 0
        jax.monitoring.register_event_duration_secs_listener(self._record)

    def _record(self, event, *_, **__):
        self._count += event.endswith("backend_compile_duration")

    def release_if_many(self):
        if self._count > 700:
            jax.clear_caches()
            self._count = 0
