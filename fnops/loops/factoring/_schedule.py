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

_LEAN = 1.5  # Up to this multiple of a plain gradient's memory counts as lean.
_SMALL_BYTES = 2**25  # So does this much.
_MAX_SLOWDOWN = 1.75  # What a lean schedule may take, as a multiple of the fastest one's time.
_NEGLIGIBLE_SLOWDOWN = 1.05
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
    estimator, options = Estimator(plans[0].costs.speeds, np.array(sizes)), []
    for plan in plans:
        cost = _cost(plan, estimator, per_shard, sums)
        for size, nbytes, time in zip(sizes, *cost, strict=True):
            chunk = chunk_size or (None if size == per_shard else size * shards)
            options.append(_Option(time, Schedule(plan, chunk, int(nbytes))))

    fitting = [option for option in options if option.schedule.nbytes <= limit]
    if not fitting:
        return min((option.schedule for option in options), key=lambda x: x.nbytes)
    fastest = min(fitting, key=lambda option: option.time)
    lean_bytes = max(_LEAN * _plain_bytes(plans[0], per_shard), _SMALL_BYTES)
    affordable = [x for x in fitting if x.time <= _MAX_SLOWDOWN * fastest.time]
    if lean := [option for option in affordable if option.schedule.nbytes <= lean_bytes]:
        return min(lean, key=lambda option: option.time).schedule
    fast = (x.schedule for x in fitting if x.time <= _NEGLIGIBLE_SLOWDOWN * fastest.time)
    return min(fast, key=lambda schedule: schedule.nbytes)


def _sizes(count: int) -> list[int]:
    """The divisors of `count`, and sizes that cut it into 1, 2, 3, ... nearly equal chunks."""
    small = [n for n in range(1, math.isqrt(count) + 1) if count % n == 0]
    num_chunks = {*small, *(count // n for n in small), *np.geomspace(1, count, 32).astype(int)}
    return sorted({int(-(-count // n)) for n in num_chunks})


def _cost(plan: Plan, estimator: Estimator, count: int, sums: bool) -> Cost:
    """Of all chunks of `count` examples."""
    peak, time = estimator.cost(plan.targets(sums=sums), plan.graph.effects)
    sizes = estimator.chunk_sizes
    if sums and plan.replays:
        time = time + sum(estimator.step_cost(x.scan, {x.output}).time for x in plan.layers)
    if sums:  # Each chunk's sums are added to totals, which are the result unless it is narrower.
        wide = [(aval_bytes(x.aval, 4), x.aval.dtype.itemsize < 4) for x in plan.grads]
        peak = peak + (sizes < count) * sum(n * (1 + is_narrow) for n, is_narrow in wide)
        time = time + (sizes < count) * sum(3 * n for n, _ in wide) * plan.costs.speeds.byte
    return Cost(peak, time * count / sizes * np.where(count % sizes, _REMAINDER_SLOWDOWN, 1))


def _plain_bytes(plan: Plan, count: int) -> float:
    """The memory of one plain gradient of `count` examples."""
    estimator = Estimator(plan.costs.speeds, np.array([count]), plan.summed, set(plan.grads))
    return estimator.cost([*jax.tree.leaves(plan.outputs), *plan.grads]).peak_bytes[0]
