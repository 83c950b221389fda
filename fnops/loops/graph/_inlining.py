"""Building a graph from a jaxpr, with its `jit` and `checkpoint` calls inlined."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Literal, jaxprs_in_params
from jax.extend.core import primitives as p

from fnops._core.shapes import is_larger
from fnops.loops.graph._scan import Scan
from fnops.loops.graph._values import Barrier, Equation, Graph, Step, Value

# Each call that is inlined, and the parameter that holds its body. The call of a custom derivative
# stays whole, to keep its rule.
_INLINED_CALLS = {p.jit_p: "jaxpr", p.remat_p: "jaxpr", p.closed_call_p: "call_jaxpr"}

Substitutes = Mapping[str, Callable]


def example_graph(closed: Any, platform: str | None, substitutes: Substitutes) -> Graph:
    """The graph of a closed jaxpr whose arguments are one example.

    Args:
        platform: Where the graph will run: "cpu", "gpu" for any other platform, or None if that is
            not known. The branch that `lax.platform_dependent` takes there is inlined.
        substitutes: Functions `(params, *operands)` to run in place of primitives, by their names.
    """
    graph = _Builder(platform, substitutes).graph(closed)
    graph.mark_batched(True for _ in graph.arguments)
    return graph


def has_side_effects(effects: Iterable[Any]) -> bool:
    """JAX also lists the use of a named axis among the effects."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in effects)


@dataclasses.dataclass
class _Builder:
    platform: str | None
    substitutes: Substitutes
    in_scan: bool = False
    steps: list[Step] = dataclasses.field(default_factory=list)

    def graph(self, closed: Any) -> Graph:
        arguments = [Value(var.aval) for var in getattr(closed, "jaxpr", closed).invars]
        return Graph(arguments, self._inline(closed, arguments), self.steps)

    def _subgraph(self, closed: Any, in_scan: bool) -> Graph:
        return _Builder(self.platform, self.substitutes, in_scan).graph(closed)

    def _inline(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        """Adds the equations of a jaxpr, closed or not, and returns its outputs."""
        jaxpr, constants = getattr(closed, "jaxpr", closed), iter(getattr(closed, "consts", ()))
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        values |= {var: Value(var.aval, constant=next(constants, None)) for var in jaxpr.constvars}

        def read(atom: Any) -> Value:
            return (
                Value(atom.aval, constant=atom.val) if isinstance(atom, Literal) else values[atom]
            )

        for equation in jaxpr.eqns:
            outputs = self._add(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))

    def _add(self, equation: Any, inputs: list[Value]) -> list[Value]:
        primitive, params = equation.primitive, equation.params
        # By identity: a check for `checkify` equals `remat_p`, and must stay whole.
        if any(primitive is call for call in _INLINED_CALLS):
            if params.get("differentiated") and params["prevent_cse"] and not self.in_scan:
                inputs = self._behind_barrier(inputs)
            return self._inline(params[_INLINED_CALLS[primitive]], inputs)
        if primitive is p.cond_p and (branch := self._platform_branch(params)) is not None:
            return self._inline(params["branches"][branch], inputs[1:])
        if primitive is p.scan_p and is_larger(params["length"], 0):
            step = Scan(equation, inputs, self._subgraph(params["jaxpr"], True))
        else:
            jaxprs = (x for x in jaxprs_in_params(params) if len(x.invars) <= len(inputs))
            step = Equation(equation, inputs, [self._subgraph(x, False) for x in jaxprs])
            step.substitute = self.substitutes.get(step.op)
        step.has_effects = has_side_effects(equation.effects)
        self.steps.append(step)
        return step.outputs

    def _platform_branch(self, params: Any) -> int | None:
        """The branch of a `cond` that the platform takes, if that is certain."""
        platforms = params.get("branches_platforms")
        if not platforms or self.platform is None:
            return None
        if self.platform == "cpu":
            taken = (i for i, names in enumerate(platforms) if names is None or "cpu" in names)
            return next(taken, None)
        return 1 if platforms == (("cpu",), None) else None

    def _behind_barrier(self, inputs: list[Value]) -> list[Value]:
        """A barrier would change the type of an array that varies along fewer axes than another."""
        arrays = [x for x in inputs if _is_numeric_array(x.aval)]
        varying = frozenset().union(*(x.aval.mat.varying for x in arrays))
        if not (arrays := [x for x in arrays if x.aval.mat.varying == varying]):
            return inputs
        self.steps.append(barrier := Barrier(arrays))
        behind = dict(zip(arrays, barrier.outputs, strict=True))
        return [behind.get(x, x) for x in inputs]


def _is_numeric_array(aval: Any) -> bool:
    is_array = isinstance(aval, ShapedArray) and aval.shape != ()
    is_on_device = is_array and aval.memory_space == jax.memory.Space.Device
    return is_on_device and jnp.issubdtype(aval.dtype, jnp.number)
