"""A check that `checkify` reports, and that has no side effect. Needed on every jax so far.

`checkify.debug_check` marks the user's whole program as having a side effect. That takes the
program off jit's fast dispatch, and `jax.export` then cannot serialize it.

So the check goes in the `call_jaxpr` parameter of an identity primitive that declares no effect.
Lowering ignores that parameter. Before jax 0.12.2, `checkify` enters it. Later versions refuse it,
and use `checkify_table.py` instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from fnops._compat import checkify_table


def check_under_checkify(valid: Array, message: str) -> Array:
    """Returns the bools `valid`. Under `checkify`, it also reports `message` if any is false.

    Use the result, since JAX may otherwise drop the check as dead code.
    """
    if checkify_table.NEEDED:
        return checkify_table.check_in_checkpoint(valid, message)
    call_jaxpr = jax.make_jaxpr(_checker(message))(valid)
    return _check_p.bind(valid, message=message, call_jaxpr=call_jaxpr)[0]


@functools.cache  # Each new trace gets a new error code, which would make equal programs differ.
def _checker(message: str) -> Callable[[Array], Array]:
    def check(valid: Array) -> Array:
        checkify.debug_check(jnp.all(valid), message)
        return valid

    return check


class _Check(Primitive):
    multiple_results = True

    def bind(self, *args: Any, **params: Any) -> Any:
        if "subfuns" in params:  # `checkify` has rewritten the check to return its error.
            return params["subfuns"][0].call_wrapped(*args)
        return super().bind(*args, **params)


def _batch(axis_data: Any, args: Sequence, axes: Sequence, *, message: str, **_: Any) -> tuple:
    return [check_under_checkify(args[0], message)], axes


# Bools have no tangents, so the primitive needs no derivative rule.
_check_p = _Check("fnops_check")
_check_p.def_impl(lambda valid, **_: [valid])
_check_p.def_abstract_eval(lambda valid, **_: [valid])
mlir.register_lowering(_check_p, lambda _, valid, **params: [valid])
batching.fancy_primitive_batchers[_check_p] = _batch
