"""A check without a side effect, made of primitives that `checkify` knows. Needed from jax 0.12.2.

From that version, `checkify` enters only the primitives in a private table. So the check is staged
as an identity `checkpoint` around JAX's own `check` primitive:

    remat[jaxpr={ lambda valid. let check[err_tree=_LazyError(message)] valid in valid }] valid

- The `check` has no effect, because its error is built only when `checkify` asks for it.
- The `checkpoint` has a result, so the check is kept for as long as that result is used.
- `vmap` and partial evaluation use the rules in this file. JAX's rules would give the check its
  effect back, or move it out of the `checkpoint`.

An interpreter that inlines `checkpoint` calls must leave this one whole, or it loses the check. It
can tell them apart with `equation.primitive is remat_p`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.extend.core.primitives import remat_p
from jax.interpreters import batching, partial_eval

NEEDED = jax.__version_info__ >= (0, 12, 2)


def check_in_checkpoint(valid: Array, message: str) -> Array:
    """Does what `check_under_checkify` does."""
    return _bind(valid, jax.tree.structure(_LazyError(message)))


def _bind(valid: Array, err_tree: Any) -> Array:
    def check(valid: Array) -> Array:
        _check_p.bind(valid, err_tree=err_tree, debug=True)
        return valid

    options = {"prevent_cse": False, "differentiated": False, "policy": None}
    return _transformed_p.bind(valid, jaxpr=jax.make_jaxpr(check)(valid).jaxpr, **options)[0]


@jax.tree_util.register_pytree_node_class
class _LazyError:
    """A pytree whose one leaf is `valid`, and which unflattens into a `checkify.Error`."""

    def __init__(self, message: str) -> None:
        self.message = message

    def tree_flatten(self) -> tuple[list, str]:
        return [True], self.message

    @classmethod
    def tree_unflatten(cls, message: str, leaves: Sequence) -> checkify.Error:
        (valid,) = leaves
        if isinstance(valid, ShapedArray):  # JAX is asking for the effects. This error has none.
            return checkify.init_error
        return checkify.checkify(lambda: checkify.check(jnp.all(valid), message))()[0]


class _Checkpoint(Primitive):
    """Binds as `_staged_p` where a jaxpr is being built, and as `_transformed_p` elsewhere."""

    multiple_results = True

    def bind_with_trace(self, trace: Any, args: Any, avals: Any, params: Any, /) -> Any:
        is_staging = type(trace).__name__ == "DynamicJaxprTrace"  # The class is not public.
        return trace.process_primitive(_staged_p if is_staging else _transformed_p, args, params)

    def impl(self, *args: Any, **params: Any) -> Any:
        return remat_p.impl(*args, **params)

    def abstract_eval(self, *args: Any, **params: Any) -> Any:
        return remat_p.abstract_eval(*args, **params)


class _StagedCheckpoint(_Checkpoint):
    """Equals `remat_p`, so `checkify`, lowering and other passes over jaxprs use its rules."""

    def __hash__(self) -> int:
        return hash(remat_p)

    def __eq__(self, other: object) -> bool:
        return other is self or other is remat_p


def _batch(axis_data: Any, args: Sequence, axes: Sequence, *, jaxpr: Any, **_: Any) -> tuple:
    """A user's `checkpoint` may have rewritten `jaxpr`, but it still only checks and forwards."""
    values, axis_of = (dict(zip(jaxpr.invars, items, strict=True)) for items in (args, axes))
    for check in jaxpr.eqns:
        (var,) = check.invars
        values[var] = _bind(values[var], check.params["err_tree"])
    return [values[var] for var in jaxpr.outvars], [axis_of[var] for var in jaxpr.outvars]


def _keep_whole(trace: Any, *tracers: Any, **params: Any) -> Any:
    return trace.default_process_primitive(_staged_p, tracers, params)


def _keep_check(used_outputs: Any, live_inputs: Any, equation: Any) -> tuple:
    """JAX would drop a `check` without an effect. It keeps every other `check`, as this does."""
    return [True] * len(equation.invars), equation


if NEEDED:
    _check_p = jax.make_jaxpr(checkify.check_error)(checkify.init_error).eqns[0].primitive
    _staged_p, _transformed_p = _StagedCheckpoint("fnops_check"), _Checkpoint("fnops_check")
    batching.fancy_primitive_batchers[_transformed_p] = _batch
    partial_eval.custom_partial_eval_rules[_transformed_p] = _keep_whole
    partial_eval.dce_rules[_check_p] = _keep_check  # pyright: ignore[reportArgumentType]
