"""Code for programs that run on one CPU device, which is not known until they are lowered."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

Function = Callable[[Array], Array]


def by_placement(x: Array, *, one_cpu: Function, default: Function) -> Array:
    """`one_cpu(x)` on a single CPU device, and `default(x)` on a mesh or an accelerator.

    The two must agree. No gradient flows through either.
    """
    x = lax.stop_gradient(x)
    (result,) = jax.make_jaxpr(default)(x).out_avals
    return _by_placement.bind(x, one_cpu=one_cpu, default=default, result=result)


def false_after(magnitudes: Array) -> Array:
    """A scalar False that on one CPU device is known only once `magnitudes` are.

    They must not be negative, though they may be NaN. Elsewhere this is a constant.
    """
    return by_placement(magnitudes, one_cpu=_any_negative, default=_false)


def _any_negative(x: Array) -> Array:
    return jnp.any(x < 0)


def _false(_: Array) -> Array:
    return jnp.array(False)


def _lower(context: Any, x: Any, *, default: Function, **_: Any) -> Any:
    return mlir.lower_fun(default, multiple_results=False)(context, x)


def _lower_for_cpu(context: Any, x: Any, *, one_cpu: Function, default: Function, **_: Any) -> Any:
    axes = context.module_context.axis_context
    alone = isinstance(axes, mlir.ShardingContext) and axes.num_devices == 1
    return _lower(context, x, default=one_cpu if alone else default)


def _batch(args: tuple, axes: tuple, *, one_cpu: Function, default: Function, **_: Any) -> tuple:
    one_cpu, default = jax.vmap(one_cpu, axes[0]), jax.vmap(default, axes[0])
    return by_placement(args[0], one_cpu=one_cpu, default=default), 0


_by_placement = Primitive("fnops_by_placement")
_by_placement.def_impl(lambda x, *, default, **_: default(x))
_by_placement.def_abstract_eval(lambda _, *, result, **params: result)
batching.primitive_batchers[_by_placement] = _batch
mlir.register_lowering(_by_placement, _lower)
mlir.register_lowering(_by_placement, _lower_for_cpu, platform="cpu")
