"""The `custom_jvp` that the whole library uses in place of JAX's."""

from typing import Any, TypeVar

import jax

from fnops._compat.custom_jvp_in_scan import keep_rule_in_scan
from fnops._core.config import pin_implementation

R = TypeVar("R")


class _CustomJVP(jax.custom_jvp[R]):
    """Traces its rule under the implementation that was in force when the function was called.

    JAX may trace a rule after the `with fnops.implementation(...)` around the call has ended.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        call = jax.custom_jvp(self.fun, self.nondiff_argnums)
        call.defjvp(pin_implementation(self.jvp), self.symbolic_zeros)  # pyright: ignore[reportArgumentType]
        return call(*args, **kwargs)


custom_jvp = keep_rule_in_scan(_CustomJVP)
