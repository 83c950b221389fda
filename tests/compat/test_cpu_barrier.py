import jax
from jax import lax

from fnops._compat.cpu_barrier import fusion_barrier
from tests.compat.faults import assert_fault, cpu_temporary_bytes


def test_the_cpu_fuses_across_a_barrier():
    def is_stored(barrier):
        def read_by_two_loops(x):
            y = barrier(x * x + 1)
            return y[1:] * 2, y[:-2] + 3

        return cpu_temporary_bytes(read_by_two_loops, (4096,)) > 0

    assert is_stored(fusion_barrier)
    assert_fault(
        not is_stored(lax.optimization_barrier),
        expected=jax.__version_info__ < (0, 11, 2),
        remedy="call `lax.optimization_barrier`, and delete _compat/cpu_barrier.py",
    )
