"""Versions of a function that give way to another under a transform that does not suit them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.config import pin_implementation


def unless_differentiated(fast: Callable, general: Callable) -> Callable:
    """`fast`, or `general` if a derivative is taken. Neither may close over traced values."""

    call = custom_jvp(fast)
    call.defjvp(lambda *both: sparse_jvp(general, *both), symbolic_zeros=True)
    return call


@custom_jvp
def with_derivative_of(twin: Array, value: Array) -> Array:
    """`value`, with the derivatives of `twin`, which is the same function computed another way."""
    return jnp.where(False, twin, value)  # Batched if either is. XLA drops the twin's value.


with_derivative_of.defjvp(lambda primals, tangents: (with_derivative_of(*primals), tangents[0]))


def unless_vmapped(fast: Callable, general: Callable, *args: Any) -> Any:
    """`fast(*args)`, or `general(*args)` under a `vmap` that comes before any derivative.

    Neither may close over traced values or use a named axis.
    """
    leaves, structure = jax.tree.flatten(args)

    def flat(function: Callable) -> Callable:
        return pin_implementation(
            lambda *leaves: jax.tree.leaves(function(*structure.unflatten(leaves)))
        )

    jaxpr, shapes = jax.make_jaxpr(fast, return_shape=True)(*args)
    types = tuple(jaxpr.out_avals)
    results = _unvmapped.bind(*leaves, fast=flat(fast), general=flat(general), types=types)
    return jax.tree.structure(shapes).unflatten(results)


def sparse_jvp(function: Callable, primals: Sequence, tangents: Sequence) -> tuple:
    """`jax.jvp` that keeps symbolic zeros out of the work."""
    leaves, structure = jax.tree.flatten(tuple(primals))
    moves = structure.flatten_up_to(tuple(tangents))
    moving = [i for i, dx in enumerate(moves) if not isinstance(dx, SymbolicZero | ad.Zero)]

    def of_moving(*moved: Any) -> Any:
        new = dict(zip(moving, moved, strict=True))
        return function(*structure.unflatten(new.get(i, x) for i, x in enumerate(leaves)))

    return jax.jvp(of_moving, [leaves[i] for i in moving], [moves[i] for i in moving])


def _run(*args: Any, fast: Callable, **_: Any) -> list:
    return fast(*args)


def _batch(args: tuple, axes: tuple, *, general: Callable, types: tuple, **_: Any) -> tuple:
    return jax.vmap(general, tuple(axes))(*args), [0] * len(types)


_unvmapped = Primitive("fnops_unless_vmapped")
_unvmapped.multiple_results = True
_unvmapped.def_impl(_run)
_unvmapped.def_abstract_eval(lambda *_, types, **params: types)
mlir.register_lowering(_unvmapped, mlir.lower_fun(_run))
ad.primitive_jvps[_unvmapped] = lambda args, moves, *, fast, **_: sparse_jvp(fast, args, moves)
batching.primitive_batchers[_unvmapped] = _batch
