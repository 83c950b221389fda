"""`jax.checkpoint`, as it is without `jax_remat3`.

The call that this setting makes cannot be transposed, so it cannot stand in a derivative's rule.
The older call still works beside it, and is used instead.
"""

import functools
from collections.abc import Callable, Collection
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
    """As JAX's, for positional arguments. A `policy` sees only the names that `name_p` gives."""
    options: dict[str, Any] = {"prevent_cse": prevent_cse, "policy": policy}

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if getattr(jax.config, "jax_remat3", False):
            return _older_call(function, args, static_argnums, options)
        return jax.checkpoint(function, static_argnums=static_argnums, **options)(*args)

    return call  # pyright: ignore[reportReturnType]


def _older_call(function: Callable, args: tuple, static: Collection[int], options: dict) -> Any:
    traced = {i: x for i, x in enumerate(args) if i not in static}
    closed, shapes = jax.make_jaxpr(
        lambda traced: function(*(traced.get(i, x) for i, x in enumerate(args))), return_shape=True
    )(traced)
    operands = closed.consts, jax.tree.leaves(traced)

    def body(constants: list, leaves: list) -> list:  # The primitive takes no closure.
        return eval_jaxpr(closed.jaxpr, constants, *leaves)

    jaxpr = jax.make_jaxpr(body)(*operands).jaxpr
    results = remat_p.bind(*jax.tree.leaves(operands), jaxpr=jaxpr, differentiated=False, **options)
    return jax.tree.structure(shapes).unflatten(results)
