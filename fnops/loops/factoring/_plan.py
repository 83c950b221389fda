"""The plan for a loss: the graph of one example's gradient, and each weight's layout in it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import widen
from fnops._sharding.batches import reshard_batch
from fnops._sharding.explicit import replicate_in_context
from fnops.loops._example_grad import ExampleGrad
from fnops.loops.factoring._building import build_factors
from fnops.loops.factoring._costs import CostModel, ghost_usage
from fnops.loops.factoring._factors import FactoredGrad
from fnops.loops.factoring._layout import Layout, LeafPlanner, Piece, Stack
from fnops.loops.graph._cost import aval_bytes
from fnops.loops.graph._inlining import Substitutes, example_graph
from fnops.loops.graph._scan import Loop, Scan
from fnops.loops.graph._values import Call, Graph, Usage, Value, array_type


class Trace(NamedTuple):
    """The jaxpr of one example's `(loss, aux), gradients`, and the structure of that result."""

    jaxpr: Any
    structure: Any


class Scope(NamedTuple):
    """The pieces that exist together: those outside every stack, or those of one layer.

    Evaluating `grads` gives a list with each piece's gradient, as a `FactoredGrad` or an array.
    """

    pieces: list[Piece]
    grads: Value


class Layers(NamedTuple):
    """A backward scan over stacked layers. A first pass takes their norms, and a second their sums.

    Attributes:
        output: The scan's output that stands for `scope.grads`.
        saved: The values of the body that the first pass stacks for the second.
    """

    scan: Scan
    stacks: list[Stack]
    scope: Scope
    output: Value
    saved: list[Value]

    @property
    def second_pass(self) -> Loop:
        return self.scan.prune({self.output}, self.saved)

    @property
    def kept(self) -> list[Value]:
        """What the second pass reads."""
        operands = self.scan.operands
        given = (x for x in self.second_pass.arguments if x in operands and x not in self.saved)
        return [*map(self.scan.stack, self.saved), *(operands[x] for x in given)]


@dataclasses.dataclass(frozen=True)
class Plan:
    """How each weight's gradient is held.

    Attributes:
        replays: Whether a second pass computes its layers' factors again, to save their memory.
        outputs: `(loss, aux)`, as values of the graph.
        summed: The values that a gradient of the batch has once, and not for each example.
    """

    costs: CostModel
    replays: bool
    graph: Graph
    outputs: Any
    grads: list[Value]
    layouts: list[Layout]
    summed: set[Value]
    top: Scope
    layers: list[Layers]

    def targets(self, *, sums: bool) -> list[Value]:
        """What the first pass computes, if there is to be a second for the `sums` or not."""
        kept = [value for layers in self.layers for value in layers.kept] if sums else []
        outputs = [layers.output for layers in self.layers]
        return [self.top.grads, *jax.tree.leaves(self.outputs), *outputs, *kept]


def trace_example(value_and_grad: ExampleGrad, batch: tuple) -> Trace:
    traced = []

    def trace(example: tuple) -> None:
        traced.extend(jax.make_jaxpr(value_and_grad, return_shape=True)(example))

    # Under `vmap`, an example has its exact type even if the batch is empty.
    jax.vmap(trace)(reshard_batch(batch))
    return Trace(traced[0], jax.tree.structure(traced[1]))


def make_plans(
    trace: Trace, costs: CostModel, platform: str | None, substitutes: Substitutes
) -> list[Plan]:
    """The plan that keeps every factor, and then one that replays, if any scan can.

    `platform` and `substitutes` are as in `example_graph`.
    """
    graph = example_graph(trace.jaxpr, platform, substitutes)
    plans = [_make_plan(graph, trace.structure, costs, replays=False)]
    if any(isinstance(step, Scan) for step in graph.steps):
        plans += [x for x in [_make_plan(graph, trace.structure, costs, replays=True)] if x.layers]
    return plans


def _make_plan(graph: Graph, structure: Any, costs: CostModel, *, replays: bool) -> Plan:
    outputs, grads = structure.unflatten(graph.outputs)
    planners = [LeafPlanner(leaf, costs, splits_heads=replays) for leaf in range(len(grads))]
    layouts = list(map(LeafPlanner.layout, planners, grads))
    summed = set().union(*(planner.search.visited for planner in planners))
    parts = [part for layout in layouts for part in layout.parts]
    stacks = [part for part in parts if isinstance(part, Stack)]
    scalar = array_type([outputs[0].aval], (), jnp.float32)

    def layers_of(scan: Scan) -> Layers:
        own = [stack for stack in stacks if stack.scan is scan]
        scope = _scope(
            [piece for x in own for piece, _ in x.layout.pieces()], costs, scalar, in_scan=True
        )
        given = {*scan.consts, *scan.xs}
        saved = (
            [] if replays else [x for x in scope.grads.inputs if x.is_batched and x not in given]
        )
        return Layers(scan, own, scope, scan.stack(scope.grads), saved)

    top = _scope([part for part in parts if isinstance(part, Piece)], costs, scalar, in_scan=False)
    layers = list(map(layers_of, dict.fromkeys(stack.scan for stack in stacks)))
    return Plan(costs, replays, graph, outputs, grads, layouts, summed, top, layers)


def _scope(pieces: list[Piece], costs: CostModel, scalar: Any, *, in_scan: bool) -> Scope:
    sources = list(dict.fromkeys(value for piece in pieces for value in piece.sources))

    def grads(*arrays: Array) -> list[FactoredGrad | Array]:
        env = dict(zip(sources, arrays, strict=True))
        return [
            build_factors(piece.terms, env, piece.value.aval.dtype, costs.keeps_bfloat16)
            if piece.terms
            else replicate_in_context(widen(jnp.asarray(env[piece.value])))
            for piece in pieces
        ]

    usages = [ghost_usage(piece.terms, costs) for piece in pieces if piece.terms]
    products = [x.step.usage for x in sources if isinstance(x.step, Call) and costs.runs_ahead]
    # Outside a scan, a sum is a result of the program, unless it is still to be rounded.
    avals = (piece.value.aval for piece in pieces)
    sums = [aval_bytes(aval, 4) for aval in avals if in_scan or aval.dtype.itemsize < 4]
    usage = Usage(
        multiplies=sum(usage.multiplies for usage in usages),
        bytes_per_example=sum(usage.bytes_per_example for usage in (*usages, *products)),
        bytes_per_chunk=sum(sums) if in_scan else max(sums, default=0),
    )
    call = Call(grads, sources, scalar, usage)
    call.result.is_batched = True
    return Scope(pieces, call.result)
