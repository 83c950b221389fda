"""Tuning that applies only to a program on one device.

The number of devices is not known until the program is lowered, so a primitive makes the choice.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from fnops._core.batching import register_batcher
from fnops._core.config import IMPLEMENTATION

Function = Callable[[Array], Any]


def on_one_device(
    reference: Function, x: Array, *, cpu: Function | None = None, gpu: Function | None = None
) -> Any:
    """Like `tuned(reference, cpu=cpu, gpu=gpu)(x)`, except that a mesh always runs `reference`.

    No gradient flows through it.
    """
    x, name = lax.stop_gradient(x), IMPLEMENTATION.value
    versions = {"reference": reference, "cpu": cpu or reference, "gpu": gpu or reference}
    cpu, gpu = (versions["cpu"], versions["gpu"]) if name == "auto" else (versions[name],) * 2
    return reference(x) if cpu is gpu is reference else _bind(x, reference, cpu, gpu)


def false_after(magnitudes: Array) -> Array:
    """Returns a scalar False, which a single CPU device computes from `magnitudes`.

    Whatever reads it then runs after them. They may be NaN, but not negative. On a mesh or another
    platform, the result is a constant.
    """
    return on_one_device(_false, magnitudes, cpu=_any_negative)


def _any_negative(x: Array) -> Array:
    return jnp.any(x < 0)


def _false(_: Array) -> Array:
    return jnp.array(False)


def _bind(x: Array, mesh: Function, cpu: Function, gpu: Function) -> Any:
    jaxpr, out_shapes = jax.make_jaxpr(mesh, return_shape=True)(x)
    out_avals = tuple(jaxpr.out_avals)
    results = _on_one_device_p.bind(x, mesh=mesh, cpu=cpu, gpu=gpu, out_avals=out_avals)
    return jax.tree.structure(out_shapes).unflatten(results)


def _lowering(platform: str) -> Callable:
    def lower(context: Any, x: Any, **params: Any) -> Any:
        axes = context.module_context.axis_context
        is_one_device = isinstance(axes, mlir.ShardingContext) and axes.num_devices == 1
        function = params[platform if is_one_device else "mesh"]
        return mlir.lower_fun(lambda x: jax.tree.leaves(function(x)))(context, x)

    return lower


def _batch(args: tuple, axes: tuple, **params: Any) -> tuple:
    versions = (jax.vmap(params[name], axes[0]) for name in ("mesh", "cpu", "gpu"))
    results = jax.tree.leaves(_bind(args[0], *versions))
    return results, [0] * len(results)


_on_one_device_p = Primitive("fnops_on_one_device")
_on_one_device_p.multiple_results = True
_on_one_device_p.def_impl(lambda x, *, mesh, **_: jax.tree.leaves(mesh(x)))
_on_one_device_p.def_abstract_eval(lambda _, *, out_avals, **params: out_avals)
register_batcher(_on_one_device_p, _batch)
mlir.register_lowering(_on_one_device_p, _lowering("gpu"))
mlir.register_lowering(_on_one_device_p, _lowering("cpu"), platform="cpu")
