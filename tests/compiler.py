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
    with mock.patch.dict(os.environ, XLA_FLAGS=f"{_FLAGS} {os.environ.get('XLA_FLAGS', '')}"):
        jax.jit(lambda: 0)()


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
