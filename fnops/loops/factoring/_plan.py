"""Mixed ghost clipping: choosing, for each weight, between its factors and its gradient."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax

from fnops._core.dtypes import wide_dtype
from fnops._core.shapes import is_larger
from fnops._sharding.batches import reshard_batch
from fnops.loops._example_grad import ExampleGrad
from fnops.loops.factoring._graph import Graph, Value
from fnops.loops.factoring._rules import find_terms
from fnops.loops.factoring._terms import LEFT, RIGHT, Axis, Term, Unfactorable, coalesce, side_size


class CostModel(NamedTuple):
    """What a plan needs to know about the device.

    Attributes:
        multiplies_per_entry: The cost of writing one entry of a gradient and reading it twice, in
            multiplications. With 0, nothing is factored.
        chunk_bytes: The size of a default chunk's materialized gradients, for small models.
        keeps_bfloat16: Whether factors may stay in that dtype.
    """

    multiplies_per_entry: int
    chunk_bytes: int
    keeps_bfloat16: bool = False


@dataclasses.dataclass(frozen=True)
class LeafPlan:
    """How one weight's gradient is computed.

    Attributes:
        value: The gradient itself.
        form: How it is held. A materialized gradient that has `terms` is multiplied out from them.
        reason: Why it has that form, as `per_example_plan` prints it.
        terms: If there are any, they are computed in place of `value`. All have the layout `axes`.
    """

    value: Value
    form: Literal["factored", "materialized", "zero"]
    reason: str
    terms: tuple[Term, ...] = ()

    @property
    def axes(self) -> tuple[Axis, ...]:
        return coalesce(self.terms[0].axes)

    @property
    def nbytes(self) -> int:
        """The size of one example's gradient."""
        return math.prod(self.value.shape) * wide_dtype(self.value.aval.dtype).itemsize

    @property
    def sources(self) -> list[Value]:
        """The values of the graph that must be evaluated for this weight."""
        if self.form == "materialized" and not self.terms:
            return [self.value]
        return [value for term in self.terms for value in (*term.left.sources, *term.right.sources)]


@dataclasses.dataclass(frozen=True)
class Plan:
    """The graph of one example's `(loss, aux), gradients`, and a form for each gradient."""

    graph: Graph
    outputs: Any  # `(loss, aux)`, as values of the graph.
    leaves: list[LeafPlan]
    costs: CostModel

    def default_chunk_size(self, batch_size: int) -> int | None:
        """A size within the budget. It divides the batch if it can, which compiles faster."""
        materialized = [leaf for leaf in self.leaves if leaf.form == "materialized"]
        # Those with terms are convolutions. Only one convolution's patches exist at a time.
        patches = (4 * t.rows * side_size(t.axes, LEFT) for x in materialized for t in x.terms)
        per_example = sum(leaf.nbytes for leaf in materialized) + max(patches, default=0)
        budget = max(self.costs.chunk_bytes, 8 * sum(leaf.nbytes for leaf in self.leaves))
        largest = max(1, budget // max(per_example, 1))
        if not is_larger(batch_size, largest):
            return None
        sizes = range(largest, largest // 2, -1)
        return next((size for size in sizes if batch_size % size == 0), largest)


def make_plans(
    value_and_grad: ExampleGrad, batch: tuple, cost_models: Mapping[str, CostModel]
) -> dict[str, Plan]:
    """A plan for each cost model, from one trace of `value_and_grad`."""
    traced = []

    def trace(example: tuple) -> None:
        traced.extend(jax.make_jaxpr(value_and_grad, return_shape=True)(example))

    # Under `vmap`, an example has its exact type even if the batch is empty.
    jax.vmap(trace)(reshard_batch(batch))
    jaxpr, shapes = traced
    graph = Graph(jaxpr)
    outputs, grads = jax.tree.structure(shapes).unflatten(graph.outputs)
    return {
        name: Plan(graph, outputs, [_plan_leaf(grad, costs) for grad in grads], costs)
        for name, costs in cost_models.items()
    }


def _plan_leaf(grad: Value, costs: CostModel) -> LeafPlan:
    if not costs.multiplies_per_entry:
        return LeafPlan(grad, "materialized", "the reference implementation factors nothing")
    try:
        terms = _align(find_terms(grad))
    except Unfactorable as error:
        is_vector = sum(size > 1 for size in grad.shape) < 2
        reason = "a vector has no smaller form" if is_vector else str(error)
        return LeafPlan(grad, "materialized", reason)
    if not terms:
        return LeafPlan(grad, "zero", "the loss does not depend on it")
    if _ghost_norm_is_cheaper(terms, costs):
        return LeafPlan(grad, "factored", _describe(terms), terms)
    reason = f"{_describe(terms)}, too many for factors to be cheaper"
    # `vmap` would turn a convolution into a grouped one, which is far slower than its patches.
    has_convolution = any(term.kind == "convolution" for term in terms)
    return LeafPlan(grad, "materialized", reason, terms if has_convolution else ())


def _ghost_norm_is_cheaper(terms: Sequence[Term], costs: CostModel) -> bool:
    """Both forms take one product over all rows. So this weighs Gram matrices against traffic."""
    left, right = side_size(terms[0].axes, LEFT), side_size(terms[0].axes, RIGHT)
    rows = sum(term.rows for term in terms)
    dense_rows = sum(term.rows for term in terms if not term.is_lookup)
    return dense_rows**2 * left + rows**2 * right < costs.multiplies_per_entry * left * right


def _describe(terms: Sequence[Term]) -> str:
    """For example, "look-up + 2 products over 16 rows"."""
    counts = collections.Counter(term.kind for term in terms)
    kinds = " + ".join(kind if n == 1 else f"{n} {kind}s" for kind, n in sorted(counts.items()))
    rows = sum(term.rows for term in terms)
    return f"{kinds} over 1 row" if rows == 1 else f"{kinds} over {rows} rows"


def _align(terms: Sequence[Term]) -> tuple[Term, ...]:
    """The terms in one layout, so that their rows can be concatenated. Look-ups come first."""
    terms = sorted(terms, key=lambda term: not term.is_lookup)
    for i, term in enumerate(terms):
        candidates = [term] if term.is_lookup else [term, term.swap_sides()]
        matching = [x for x in candidates if coalesce(x.axes) == coalesce(terms[0].axes)]
        if not matching:
            raise Unfactorable("its uses split its axes in different ways")
        terms[i] = matching[0]
    return tuple(terms)
