"""Running a formula on heads, by the loop that suits the platform and the call."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import checked_chunk_size, option
from fnops._core.dtypes import wide_dtype
from fnops._sharding.collectives import AxisName
from fnops._tuning.choice import tuned
from fnops.losses._blocked import token_blocks
from fnops.losses._blocked.block_sizes import CPU_LIMITS, GPU_LIMITS, BlockLimits, BlockSize
from fnops.losses._blocked.class_shards import summarize_by_shard
from fnops.losses._classes import ClassAxis
from fnops.losses._head import Head
from fnops.losses._reduce import REDUCTIONS, apply_reduction, reduce_weighted_sum
from fnops.losses._statistics.statistic import Summarize, summarizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadFormula:
    """One call of a formula. In masked rows, the heads' `hidden` must already be 0."""

    # It must not close over traced values. They go in `operands`, whose leaves are scalars, or have
    # the logits' rank and broadcast against them.
    formula: Callable[[Summarize, Any], Any]
    operands: Any
    heads: tuple[Head, ...]  # No gradient may reach any but the first.
    classes: ClassAxis
    chunk_size: int | None

    def evaluate(self) -> Any:
        """The formula's result."""
        return tuned(**self._in_class_blocks(lambda result: result), saves_inputs=True)()

    def reduced(
        self,
        weights: ArrayLike | None,
        where: Array | None,
        reduction: str,
        axis_name: AxisName,
        label_weights: Array | None = None,
    ) -> Array:
        """`apply_reduction` of the formula's losses, which have a last axis of size 1."""
        options: dict[str, Any] = {
            "weights": weights,
            "where": where,
            "reduction": reduction,
            "axis_name": axis_name,
            "label_weights": label_weights,
        }

        def in_token_blocks(limits: BlockLimits) -> Array:
            hidden = self.heads[0].hidden
            like = jnp.zeros_like(hidden.sum(-1), wide_dtype(hidden.dtype))
            weighted_sum = functools.partial(self._sum_in_token_blocks, limits, where)
            return reduce_weighted_sum(weighted_sum, like=like, **options)

        versions = self._in_class_blocks(lambda x: apply_reduction(x[..., 0], **options))
        if (
            option("reduction", reduction, REDUCTIONS) != "none"
            and self.chunk_size is None
            and self.classes.axis_name is None
            and token_blocks.is_worthwhile(self.heads[0])
        ):
            versions["gpu"] = functools.partial(in_token_blocks, GPU_LIMITS)
            if len(self.heads) > 1:  # For one head, a CPU would gain too little for the memory.
                versions["cpu"] = functools.partial(in_token_blocks, CPU_LIMITS)
        return tuned(**versions, saves_inputs=True)()

    def _in_class_blocks(self, finish: Callable[[Any], Any]) -> dict[str, Any]:
        """The arguments of `tuned` that give `finish` of the formula's result."""

        def on_whole_logits() -> Any:
            summarize = summarizer(self.classes, *(head.logits() for head in self.heads))
            return finish(self.formula(summarize, self.operands))

        @functools.cache  # Equal sizes then give one function, which `tuned` traces only once.
        def in_blocks(size: BlockSize) -> Callable[[], Any]:
            summarize = functools.partial(summarize_by_shard, self.heads, self.classes, size)
            return lambda: finish(self.formula(summarize, self.operands))

        head, chunk_size = self.heads[0], checked_chunk_size(self.chunk_size)
        cpu, gpu = (in_blocks(x.block_size(head, chunk_size)) for x in (CPU_LIMITS, GPU_LIMITS))
        return {"reference": on_whole_logits, "cpu": cpu, "gpu": gpu}

    def _sum_in_token_blocks(
        self, limits: BlockLimits, where: Array | None, weights: Array, scale: ArrayLike
    ) -> Array:
        def flatten(x: Array) -> Array:
            return x.reshape(-1, x.shape[-1]) if x.ndim else x

        heads = tuple(head._replace(hidden=flatten(head.hidden)) for head in self.heads)
        keep = jnp.broadcast_to(True if where is None else where, weights.shape)
        rows = token_blocks.Rows(self.operands, keep[..., None], (weights * scale)[..., None])
        return token_blocks.weighted_sum(self.formula, limits, heads, jax.tree.map(flatten, rows))
