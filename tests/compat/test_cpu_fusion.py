import jax

import fnops
from fnops._tuning import hints
from tests.compat.faults import assert_fault, cpu_temporary_bytes


def test_the_cpu_stores_a_quotient_that_one_loop_reads(monkeypatch):
    """A short expression does not show the fault, so this uses a real log density."""

    def is_stored(size):
        def log_prob(x, loc, scale):
            return fnops.distributions.Cauchy(loc, scale).log_prob(x)

        with fnops.implementation("cpu"):
            return cpu_temporary_bytes(log_prob, *[(size,)] * 3) >= 4 * size

    assert not is_stored(4097)
    monkeypatch.setattr(hints, "cheap_identity", lambda x: x)
    assert_fault(
        is_stored(4099),  # No other call has this size, so none shares a cached trace with it.
        expected=jax.__version_info__ < (0, 12, 2),
        remedy="delete `keep_fused` and _compat/cpu_fusion.py",
    )
