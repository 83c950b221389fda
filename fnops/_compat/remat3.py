"""A `jax.checkpoint` that ignores the `jax_remat3` setting. Needed on every jax so far.

Under that setting, JAX makes a call that it cannot transpose, so a derivative rule cannot use it.
The older primitive, `remat_p`, still works under the setting, and is bound instead.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.core import eval_jaxpr
from jax.extend.core.primitives import remat_p

F = TypeVar("F", bound=Callable)


def checkpoint(
    function: F,
    *,
    prevent_cse: bool = True,
    policy: Callable | None = None,
    static_argnums: tuple[int, ...] = (),
) -> F:
    """`jax.checkpoint` for a function of positional arguments. Static ones must be hashable.

    Under `jax_remat3`, a `policy` sees the names from `name_p` and not those of `checkpoint_name`.
    """
    options: dict[str, Any] = {"prevent_cse": prevent_cse, "policy": policy}

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if getattr(jax.config, "jax_remat3", False):
            return _bind_remat(function, args, static_argnums, options)
        return jax.checkpoint(function, static_argnums=static_argnums, **options)(*args)

    return call  # pyright: ignore[reportReturnType]


def _bind_remat(function: Callable, args: tuple, static: tuple[int, ...], options: dict) -> Any:
    closed, out_shapes = jax.make_jaxpr(function, static, return_shape=True)(*args)
    jaxpr, constants = closed.jaxpr, closed.consts
    leaves = jax.tree.leaves([x for i, x in enumerate(args) if i not in static])
    if constants:  # The primitive takes a jaxpr without constants, so they become arguments.
        jaxpr = jax.make_jaxpr(functools.partial(eval_jaxpr, jaxpr))(constants, *leaves).jaxpr
    results = remat_p.bind(*constants, *leaves, jaxpr=jaxpr, differentiated=False, **options)
    return jax.tree.structure(out_shapes).unflatten(results)
