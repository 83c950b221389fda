"""Strict settings, four CPU devices, and seeded properties."""

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", max_examples=20, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=300, derandomize=False, **_common)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Thousands of compiled programs would exhaust the process's memory maps."""
    yield
    jax.clear_caches()
