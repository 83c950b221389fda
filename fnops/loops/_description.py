"""A plan in words, for `per_example_plan`."""

import collections
import itertools

from fnops._core.text import table
from fnops._core.trees.paths import paths
from fnops.loops._batch_size import batch_size
from fnops.loops._chunking import Chunking
from fnops.loops._groups import Groups
from fnops.loops._params import Arguments
from fnops.loops.factoring._layout import Layout, Piece, Stack
from fnops.loops.factoring._plan import Plan


def describe_plan(
    plans: list[Plan], arguments: Arguments, groups: Groups, chunking: Chunking
) -> str:
    params, batch, _ = arguments
    schedule, count = chunking.schedule(plans, batch, sums=True), batch_size("batch", batch)
    names = paths(params.unflatten(params.weights))
    rows = [["path", "shape", "form", "why"]]
    for path, weight, layout in zip(names, params.weights, schedule.plan.layouts, strict=True):
        rows.append([path, str(weight.shape), _form(layout), _reason(layout)])
    if groups.names is not None:
        for row, name in zip(
            rows, ["group", *(groups.names[i] for i in groups.of_weight)], strict=True
        ):
            row.insert(3, str(name))

    summary = (
        f"Chunk size {schedule.chunk_size or count} of {count} examples. Expect about "
        f"{schedule.nbytes:,} bytes of temporary memory; the limit is {chunking.limit:,.0f}."
    )
    if schedule.nbytes > chunking.limit:
        summary += " Even one example is over it."
    if schedule.plan.replays:
        summary += " To save memory, the backward pass of each layer or block runs twice."
    return f"{table(rows)}\n\n{summary}"


def _form(layout: Layout) -> str:
    forms = {"factored" if piece.terms else "materialized" for piece, _ in layout.pieces()}
    return "mixed" if len(forms) > 1 else next(iter(forms), "zero")


def _reason(layout: Layout) -> str:
    def reason(piece: Piece, stack: Stack | None) -> str:
        if stack is None:
            return piece.reason
        unit = "blocks" if stack.blocks else "layers"
        return f"{piece.reason}, in each of {stack.scan.length} {unit}"

    counts = collections.Counter(itertools.starmap(reason, layout.pieces()))
    reasons = (text if n == 1 else f"{n} slices: {text}" for text, n in counts.items())
    return "; ".join(reasons) or "the loss does not depend on it"
