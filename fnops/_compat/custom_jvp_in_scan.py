"""A `custom_jvp` rule that survives a gradient of `scan`. Needed before jax 0.12.2.

When those versions take a gradient of `scan`, they replace each `custom_jvp` call in its body with
the plain function. A second derivative then differentiates that function and not the rule. The
function may not be differentiable, so the result is silently wrong.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax

from fnops._compat.remat3 import checkpoint

C = TypeVar("C", bound=type)

NEEDED = jax.__version_info__ < (0, 12, 2)


def keep_rule_in_scan(custom_jvp: C) -> C:
    """Takes a `custom_jvp` class, and returns one whose rules survive."""

    class Nested(custom_jvp):
        """Its function is a second call with the same rule, inside a `checkpoint`.

        JAX leaves a `checkpoint` whole, so the inner rule applies once the outer one is dropped.
        Until then nothing differentiates the `checkpoint`, so nothing is recomputed.
        """

        def __init__(self, fun: Callable, nondiff_argnums: Sequence[int] = ()) -> None:
            self._inner = custom_jvp(fun, nondiff_argnums)
            fun = checkpoint(self._inner, prevent_cse=False, static_argnums=tuple(nondiff_argnums))
            super().__init__(fun, nondiff_argnums)

        def defjvp(self, jvp: Callable, symbolic_zeros: bool = False) -> Callable:
            self._inner.defjvp(jvp, symbolic_zeros)
            return super().defjvp(jvp, symbolic_zeros)

    return Nested if NEEDED else custom_jvp  # pyright: ignore[reportReturnType]
