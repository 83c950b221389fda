import jax

from fnops._compat.remat3 import checkpoint
from tests.compat.faults import assert_fault, raises
from tests.support import setting


def test_remat3_cannot_be_transposed():
    def trace_gradient(checkpoint):
        square = jax.custom_jvp(lambda x: x * x)
        square.defjvps(lambda dx, _, x: checkpoint(lambda x, dx: 2 * x * dx)(x, dx))
        with setting("jax_remat3", True):
            jax.eval_shape(jax.grad(square), 1.0)

    trace_gradient(checkpoint)
    assert_fault(
        raises(NotImplementedError, "transpose", lambda: trace_gradient(jax.checkpoint)),
        expected=True,
        remedy="call `jax.checkpoint`, and delete _compat/remat3.py",
    )
