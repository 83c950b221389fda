"""Mixed ghost clipping: choosing, for each piece of a gradient, between factors and an array."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import wide_dtype
from fnops._core.shapes import is_larger
from fnops._sharding.varying import cast_varying
from fnops.loops.factoring._building import build_factors, sources_of, to_weight_layout
from fnops.loops.factoring._costs import CostModel, ghost_norm_is_cheaper, product_usage
from fnops.loops.factoring._head import HeadBlocks, head_blocks
from fnops.loops.factoring._outer_products import per_example_products
from fnops.loops.factoring._search import Search
from fnops.loops.factoring._splitting import split
from fnops.loops.factoring._terms import GROUP, LEFT, RIGHT, Term, Unfactorable, coalesce, side_size
from fnops.loops.graph._scan import Scan
from fnops.loops.graph._values import Call, Value, array_type

_MAX_SPLITS = 32  # Within one another.
_VECTOR = "a vector has no smaller form"


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """Some entries of the gradient of weight number `leaf`.

    Attributes:
        value: The entries, which are computed only if there are no `terms`.
        reason: Why they have their form, as `per_example_plan` prints it.
        terms: Those of a piece that is factored. All have one layout, and look-ups come first.
    """

    leaf: int
    value: Value
    reason: str
    terms: tuple[Term, ...] = ()

    @property
    def sources(self) -> list[Value]:
        """The values of the graph that must be evaluated for it."""
        return sources_of(self.terms) if self.terms else [self.value]


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """Entries of a gradient that `scan` gives one layer, or one of a head's `blocks`, at a time.

    Each iteration's are a `value` with a `layout`.
    """

    leaf: int
    scan: Scan
    value: Value
    layout: "Layout"
    blocks: HeadBlocks | None = None


class Layout(NamedTuple):
    """A gradient as `parts` that hold different entries of it. All other entries are 0.

    `assemble(sums, dtype)` gives the gradient's sum over the examples, from that of each part.
    """

    parts: list[Piece | Stack]
    assemble: Callable[[Mapping[Any, Array], Any], Array]

    def pieces(self) -> Iterator[tuple[Piece, Stack | None]]:
        """Each piece, and the stack that it belongs to."""
        for part in self.parts:
            if isinstance(part, Piece):
                yield part, None
            else:
                yield from ((piece, part) for piece, _ in part.layout.pieces())


@dataclasses.dataclass
class LeafPlanner:
    """Lays out the gradient of weight number `leaf`.

    With `splits_heads`, a fused head's kernel is taken one block of classes at a time.
    """

    leaf: int
    costs: CostModel
    splits_heads: bool
    search: Search = dataclasses.field(default_factory=Search)

    def layout(self, value: Value) -> Layout:
        layout = self._layout(value, in_scan=False, depth=0)
        if self.costs.multiplies_per_entry:
            return layout
        return _single(Piece(self.leaf, value, "the reference implementation factors nothing"))

    def _layout(self, value: Value, in_scan: bool, depth: int) -> Layout:
        try:
            if depth < _MAX_SPLITS and (cut := split(value, self.search)) is not None:
                layout = _joined([self._layout(x, in_scan, depth + 1) for x in cut.parts], cut.join)
                return self._through_transpose(value, layout) if value.op == "transpose" else layout
            scan = value.step
            # A stack's scan may be run twice, so it must have no side effect.
            if (
                isinstance(scan, Scan)
                and value in scan.stacks
                and not (in_scan or scan.has_effects)
            ):
                return self._stacked(value, scan)
            terms = _align(self.search.terms(value))
            if terms and self.splits_heads and not in_scan and (blocks := head_blocks(terms)):
                return self._in_blocks(value, terms, blocks)
            return self._whole(value, terms)
        except Unfactorable as error:
            reason = _VECTOR if _is_vector(value) else str(error)
            return _single(Piece(self.leaf, value, reason))

    def _through_transpose(self, value: Value, layout: Layout) -> Layout:
        """A factored piece takes the transpose in, so that its sum comes out in the right order."""
        match layout.parts:
            case [Piece(value=inner, terms=[_, *_])] if inner is value.inputs[0]:
                with contextlib.suppress(Unfactorable):
                    return self._whole(value, _align(self.search.terms(value)))
        return layout

    def _stacked(self, value: Value, scan: Scan) -> Layout:
        layer = scan.stacks[value]
        layout = self._layout(layer, in_scan=True, depth=0)
        if not layout.parts:
            return _zero(value)
        if _is_vector(layer):
            return _single(Piece(self.leaf, value, _VECTOR))
        return _single(Stack(self.leaf, scan, layer, layout))

    def _in_blocks(self, value: Value, terms: tuple[Term, ...], blocks: HeadBlocks) -> Layout:
        block = Value(
            array_type([value.aval], [x.size for x in blocks.term.axes], value.aval.dtype)
        )
        stack = Stack(self.leaf, blocks.scan, block, self._whole(block, (blocks.term,)), blocks)
        lookups = [Piece(self.leaf, value, _describe(terms[:-1]), x) for x in [blocks.lookups] if x]

        def assemble(sums: Mapping[Any, Array], _: Any) -> Array:
            total = sum((sums[piece] for piece in lookups), sums[stack][None])
            return to_weight_layout(total, terms, value.shape)

        return Layout([stack, *lookups], assemble)

    def _whole(self, value: Value, terms: tuple[Term, ...]) -> Layout:
        if not terms:
            return _zero(value)
        reason = _describe(terms)
        if ghost_norm_is_cheaper(terms, self.costs):
            piece = Piece(self.leaf, value, reason, terms)
        else:
            reason += ", too many for factors to be cheaper"
            if not any(term.beats_jaxpr for term in terms):
                return _single(Piece(self.leaf, value, reason))
            piece = Piece(self.leaf, _multiplied_out(terms, value.aval, self.costs), reason)
        return Layout([piece], lambda sums, _: to_weight_layout(sums[piece], terms, value.shape))


def _single(part: Piece | Stack) -> Layout:
    return Layout([part], lambda sums, _: sums[part])


def _zero(value: Value) -> Layout:
    varying = value.aval.mat.varying
    return Layout([], lambda _, dtype: cast_varying(jnp.zeros(value.shape, dtype), varying))


def _joined(layouts: Sequence[Layout], join: Callable[..., Array]) -> Layout:
    parts = [part for layout in layouts for part in layout.parts]
    return Layout(parts, lambda *args: join(*(layout.assemble(*args) for layout in layouts)))


def _is_vector(value: Value) -> bool:
    return sum(is_larger(size, 1) for size in value.shape) < 2


def _multiplied_out(terms: Sequence[Term], aval: Any, costs: CostModel) -> Value:
    """One example's sum of `terms`, as (group, left, right)."""
    sources = sources_of(terms)
    stays_narrow = costs.keeps_bfloat16 and aval.dtype == jnp.bfloat16  # As `vmap(grad)` has it.
    dtype = aval.dtype if stays_narrow else wide_dtype(aval.dtype)

    def product(*arrays: Array) -> Array:
        env = dict(zip(sources, arrays, strict=True))
        grad = build_factors(terms, env, aval.dtype, costs.keeps_bfloat16)
        parts = jax.tree.map(lambda x: x[None], grad).parts
        return per_example_products(parts, grad.left_size, grad.precision)[0].astype(dtype)

    shape = [side_size(terms[0].axes, side) for side in (GROUP, LEFT, RIGHT)]
    result_type = array_type([aval], shape, dtype)
    return Call(product, sources, result_type, product_usage(terms, costs)).result


def _describe(terms: Sequence[Term]) -> str:
    """For example, "look-up + 2 products over 16 rows"."""
    counts = collections.Counter(term.kind for term in terms)
    kinds = " + ".join(kind if n == 1 else f"{n} {kind}s" for kind, n in sorted(counts.items()))
    rows = sum(term.rows for term in terms)
    return f"{kinds} over 1 row" if rows == 1 else f"{kinds} over {rows} rows"


def _align(terms: Sequence[Term]) -> tuple[Term, ...]:
    """The terms in one layout, so that their rows can be concatenated. Look-ups come first."""
    terms = sorted(terms, key=lambda term: not term.is_lookup)
    if (
        terms
        and not terms[0].is_lookup
        and [x.side for x in coalesce(terms[0].axes)][-1:] == [LEFT]
    ):
        terms[0] = terms[0].swap_sides()
    for i, term in enumerate(terms):
        candidates = [term] if term.is_lookup else [term, term.swap_sides()]
        matching = [x for x in candidates if coalesce(x.axes) == coalesce(terms[0].axes)]
        if not matching:
            raise Unfactorable("its uses split its axes in different ways")
        terms[i] = matching[0]
    return tuple(terms)
