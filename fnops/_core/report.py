"""A check that `checkify` reports, and that costs nothing anywhere else.

`checkify.debug_check` alone would mark the user's whole program as having a side effect. That
takes it off jit's fast dispatch, and `jax.export` then cannot serialize it. So the check sits in
the `call_jaxpr` of an identity primitive that declares no effect: `checkify` looks inside any such
parameter, and lowering ignores it.

From jax 0.12.2, `checkify` no longer looks. There the check is made only while `checkify` is on the
call stack, and the primitive stays in other traces to warn if `checkify` is given one of those.
"""

import contextlib
import inspect
import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_LOOKS_INSIDE = jax.__version_info__ < (0, 12, 2)
_checking = jax.make_user_context(False)  # Part of the key of every cache of traces.
_STALE = (
    "fnops's checks are off in a jitted function that was traced before `checkify` saw it; call "
    "`jax.clear_caches()` first, or pass `checkify` the function without its `jit`"
)


def reported(valid: Array, message: str) -> Array:
    """`valid` itself. Under `checkify`, using it reports `message` unless it is all true."""

    def check(valid: Array) -> Array:
        checkify.debug_check(jnp.all(valid), message)
        return valid

    if _LOOKS_INSIDE:
        return _report.bind(valid, message=message, call_jaxpr=jax.make_jaxpr(check)(valid))[0]
    return check(valid) if _under_checkify() else _report.bind(valid, message=message)[0]


def own_traces() -> contextlib.AbstractContextManager:
    """Keeps the traces that have checks apart from those that have none."""
    return _checking(True) if _under_checkify() else contextlib.nullcontext()


def _under_checkify() -> bool:
    frame, module = None if _LOOKS_INSIDE else inspect.currentframe(), checkify.checkify.__module__
    while frame and frame.f_globals.get("__name__") != module:
        frame = frame.f_back
    return frame is not None


class _Report(Primitive):
    multiple_results = True

    def bind(self, *args: Any, **params: Any) -> Any:
        if "subfuns" in params:  # From `checkify`: the check, rewritten to return its error.
            return params["subfuns"][0].call_wrapped(*args)
        if _under_checkify():
            warnings.warn(_STALE, stacklevel=1)
        return super().bind(*args, **params)


def _batch(args: tuple, axes: tuple, *, message: str, **_: Any) -> tuple:
    return [reported(args[0], message)], axes


_report = _Report("fnops_report")
_report.def_impl(lambda valid, **_: [valid])
_report.def_abstract_eval(lambda valid, **_: [valid])
mlir.register_lowering(_report, lambda _, valid, **params: [valid])
batching.primitive_batchers[_report] = _batch
ad.primitive_jvps[_report] = lambda args, tangents, **p: (_report.bind(*args, **p), list(tangents))
