"""A `scan` in a graph. It computes only what is wanted, and can give any value of its body."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._sharding.varying import cast_varying
from fnops.loops.graph._values import Env, Graph, Step, Value, array_type, evaluate, live_steps


class Carry(NamedTuple):
    argument: Value  # As the body gets it.
    result: Value  # As the body returns it.
    output: Value  # As the scan returns it.


class Loop(NamedTuple):
    """The part of a scan that some outputs need. `consts` and `xs` are values of the body."""

    consts: list[Value]
    carries: list[Carry]
    xs: list[Value]
    ys: dict[Value, Value]  # Each stacked output, and the body's value that it stacks.
    effects: list[Step]

    @property
    def arguments(self) -> list[Value]:
        return [*self.consts, *(carry.argument for carry in self.carries), *self.xs]

    @property
    def results(self) -> list[Value]:
        return [*(carry.result for carry in self.carries), *self.ys.values()]

    def step(self, consts: Sequence, carry: Sequence, xs: Sequence) -> tuple[list, list]:
        """One iteration, which gives the next carry and the `ys`."""
        known = dict(zip(self.arguments, (*consts, *carry, *xs), strict=True))
        results = evaluate(known, self.results, self.effects)
        return results[: len(carry)], results[len(carry) :]


class Scan(Step):
    """The step of a `scan`.

    Attributes:
        operands: Each argument of the body, and the input of the scan that feeds it.
        carries: By their outputs.
        stacks: Each stacked output, and the body's value that it stacks.
    """

    def __init__(self, equation: Any, inputs: Sequence[Value], body: Graph) -> None:
        super().__init__("scan", inputs, (var.aval for var in equation.outvars))
        self.body, self.params, self.length = body, equation.params, equation.params["length"]
        self.operands = dict(zip(body.arguments, inputs, strict=True))
        # The parameters that count the operands differ between versions of JAX. Their ranks do not.
        self.xs = [x for x, operand in self.operands.items() if _is_stack(operand, x)]
        results = dict(zip(self.outputs, body.outputs, strict=True))
        self.stacks = {output: y for output, y in results.items() if _is_stack(output, y)}
        carried = [output for output in results if output not in self.stacks]
        self.consts = body.arguments[: len(inputs) - len(self.xs) - len(carried)]
        pairs = zip(body.arguments[len(self.consts) :], carried, strict=False)
        self.carries = {output: Carry(x, results[output], output) for x, output in pairs}

    def stack(self, value: Value) -> Value:
        """A value of the body, from all iterations, along a new axis 0."""
        if value in self.xs:
            return self.operands[value]
        for output, stacked in self.stacks.items():
            if stacked is value:
                return output
        aval = array_type([value.aval], (self.length, *value.shape), value.aval.dtype)
        output = Value(aval, self, is_batched=value.is_batched)
        self.stacks[output] = value
        return output

    def add_const(self, operand: Value) -> Value:
        """A value from before the scan, as the body sees it."""
        const = Value(operand.aval, is_batched=operand.is_batched)
        self.consts.append(const)
        self.operands[const] = operand
        return const

    def accumulate(self, aval: Any, update: Callable[[Value], Value]) -> Value:
        """The last value of a new carry that starts at 0. `update` gives the next from the last."""
        argument, output = Value(aval, is_batched=True), Value(aval, self, is_batched=True)
        self.carries[output] = Carry(argument, update(argument), output)
        return output

    def prune(self, wanted: Collection[Value], saved: Sequence[Value] = ()) -> Loop:
        """The loop for the `wanted` outputs. The body's `saved` values are given, like `xs`."""
        ys = {output: y for output, y in self.stacks.items() if output in wanted}
        carries = [carry for carry in self.carries.values() if carry.output in wanted]
        while True:
            targets = [*ys.values(), *(carry.result for carry in carries)]
            _, starts = live_steps(targets, self.body.effects, set(saved))
            starts.difference_update(saved)
            more = [c for c in self.carries.values() if c.argument in starts and c not in carries]
            if not more:
                break
            carries += more
        consts, xs = ([x for x in group if x in starts] for group in (self.consts, self.xs))
        return Loop(consts, carries, [*xs, *saved], ys, self.body.effects)

    def needs(self, wanted: set[Value]) -> list[Value]:
        return [self.operands[x] for x in self.prune(wanted).arguments if x in self.operands]

    def read_operands(self, loop: Loop, env: Mapping[Value, Any]) -> Env:
        """The array that feeds each argument of `loop`."""
        return {
            x: env[self.operands[x]] if x in self.operands else _zeros(x.aval)
            for x in loop.arguments
        }

    def scan(self, step: Callable, carry: Any, xs: Any) -> tuple[Any, Any]:
        """`lax.scan`, with the length and the options of this one."""
        options = {name: self.params[name] for name in ("length", "reverse", "unroll")}
        return lax.scan(step, carry, xs, **options)

    def run(self, env: Env, wanted: set[Value]) -> Env:
        loop = self.prune(wanted)
        operands = self.read_operands(loop, env)
        consts, xs = ([operands[x] for x in group] for group in (loop.consts, loop.xs))
        initial = [operands[carry.argument] for carry in loop.carries]
        last, ys = self.scan(lambda carry, xs: loop.step(consts, carry, xs), initial, xs)
        outputs = *(carry.output for carry in loop.carries), *loop.ys
        return dict(zip(outputs, (*last, *ys), strict=True))

    def mark_batched(self) -> None:
        carries = self.carries.values()
        self.body.mark_batched(value.is_batched for value in self.inputs)
        while late := {c.argument for c in carries if c.result.is_batched > c.argument.is_batched}:
            self.body.mark_batched(argument in late for argument in self.body.arguments)
        for carry in carries:
            carry.output.is_batched = carry.argument.is_batched
        for output, y in self.stacks.items():
            output.is_batched = y.is_batched


def _is_stack(outer: Value, inner: Value) -> bool:
    return len(outer.shape) > len(inner.shape)


def _zeros(aval: Any) -> Array:
    return cast_varying(jnp.zeros(aval.shape, aval.dtype), aval.mat.varying)
