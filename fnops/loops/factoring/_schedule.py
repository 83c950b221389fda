"""Choosing a plan, and the size of its chunks.

The aim is the time and the memory of one plain gradient of the batch, within the memory limit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from fnops._sharding.batches import most_sharded_leaf
from fnops._sharding.reshapes import num_shards_along
from fnops.loops.factoring._plan import Plan
from fnops.loops.graph._cost import Cost, Estimator, aval_bytes

# How much longer a schedule may take to avoid holding these multiples of a plain gradient's memory.
_MEMORY_RATIOS = (0.01, 1.25, 1.55, 1.8, 2, 3, 100)
_PENALTIES = (0.95, 1, 1.15, 1.4, 2.2, 3.2, 4)
_MARGIN = 1.25  # XLA may take this much more memory than the estimate.
_SMALL_BYTES = 2**24  # Less memory than this counts as this much.
_ALL_REDUCE_PASSES = 20  # A sum across devices takes as long as this many passes over memory.
_REMAINDER_SLOWDOWN = 1.15  # A remainder compiles the step twice, so divisors are preferred.


class Schedule(NamedTuple):
    """How a batch is run.

    Attributes:
        chunk_size: None takes the whole batch.
        nbytes: The temporary memory to expect on each device.
    """

    plan: Plan
    chunk_size: int | None
    nbytes: int


class _Option(NamedTuple):
    time: float
    schedule: Schedule


def choose_schedule(
    plans: Sequence[Plan], batch: tuple, chunk_size: int | None, limit: float, *, sums: bool
) -> Schedule:
    """The best schedule within `limit`, or the smallest if there is none."""
    leaf = most_sharded_leaf(batch, 1)
    count = max(leaf.shape[0], 1) if isinstance(leaf.shape[0], int) else 1
    shards = num_shards_along(leaf, 0, chunk_size or count) if count > 1 else 1
    per_shard = max(count // shards, 1)
    sizes = [min(max(chunk_size // shards, 1), per_shard)] if chunk_size else _sizes(per_shard)
    estimator, options = Estimator(plans[0].costs.device, np.array(sizes)), []
    for plan in plans:
        cost = _cost(plan, estimator, per_shard, shards, sums)
        for size, nbytes, time in zip(sizes, *cost, strict=True):
            chunk = chunk_size or (None if size == per_shard else size * shards)
            options.append(_Option(time, Schedule(plan, chunk, int(nbytes))))

    fitting = [option for option in options if _MARGIN * option.schedule.nbytes <= limit]
    if not fitting:
        return min((option.schedule for option in options), key=lambda x: x.nbytes)
    plain_bytes = max(_plain_bytes(plans[0], per_shard), _SMALL_BYTES)

    def penalized_time(option: _Option) -> float:
        log_ratio = np.log(max(option.schedule.nbytes, _SMALL_BYTES) / plain_bytes)
        return option.time * np.interp(log_ratio, np.log(_MEMORY_RATIOS), _PENALTIES)

    return min(fitting, key=penalized_time).schedule


def _sizes(count: int) -> list[int]:
    """The divisors of `count`, and sizes that cut it into 1, 2, 3, ... nearly equal chunks."""
    small = [n for n in range(1, math.isqrt(count) + 1) if count % n == 0]
    num_chunks = {*small, *(count // n for n in small), *np.geomspace(1, count, 32).astype(int)}
    return sorted({int(-(-count // n)) for n in num_chunks})


def _cost(plan: Plan, estimator: Estimator, count: int, shards: int, sums: bool) -> Cost:
    """Of all chunks of the `count` examples on each of `shards` devices."""
    peak, time = estimator.cost(plan.targets(sums=sums), plan.graph.effects)
    sizes = estimator.chunk_sizes
    if sums and plan.replays:
        time = time + sum(estimator.step_cost(x.scan, {x.output}).time for x in plan.layers)
    if sums:  # Each chunk's sums are added to totals, which are the result unless it is narrower.
        wide = [(aval_bytes(x.aval, 4), x.aval.dtype.itemsize < 4) for x in plan.grads]
        peak = peak + (sizes < count) * sum(n * (1 + is_narrow) for n, is_narrow in wide)
        passes = 3 * (sizes < count) + _ALL_REDUCE_PASSES * (shards > 1)
        time = time + passes * sum(n for n, _ in wide) * plan.costs.device.byte
    return Cost(peak, time * count / sizes * np.where(count % sizes, _REMAINDER_SLOWDOWN, 1))


def _plain_bytes(plan: Plan, count: int) -> float:
    """The memory of one plain gradient of `count` examples."""
    estimator = Estimator(plan.costs.device, np.array([count]), plan.summed, set(plan.grads))
    peak = estimator.cost([*jax.tree.leaves(plan.outputs), *plan.grads]).peak_bytes[0]
    # A gradient that is transposed or added to at the end is built in the memory of the result.
    late = (grad for grad in plan.grads if grad.op != "scan")
    return peak - max((aval_bytes(x.aval, plan.costs.device.float_bytes) for x in late), default=0)
