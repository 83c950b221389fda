"""`jax.custom_jvp`, with a rule that keeps its implementation and outlasts a gradient of `scan`.

When jax 0.10.2 takes a gradient of `scan`, it replaces each `custom_jvp` call in the body by its
function. A second derivative then goes through that function, which may not be differentiable, and
is silently wrong. jax 0.12.2 keeps the rule.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from fnops._compat.remat3 import checkpoint
from fnops._core.config import pin_implementation

R = TypeVar("R")


class _Pinned(jax.custom_jvp[R]):
    """JAX may trace a rule after the `with fnops.implementation(...)` around its call has ended."""

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        call = jax.custom_jvp(self.fun, self.nondiff_argnums)
        call.defjvp(pin_implementation(self.jvp), self.symbolic_zeros)  # pyright: ignore[reportArgumentType]
        return call(*args, **kwargs)


class _Doubled(_Pinned[R]):
    """Its function is a second call with the same rule, in a `checkpoint`, which JAX leaves whole.

    Unless the outer rule is dropped, nothing differentiates that, and so nothing is recomputed.
    """

    def __init__(self, fun: Callable[..., R], nondiff_argnums: Sequence[int] = ()) -> None:
        self._spare = _Pinned(fun, nondiff_argnums)
        sheltered = checkpoint(
            self._spare, prevent_cse=False, static_argnums=tuple(nondiff_argnums)
        )
        super().__init__(sheltered, nondiff_argnums)

    def defjvp(
        self, jvp: Callable[..., tuple[R, R]], symbolic_zeros: bool = False
    ) -> Callable[..., tuple[R, R]]:
        self._spare.defjvp(jvp, symbolic_zeros)
        return super().defjvp(jvp, symbolic_zeros)


custom_jvp = _Doubled if jax.__version_info__ < (0, 12, 2) else _Pinned
