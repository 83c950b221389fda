"""What a statistic provides, and how to summarize and merge with one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array
from jax.tree_util import Partial

from fnops.losses._classes import ClassAxis, Classes

Summary = tuple[Any, Any]  # Anchors and sums. Their leaves have size 1 along the class axis.


class Statistic(Protocol):
    """A pytree whose leaves are scalars, or have the logits' rank and broadcast against them."""

    def anchors(self, classes: Classes, /, *logits: Any, **_: Any) -> Any:
        """The anchors that suit these classes. There is one array of logits for each head."""
        ...

    def sums(self, classes: Classes, anchors: Any, /, *logits: Any, **_: Any) -> Any:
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
