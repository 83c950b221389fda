"""The values and steps of a graph, and the evaluation of any part of it."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

_serial = itertools.count()


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A result of `step`. An argument or a constant has no step."""

    aval: Any
    step: "Step | None" = None
    index: int = 0  # Which of the step's results it is.
    constant: Any = None
    is_batched: bool = False  # Whether it may differ between examples.

    @property
    def op(self) -> str | None:
        return self.step and self.step.op

    @property
    def inputs(self) -> Sequence["Value"]:
        return self.step.inputs if self.step else ()

    @property
    def params(self) -> Mapping[str, Any]:
        return self.step.params if self.step else {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.aval.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Env = dict[Value, Any]


class Step:
    """One operation. `op` is the name of its primitive, and `bodies` are the graphs that it calls.

    Steps run by rising `order`, which is that of the jaxpr.
    """

    def __init__(self, op: str, inputs: Sequence[Value], avals: Iterable[Any]) -> None:
        self.op, self.inputs = op, inputs
        self.outputs = [Value(aval, self, i) for i, aval in enumerate(avals)]
        self.order: tuple[float, int] = next(_serial), 0
        self.params: Mapping[str, Any] = {}
        self.bodies: Sequence[Graph] = ()
        self.has_effects = False

    def needs(self, wanted: set[Value]) -> Sequence[Value]:
        """The inputs from which the `wanted` outputs are computed."""
        return self.inputs

    def run(self, env: Env, wanted: set[Value]) -> Env:
        """At least the `wanted` outputs."""
        raise NotImplementedError

    def mark_batched(self) -> None:
        """Passes `is_batched` on from the inputs to the outputs."""
        for output in self.outputs:
            output.is_batched = any(value.is_batched for value in self.inputs)


class Graph(NamedTuple):
    arguments: list[Value]
    outputs: list[Value]
    steps: list[Step]

    @property
    def effects(self) -> list[Step]:
        return [step for step in self.steps if step.has_effects]

    def mark_batched(self, flags: Iterable[bool]) -> None:
        """Marks the arguments whose flags are true, and whatever depends on them."""
        for argument, flag in zip(self.arguments, flags, strict=True):
            argument.is_batched |= flag
        for step in self.steps:
            step.mark_batched()


class Equation(Step):
    """An equation of the jaxpr, which runs as it is unless it has a `substitute`."""

    substitute: Callable | None = None

    def __init__(self, equation: Any, inputs: Sequence[Value], bodies: Sequence[Graph]) -> None:
        super().__init__(equation.primitive.name, inputs, (var.aval for var in equation.outvars))
        self._equation, self.params, self.bodies = equation, equation.params, bodies

    def run(self, env: Env, wanted: set[Value]) -> Env:
        primitive, operands = self._equation.primitive, [env[value] for value in self.inputs]
        with self._equation.ctx.manager:
            if self.substitute:
                results = self.substitute(self.params, *operands)
            else:
                results = primitive.bind(*operands, **primitive.get_bind_params(self.params))
        results = results if primitive.multiple_results else [results]
        return dict(zip(self.outputs, results, strict=True))

    def mark_batched(self) -> None:
        super().mark_batched()
        flags = [value.is_batched for value in self.inputs]
        for body in self.bodies:  # A body takes the last operands.
            body.mark_batched(flags[len(flags) - len(body.arguments) :])
        if self.op == "cond" and not flags[0]:
            for i, output in enumerate(self.outputs):
                output.is_batched = any(body.outputs[i].is_batched for body in self.bodies)


class Barrier(Step):
    """Keeps XLA from merging what a `checkpoint` computes again with the forward pass."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        super().__init__("barrier", inputs, (value.aval for value in inputs))

    def run(self, env: Env, wanted: set[Value]) -> Env:
        results = lax.optimization_barrier([env[value] for value in self.inputs])
        return dict(zip(self.outputs, results, strict=True))

    def mark_batched(self) -> None:
        for output, value in zip(self.outputs, self.inputs, strict=True):
            output.is_batched = value.is_batched


class Usage(NamedTuple):
    """What a function takes to run, beside its inputs and its result."""

    multiplies: float = 0  # For each example.
    bytes_per_example: float = 0
    bytes_per_chunk: float = 0


class Call(Step):
    """A function of values that the jaxpr did not have. It runs as soon as its inputs exist.

    If the function does what some primitive does, `op` names that.
    """

    def __init__(
        self,
        function: Callable,
        inputs: Sequence[Value],
        aval: Any,
        usage: Usage | None = None,
        op: str = "call",
    ) -> None:
        super().__init__(op, inputs, [aval])
        self._function, self.usage = function, usage or Usage()
        position = max((value.step.order[0] for value in inputs if value.step), default=-1)
        self.order = position, next(_serial)
        self.mark_batched()

    @property
    def result(self) -> Value:
        return self.outputs[0]

    def run(self, env: Env, wanted: set[Value]) -> Env:
        return {self.result: self._function(*(env[value] for value in self.inputs))}


def live_steps(
    targets: Iterable[Value], effects: Iterable[Step] = (), known: Container[Value] = ()
) -> tuple[dict[Step, set[Value]], set[Value]]:
    """What it takes to compute `targets` and run `effects`, if the `known` values are given.

    Returns:
        The steps in order, each with its outputs that are wanted, and the values that they start
        from: arguments, constants and known values.
    """
    wanted: dict[Step, set[Value]] = {}
    starts, latest_first = set(), []

    def outputs_of(step: Step) -> set[Value]:
        if step not in wanted:
            heapq.heappush(latest_first, (-step.order[0], -step.order[1], step))
        return wanted.setdefault(step, set())

    def want(values: Iterable[Value]) -> None:
        for value in values:
            (starts if value.step is None or value in known else outputs_of(value.step)).add(value)

    for step in effects:
        outputs_of(step)
    want(targets)
    while latest_first:
        step = heapq.heappop(latest_first)[-1]
        want(step.needs(wanted[step]))
    return dict(sorted(wanted.items(), key=lambda item: item[0].order)), starts


def evaluate(
    known: Env,
    targets: Sequence[Value],
    effects: Iterable[Step] = (),
    overrides: Mapping[Any, Callable[[Env, set[Value]], Env]] | None = None,
) -> list[Any]:
    """Computes `targets`. `overrides` holds functions to call in place of some steps' `run`."""
    steps, starts = live_steps(targets, effects, known)
    env = {value: known.get(value, value.constant) for value in starts}
    for step, wanted in steps.items():
        env |= (overrides or {}).get(step, step.run)(env, wanted)
    return [env[value] for value in targets]


def array_type(like: Sequence[Any], shape: Sequence[int], dtype: Any) -> Any:
    """An unsharded array type that varies along the `shard_map` axes of the types `like`."""
    aval = max(like, key=lambda aval: len(aval.mat.varying))
    sharding = aval.sharding.update(spec=jax.P())
    return aval.update(
        shape=tuple(shape), dtype=np.dtype(dtype), sharding=sharding, weak_type=False
    )
