"""Reusing a compiled program whenever a function traces to the same one.

`jax.jit` knows a function by its identity. It would compile again for a lambda or a sampler that is
written out in each call, and it would miss that a variable which the loss reads has changed.
"""

import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun
from jax.sharding import Mesh, Sharding


def call_compiled(function: Callable, *arguments: Any) -> Any:
    """`jax.jit(function)(*arguments)`. It always traces, and compiles only a new program."""
    traced, like = jax.make_jaxpr(function, return_shape=True)(*arguments)
    leaves, hidden = jax.tree.leaves(arguments), list(_hidden_values(traced))
    program = jax.jit(jaxpr_as_fun(traced))
    if not any(isinstance(x, Tracer | jax.Ref) for x in (*leaves, *hidden)):
        places = [(x.sharding, x.committed) for x in leaves if isinstance(x, jax.Array)]
        settings = str(jax.config.values), jax.sharding.get_mesh()
        slot = _slot((str(traced), *map(_digest, hidden), *places, *settings))
        # The executable is kept, and not the jaxpr, whose constants the caller may yet change.
        slot[:] = slot or [program.lower(*leaves).compile()]
        program = slot[0]
    return jax.tree.structure(like).unflatten(program(*leaves))


@functools.lru_cache(maxsize=8)
def _slot(key: Hashable) -> list[Callable]:
    return []


def _hidden_values(node: Any) -> Iterator[Any]:
    """What the text of a jaxpr leaves out or shortens: constants, callbacks and devices."""
    if isinstance(node, Sharding | Mesh | np.ndarray):
        yield node
    if isinstance(node, ClosedJaxpr):
        yield from node.consts
        node = node.jaxpr
    if isinstance(node, Jaxpr):
        variables = (*(x for equation in node.eqns for x in equation.invars), *node.outvars)
        yield from (x.val for x in variables if isinstance(x, Literal))
        parameters = [equation.params for equation in node.eqns]
        yield from (p["callback"] for p in parameters if "callback" in p)
        for parameter in jax.tree.leaves(parameters):
            yield from _hidden_values(parameter)


def _digest(x: Any) -> Hashable:
    if callable(x) or isinstance(x, Sharding | Mesh):
        return x
    if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    return hashlib.sha256(np.asarray(jax.device_get(x)).tobytes()).digest()
