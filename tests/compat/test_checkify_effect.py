import jax
from jax.experimental import checkify

from tests.compat.faults import assert_fault


def test_debug_check_gives_a_program_an_effect():
    def checked(x):
        checkify.debug_check(x > 0, "not positive")
        return x

    assert_fault(
        bool(jax.make_jaxpr(checked)(1.0).effects),
        expected=True,
        remedy="call `debug_check`, and delete _compat/checkify_effect.py and checkify_table.py",
    )
