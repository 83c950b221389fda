"""Choosing, for each weight, between its gradient's factors and the gradient itself."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array

from fnops._core.dtypes import wide_dtype
from fnops._core.shapes import is_larger
from fnops._sharding.batches import reshard_batch
from fnops.loops.factoring._graph import Graph, Value
from fnops.loops.factoring._reading import read_gradient
from fnops.loops.factoring._terms import LEFT, RIGHT, Axis, Term, Unfactorable, merged, width


class Method(NamedTuple):
    """What differs between the implementations.

    Attributes:
        multiplies_per_entry: What it costs to write one entry of a gradient and to read it twice.
            With 0, every gradient is JAX's own.
        budget: Bytes of materialized gradients in a default chunk, for small models.
        takes_bfloat16: Whether factors may stay in that dtype.
        norms: Like that of `_careful`, as is `clip`.
    """

    multiplies_per_entry: int
    budget: int
    takes_bfloat16: bool
    norms: Callable[..., Array]
    clip: Callable[..., tuple[Array, Array, list[Array]]]


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One weight's gradient.

    Attributes:
        value: The gradient itself.
        terms: If not empty, they are computed in its place. All have the layout `axes`.
        form: "factored", "materialized" (by multiplying out `terms`, if any), or "zero".
        why: The reason for that form, in words.
    """

    value: Value
    form: str
    why: str
    terms: tuple[Term, ...] = ()

    @property
    def axes(self) -> tuple[Axis, ...]:
        return merged(self.terms[0].axes)

    @property
    def bytes(self) -> int:
        return math.prod(self.value.shape) * wide_dtype(self.value.aval.dtype).itemsize


@dataclasses.dataclass(frozen=True)
class Plan:
    """The graph of one example's `(loss, aux), gradients`, and a form for each gradient."""

    graph: Graph
    outputs: Any  # `(loss, aux)`, as values of the graph.
    leaves: list[Leaf]
    method: Method

    @classmethod
    def each(
        cls, gradient: Callable[[tuple], tuple], batch: tuple, methods: Iterable[Method]
    ) -> list["Plan"]:
        """The plan for each method, from one trace of `gradient`."""
        traced = []  # Under `vmap`, an example has its exact type even if the batch is empty.
        jax.vmap(
            lambda example: traced.extend(jax.make_jaxpr(gradient, return_shape=True)(example))
        )(reshard_batch(batch))
        graph = Graph(traced[0])
        outputs, gradients = jax.tree.structure(traced[1]).unflatten(graph.outputs)
        return [cls(graph, outputs, [_choose(g, m) for g in gradients], m) for m in methods]

    def chunk_size(self, count: int) -> int | None:
        """The default for a batch of `count`. It divides that if it can, which compiles faster."""
        per_example = sum(leaf.bytes for leaf in self.leaves if leaf.form == "materialized")
        multiplied = (leaf for leaf in self.leaves if leaf.form == "materialized")
        patches = (4 * t.rows * width(t.axes, LEFT) for leaf in multiplied for t in leaf.terms)
        per_example += max(patches, default=0)  # One convolution's at a time.
        budget = max(self.method.budget, 8 * sum(leaf.bytes for leaf in self.leaves))
        most = max(1, budget // max(per_example, 1))
        if not is_larger(count, most):
            return None
        return next((size for size in range(most, most // 2, -1) if count % size == 0), most)


def _choose(value: Value, method: Method) -> Leaf:
    if not method.multiplies_per_entry:
        return Leaf(value, "materialized", "the reference implementation factors nothing")
    try:
        terms = _aligned(read_gradient(value))
    except Unfactorable as reason:
        small = sum(size > 1 for size in value.shape) < 2
        return Leaf(value, "materialized", "a vector has no smaller form" if small else str(reason))
    if not terms:
        return Leaf(value, "zero", "the loss does not depend on it")
    left, right = (width(terms[0].axes, side) for side in (LEFT, RIGHT))
    rows, dense_rows = (
        sum(t.rows for t in terms if every or not t.is_lookup) for every in (True, False)
    )
    kinds = collections.Counter(term.kind for term in terms)
    why = " + ".join(kind if n == 1 else f"{n} {kind}s" for kind, n in sorted(kinds.items()))
    why += " over 1 row" if rows == 1 else f" over {rows} rows"
    # Either way costs one product over all rows. Factors also need each side's Gram matrix.
    if dense_rows**2 * left + rows**2 * right < method.multiplies_per_entry * left * right:
        return Leaf(value, "factored", why, terms)
    # `vmap` would turn a convolution into a grouped one, which is far slower than its patches.
    kept = terms if "convolution" in kinds else ()
    return Leaf(value, "materialized", f"{why}, too many for factors to be cheaper", kept)


def _aligned(terms: Sequence[Term]) -> tuple[Term, ...]:
    """The terms in one layout, so that their rows can be put together. Look-ups come first."""
    terms = sorted(terms, key=lambda term: not term.is_lookup)
    for i, term in enumerate(terms):
        options = [term] if term.is_lookup else [term, term.swapped()]
        fitting = [option for option in options if merged(option.axes) == merged(terms[0].axes)]
        if not fitting:
            raise Unfactorable("its uses split its axes in different ways")
        terms[i] = fitting[0]
    return tuple(terms)
