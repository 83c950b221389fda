"""Code for programs that run on one device, which is not known until they are lowered."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from fnops._core.config import IMPLEMENTATION

Function = Callable[[Array], Any]


def on_one_device(
    reference: Function, x: Array, *, cpu: Function | None = None, gpu: Function | None = None
) -> Any:
    """`tuned(reference, cpu=cpu, gpu=gpu)(x)`, except that a mesh always runs `reference`.

    No gradient flows through it.
    """
    x, name = lax.stop_gradient(x), IMPLEMENTATION.value
    versions = {"reference": reference, "cpu": cpu or reference, "gpu": gpu or reference}
    cpu, gpu = (versions[own if name == "auto" else name] for own in ("cpu", "gpu"))
    return reference(x) if cpu is gpu is reference else _bind(x, reference, cpu, gpu)


def false_after(magnitudes: Array) -> Array:
    """A scalar False that on one CPU device is known only once `magnitudes` are.

    They must not be negative, though they may be NaN. Elsewhere this is a constant.
    """
    return on_one_device(_false, magnitudes, cpu=_any_negative)


def _any_negative(x: Array) -> Array:
    return jnp.any(x < 0)


def _false(_: Array) -> Array:
    return jnp.array(False)


def _bind(x: Array, mesh: Function, cpu: Function, gpu: Function) -> Any:
    jaxpr, shapes = jax.make_jaxpr(mesh, return_shape=True)(x)
    results = _placed.bind(x, mesh=mesh, cpu=cpu, gpu=gpu, types=tuple(jaxpr.out_avals))
    return jax.tree.structure(shapes).unflatten(results)


def _lowering(version: str) -> Callable:
    def lower(context: Any, x: Any, **params: Any) -> Any:
        axes = context.module_context.axis_context
        alone = isinstance(axes, mlir.ShardingContext) and axes.num_devices == 1
        function = params[version if alone else "mesh"]
        return mlir.lower_fun(lambda x: jax.tree.leaves(function(x)))(context, x)

    return lower


def _batch(args: tuple, axes: tuple, **params: Any) -> tuple:
    versions = (jax.vmap(params[name], axes[0]) for name in ("mesh", "cpu", "gpu"))
    results = jax.tree.leaves(_bind(args[0], *versions))
    return results, [0] * len(results)


_placed = Primitive("fnops_on_one_device")
_placed.multiple_results = True
_placed.def_impl(lambda x, *, mesh, **_: jax.tree.leaves(mesh(x)))
_placed.def_abstract_eval(lambda _, *, types, **params: types)
batching.primitive_batchers[_placed] = _batch
mlir.register_lowering(_placed, _lowering("gpu"))
mlir.register_lowering(_placed, _lowering("cpu"), platform="cpu")
