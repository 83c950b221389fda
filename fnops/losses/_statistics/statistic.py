"""What a loss needs from each row of logits, in a form that can be computed part by part.

A softmax is a sum of `exp(logit - max_logit)`. We call such a constant an anchor. The sums over two
sets of classes can be added once both are rescaled to common anchors, so the logits need not exist
at once. A loss must not depend on the choice of anchors, and no gradient flows through them.

A loss's formula takes a function `summarize`, which gives it a statistic's anchors and sums. The
same formula then runs on whole logits, in blocks of classes and in blocks of tokens.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array
from jax.tree_util import Partial

from fnops.losses._classes import ClassAxis, Classes

Summary = tuple[Any, Any]  # Anchors and sums. Their leaves have size 1 along the class axis.


class Statistic(Protocol):
    """A pytree whose leaves are scalars, or have the logits' rank and broadcast against them."""

    def anchors(self, classes: Classes, /, *logits: Array) -> Any:
        """The anchors that suit these classes. There is one array of logits for each head."""
        ...

    def sums(self, classes: Classes, anchors: Any, /, *logits: Array) -> Any:
        """The sums over these classes. Nothing else is differentiated."""
        ...

    def merge_anchors(self, parts: ClassAxis, anchors: Any, /) -> Any:
        """The anchors for several sets of classes, from theirs along the axis of `parts`."""
        ...

    def rescale(self, sums: Any, old: Any, new: Any, /) -> Any:
        """What `sums` would be with the anchors `new` in place of `old`."""
        ...


Summarize = Callable[[Statistic], Summary]


def summarizer(classes: Classes, *logits: Array) -> Summarize:
    """The plain `summarize`, for logits that exist."""

    def summarize(statistic: Statistic) -> Summary:
        anchors = statistic.anchors(classes, *logits)
        return anchors, statistic.sums(classes, anchors, *logits)

    return summarize


def merge(statistic: Statistic, parts: ClassAxis, summaries: Summary) -> Summary:
    """The summary of several sets of classes, from theirs along the axis of `parts`."""
    anchors, sums = summaries
    merged = statistic.merge_anchors(parts, anchors)
    return merged, jax.tree.map(parts.sum, statistic.rescale(sums, anchors, merged))


def with_logits(
    summarize: Summarize, function: Callable[..., Sequence[Array]], *operands: Array
) -> Summarize:
    """`summarize` of `function(*operands, *logits)`, which must treat each entry by itself."""
    return lambda statistic: summarize(_OfOtherLogits(statistic, Partial(function, *operands)))


class _OfOtherLogits(NamedTuple):
    statistic: Statistic
    function: Callable[..., Sequence[Array]]

    def anchors(self, classes: Classes, *logits: Array) -> Any:
        return self.statistic.anchors(classes, *self.function(*logits))

    def sums(self, classes: Classes, anchors: Any, *logits: Array) -> Any:
        return self.statistic.sums(classes, anchors, *self.function(*logits))

    def merge_anchors(self, parts: ClassAxis, anchors: Any) -> Any:
        return self.statistic.merge_anchors(parts, anchors)

    def rescale(self, sums: Any, old: Any, new: Any) -> Any:
        return self.statistic.rescale(sums, old, new)
