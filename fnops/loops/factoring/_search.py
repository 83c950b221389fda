"""Reading a gradient backwards through sums and loops, down to the terms that make it."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp

from fnops.loops.factoring._lookup import scatter_term
from fnops.loops.factoring._loops import blocked_term, recurrent_term, stacked_term
from fnops.loops.factoring._rules import ADDITIONS, RULES, is_zero, no_rule, same_size
from fnops.loops.factoring._terms import Term, Unfactorable
from fnops.loops.graph._scan import Scan
from fnops.loops.graph._values import Value

# Each step such as `w - 0.1 * w` doubles the number of paths from a product to the weight.
_MAX_VISITS, _MAX_DEPTH = 50_000, 64
# These add something to their first operand.
_UPDATES = ("fnops_add_block", "scatter-add")


class Search:
    """The search for one weight's terms.

    Attributes:
        visited: The values that it has read. They are parts of the weight's gradient.
    """

    def __init__(self) -> None:
        self.visited: set[Value] = set()
        self._visits = self._depth = 0

    def terms(self, value: Value) -> list[Term]:
        """Terms whose sum is `value`, or no terms if it is 0. It may raise `Unfactorable`."""
        self._depth += 1
        try:
            return [term for addend in self.addends(value) for term in self._own_terms(addend)]
        finally:
            self._depth -= 1

    def addends(self, value: Value, *, enters_updates: bool = True) -> Iterator[Value]:
        """The parts of a sum that are not 0.

        With `enters_updates`, a step that adds to an operand stands only for what it adds, and the
        operand is another part. A scan's carry is such a step.
        """
        pending = [value]
        while pending:  # Not by recursion, as an unrolled loop may add a thousand terms.
            self.visit(value := pending.pop())
            if value.op in ADDITIONS:
                pending += [same_size(value, operand) for operand in value.inputs]
            elif not is_zero(value):
                yield value
                if enters_updates and value.op in _UPDATES:
                    pending.append(value.inputs[0])
                elif (
                    enters_updates
                    and isinstance(scan := value.step, Scan)
                    and value in scan.carries
                ):
                    pending.append(scan.operands[scan.carries[value].argument])

    def visit(self, value: Value) -> None:
        """Refuses a value that no rule can read, and a search that takes too long."""
        self.visited.add(value)
        self._visits += 1
        if self._visits > _MAX_VISITS or self._depth > _MAX_DEPTH:
            raise Unfactorable("it is changed too many times before it is used")
        if not jnp.issubdtype(value.aval.dtype, jnp.floating):
            raise Unfactorable(f"it has dtype {value.aval.dtype}")
        operands = () if is_zero(value) or value.op == "scan" else (value, *value.inputs)
        sizes = [n for x in operands for n in getattr(x.aval, "shape", ())]
        if any(map(jax.export.is_symbolic_dim, sizes)):
            raise Unfactorable("it comes from an array of symbolic size")
        if 0 in sizes:
            raise Unfactorable("it comes from an empty array")

    def _own_terms(self, value: Value) -> list[Term]:
        if isinstance(scan := value.step, Scan):
            if value in scan.carries:
                return self._carried_terms(scan, value)
            return [stacked_term(scan, term) for term in self.terms(scan.stacks[value])]
        if value.op == "scatter-add":
            return [scatter_term(value)]
        if value.op in RULES:
            return RULES[value.op](value, self.terms)
        raise no_rule(value)

    def _carried_terms(self, scan: Scan, output: Value) -> list[Term]:
        """What the iterations add to a carry."""
        carry, terms = scan.carries[output], []
        addends = list(self.addends(carry.result))
        if addends.count(carry.argument) != 1:
            raise Unfactorable("it is changed from one iteration of a `scan` to the next")
        addends.remove(carry.argument)
        for addend in addends:
            if addend.op == "fnops_add_block":
                terms += [blocked_term(scan, x, addend) for x in self.terms(addend.inputs[1])]
            else:
                terms += [recurrent_term(scan, term) for term in self._own_terms(addend)]
        return terms
