"""Reusing a compiled program whenever a function traces to the same one.

`jax.jit` knows a function by its identity. It would compile again for a lambda or a sampler that is
written out in each call, and it would miss that a variable which the loss reads has changed.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun


def call_compiled(function: Callable, *arguments: Any) -> Any:
    """`jax.jit(function)(*arguments)`. It always traces, and compiles only a new program."""
    traced, like = jax.make_jaxpr(function, return_shape=True)(*arguments)
    leaves, constants = jax.tree.leaves(arguments), list(_constants(traced))
    if any(isinstance(x, Tracer) for x in (*leaves, *constants)):
        program = jax.jit(jaxpr_as_fun(traced))
    else:
        program = _jitted(_Program((str(traced), *map(_digest, constants)), traced))
    return jax.tree.structure(like).unflatten(program(*leaves))


@dataclasses.dataclass(frozen=True)
class _Program:
    key: Hashable
    traced: ClosedJaxpr = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=8)  # Each entry keeps the program's constants alive.
def _jitted(program: _Program) -> Callable:
    return jax.jit(jaxpr_as_fun(program.traced))


def _constants(node: Any) -> Iterator[Any]:
    """The values that the text of a jaxpr leaves out or shortens."""
    if isinstance(node, ClosedJaxpr):
        yield from node.consts
        node = node.jaxpr
    if isinstance(node, Jaxpr):
        variables = (*(x for equation in node.eqns for x in equation.invars), *node.outvars)
        yield from (x.val for x in variables if isinstance(x, Literal))
        for parameter in jax.tree.leaves([equation.params for equation in node.eqns]):
            yield from _constants(parameter)


def _digest(x: Any) -> bytes:
    if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    return hashlib.sha256(np.asarray(jax.device_get(x)).tobytes()).digest()
