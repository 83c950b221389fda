"""Running a `scan` of one example's graph on a whole chunk, with the examples inside the loop.

Under `vmap`, a body sees one example, so it cannot sum over them. Here the loop leaves the `vmap`,
and its body is mapped instead.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive

from fnops._core.batching import register_batcher
from fnops.loops.graph._scan import Loop, Scan
from fnops.loops.graph._values import Value


class Mapped(NamedTuple):
    """An array as it is outside `vmap`, and its axis of examples, if it has one."""

    array: Array
    axis: int | None


class Reduction(NamedTuple):
    """A scan that runs in step with another: `carry, y = step(carry, its value, x)`."""

    step: Callable[[Any, Any, Any], tuple[Any, Any]]
    initial: Any = None
    xs: Any = None


def outside_vmap(
    function: Callable[[dict[Any, Mapped]], dict[Any, Mapped]], values: Mapping[Any, Array]
) -> dict[Any, Array]:
    """Calls `function` on the arrays behind `values`, of which the innermost `vmap` must map one.

    The arrays that `function` sees or makes stay valid after that `vmap` has ended.
    """
    keys = []

    def rule(arrays: tuple, axes: tuple) -> tuple[list, list]:
        results = function(dict(zip(values, map(Mapped, arrays, axes), strict=True)))
        keys.extend(results)
        return [x.array for x in results.values()], [x.axis for x in results.values()]

    results = _outside_vmap_p.bind(*values.values(), rule=rule)
    return dict(zip(keys, results, strict=True))


def scan_chunk(
    scan: Scan,
    loop: Loop,
    operands: Mapping[Value, Mapped],
    examples: Array,
    reduced: Value,
    reduction: Reduction,
) -> tuple[dict[Value, Mapped], Any, Any]:
    """Runs `loop` on a chunk.

    Args:
        operands: What feeds each of the loop's arguments.
        examples: Any array with the chunk's examples along axis 0.
        reduced: The stacked output whose values, for all examples, go to the `reduction`.

    Returns:
        The loop's other outputs, and the reduction's last carry and stacked results.
    """

    def batched(x: Mapped) -> Array:
        return jax.vmap(lambda x, _: x, (x.axis, 0))(x.array, examples)

    def iterations_first(x: Mapped) -> Mapped:
        """Its axis is then that of one iteration's slice."""
        if x.axis == 0:
            return Mapped(jnp.swapaxes(x.array, 0, 1), 0)
        return Mapped(x.array, None if x.axis is None else x.axis - 1)

    consts, xs = (
        [operands[x] for x in loop.consts],
        [iterations_first(operands[x]) for x in loop.xs],
    )
    in_axes = [x.axis for x in consts], 0, [x.axis for x in xs], 0
    mapped_step = jax.vmap(lambda *args: loop.step(*args[:-1]), in_axes)
    position = list(loop.ys).index(reduced)

    def step(carries: tuple, slices: tuple) -> tuple[tuple, tuple]:
        carry, ys = mapped_step([x.array for x in consts], carries[0], slices[0], examples)
        total, result = reduction.step(carries[1], ys.pop(position), slices[1])
        return (carry, total), (ys, result)

    initial = [batched(operands[carry.argument]) for carry in loop.carries], reduction.initial
    (last, total), (ys, results) = scan.scan(step, initial, ([x.array for x in xs], reduction.xs))
    outputs = {carry.output: Mapped(x, 0) for carry, x in zip(loop.carries, last, strict=True)}
    stacked = (output for output in loop.ys if output is not reduced)
    return outputs | {y: Mapped(x, 1) for y, x in zip(stacked, ys, strict=True)}, total, results


# `vmap` replaces it as soon as it is bound, so it needs no other rule.
_outside_vmap_p = Primitive("fnops_outside_vmap")
_outside_vmap_p.multiple_results = True
register_batcher(_outside_vmap_p, lambda arrays, axes, *, rule: rule(arrays, axes))
