"""`jax.checkpoint`, as it is without `jax_remat3`.

The call that this setting makes cannot be transposed, so it cannot stand in a derivative's rule.
The older call still works beside it, and is used instead.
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
    """As JAX's, for positional arguments, of which the static ones must be hashable.

    Under `jax_remat3`, a `policy` sees the names from `name_p` and not those of `checkpoint_name`.
    """
    options: dict[str, Any] = {"prevent_cse": prevent_cse, "policy": policy}

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if getattr(jax.config, "jax_remat3", False):
            return _older_call(function, args, static_argnums, options)
        return jax.checkpoint(function, static_argnums=static_argnums, **options)(*args)

    return call  # pyright: ignore[reportReturnType]


def _older_call(function: Callable, args: tuple, static: tuple[int, ...], options: dict) -> Any:
    closed, shapes = jax.make_jaxpr(function, static, return_shape=True)(*args)
    jaxpr, constants = closed.jaxpr, closed.consts
    leaves = jax.tree.leaves([x for i, x in enumerate(args) if i not in static])
    if constants:  # The primitive takes no closure.
        jaxpr = jax.make_jaxpr(functools.partial(eval_jaxpr, jaxpr))(constants, *leaves).jaxpr
    results = remat_p.bind(*constants, *leaves, jaxpr=jaxpr, differentiated=False, **options)
    return jax.tree.structure(shapes).unflatten(results)
