"""A jaxpr as a graph that can be read backwards, and evaluated in part."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Literal
from jax.extend.core import primitives as p

# Each call that is inlined, and the parameter that holds its body. The call of a custom derivative
# stays whole, to keep its rule.
_INLINED_CALLS = {p.jit_p: "jaxpr", p.remat_p: "jaxpr", p.closed_call_p: "call_jaxpr"}


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A result of `equation` on `inputs`. An argument or a constant has no equation."""

    aval: Any
    equation: JaxprEqn | None = None
    inputs: Sequence["Value"] = ()
    constant: Any = None
    index: int = 0  # Which of the equation's results it is.

    @property
    def primitive(self) -> Any:
        return self.equation and self.equation.primitive

    @property
    def params(self) -> Mapping[str, Any]:
        return self.equation.params if self.equation else {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.aval.shape


class Graph:
    """A closed jaxpr with its `jit` and `checkpoint` calls inlined."""

    def __init__(self, closed: Any) -> None:
        self._steps: list[tuple[JaxprEqn, list[Value], list[Value]]] = []
        self._arguments = list(map(Value, closed.in_avals))
        self.has_effects = bool(closed.effects)
        self.outputs = self._inline(closed, self._arguments)

    def evaluate(self, arguments: Sequence[Any], targets: Iterable[Value]) -> dict[Value, Any]:
        """Runs what `targets` need and whatever has a side effect, in the original order."""
        needed, steps = set(targets), []
        for equation, inputs, outputs in reversed(self._steps):
            if equation.effects or not needed.isdisjoint(outputs):
                needed.update(inputs)
                steps.append((equation, inputs, outputs))
        env = {value: value.constant for value in needed}
        env.update(zip(self._arguments, arguments, strict=True))
        for equation, inputs, outputs in reversed(steps):
            primitive = equation.primitive
            with equation.ctx.manager:
                params = primitive.get_bind_params(equation.params)
                results = primitive.bind(*(env[value] for value in inputs), **params)
            env.update(
                zip(outputs, results if primitive.multiple_results else [results], strict=True)
            )
        return env

    def _inline(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        """Adds the equations of a jaxpr, closed or not, and returns its outputs."""
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        pairs = zip(jaxpr.constvars, constants, strict=True)
        values |= {var: Value(var.aval, constant=constant) for var, constant in pairs}

        def read(atom: Any) -> Value:
            return (
                Value(atom.aval, constant=atom.val) if isinstance(atom, Literal) else values[atom]
            )

        for equation in jaxpr.eqns:
            inputs = list(map(read, equation.invars))
            # By identity: a check for `checkify` equals `remat_p`, and must stay whole.
            if any(equation.primitive is call for call in _INLINED_CALLS):
                outputs = self._inline(equation.params[_INLINED_CALLS[equation.primitive]], inputs)
            else:
                outputs = [
                    Value(var.aval, equation, inputs, index=i)
                    for i, var in enumerate(equation.outvars)
                ]
                self._steps.append((equation, inputs, outputs))
            values.update(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))
