"""A check that `checkify` reports, and that costs nothing anywhere else.

`checkify.debug_check` alone would mark the user's whole program as having a side effect. That
takes it off jit's fast dispatch, and `jax.export` then cannot serialize it. So the check sits in
the `call_jaxpr` of an identity primitive that declares no effect. Lowering ignores it. Up to jax
0.12.1, `checkify` looks inside any such parameter. Later it looks only inside the primitives of its
own table, so ours answers to that look-up as a plain call, which it is.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.extend.core.primitives import closed_call_p
from jax.interpreters import ad, batching, mlir


def check_under_checkify(valid: Array, message: str) -> Array:
    """`valid` itself. Under `checkify`, using it reports `message` unless it is all true."""

    def check(valid: Array) -> Array:
        checkify.debug_check(jnp.all(valid), message)
        return valid

    return _report.bind(valid, message=message, call_jaxpr=jax.make_jaxpr(check)(valid))[0]


class _Report(Primitive):
    multiple_results = True

    def bind(self, *args: Any, **params: Any) -> Any:
        if "subfuns" in params:  # From `checkify`: the check, rewritten to return its error.
            return params["subfuns"][0].call_wrapped(*args)
        return super().bind(*args, **params)

    def __hash__(self) -> int:
        return hash(closed_call_p)

    def __eq__(self, other: object) -> bool:
        # To anyone else, the rules of a plain call would bring the effect back.
        asker = sys._getframe(1).f_globals.get("__name__")
        return other is self or (other is closed_call_p and asker == checkify.checkify.__module__)


def _batch(args: tuple, axes: tuple, *, message: str, call_jaxpr: Any) -> tuple:
    return [check_under_checkify(args[0], message)], axes


_report = _Report("fnops_report")
_report.def_impl(lambda valid, **_: [valid])
_report.def_abstract_eval(lambda valid, **_: [valid])
mlir.register_lowering(_report, lambda _, valid, **params: [valid])
batching.primitive_batchers[_report] = _batch
ad.primitive_jvps[_report] = lambda args, tangents, **p: (_report.bind(*args, **p), list(tangents))
