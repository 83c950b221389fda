import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding

from fnops._compat.vmap_reshape import replicated_reshape
from tests.compat.faults import assert_fault, raises
from tests.support import mesh


def test_vmap_of_a_reshape_needs_its_sharding():
    explicit = mesh(kind=AxisType.Explicit)
    x = jax.ShapeDtypeStruct((4, 2, 6), "f4", sharding=NamedSharding(explicit, jax.P("data")))

    def trace(reshape):
        with jax.set_mesh(explicit):
            return jax.eval_shape(jax.vmap(lambda x: reshape(x, (4, 3))), x)

    assert trace(replicated_reshape).sharding.spec == jax.P("data", None, None)
    assert_fault(
        raises(Exception, "reshape is not supported", lambda: trace(jnp.reshape)),
        expected=True,
        remedy="call `jnp.reshape`, and delete _compat/vmap_reshape.py",
    )
