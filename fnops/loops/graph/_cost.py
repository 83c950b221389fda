"""An estimate of the memory and the time that XLA needs to run part of a graph on a chunk.

A value takes memory from its step until its last reader, unless XLA is likely to fuse it into its
readers. A step takes a launch, its multiplications, and the traffic of the arrays that are stored.
"""

import collections
import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fnops.loops.graph._scan import Scan
from fnops.loops.graph._values import Call, Step, Value, live_steps

_VIEWS = {"barrier", "broadcast_in_dim", "iota", "name", "pvary", "reshape", "squeeze"}
_VIEWS |= {"empty2", "sharding_constraint", "stop_gradient"}
# These read and write whole arrays in memory, as does any step that has a body.
_UNFUSED = {"call", "conv_general_dilated", "cumlogsumexp", "cumprod", "cumsum", "dot_general"}
_UNFUSED |= {"fft", "scan", "sort", "top_k"}


class Device(NamedTuple):
    """Times are counted in the multiplications that the device could do meanwhile."""

    byte: float  # The time to read or write one.
    launch: float  # The time to start a kernel.
    float_bytes: int = 0  # It stores narrower floats in this many bytes.


class Cost(NamedTuple):
    """Each field has one entry for each size of chunk. Time is counted in multiplications."""

    peak_bytes: np.ndarray
    time: np.ndarray


@dataclasses.dataclass(frozen=True)
class Estimator:
    """Estimates costs for several `chunk_sizes` at once.

    Attributes:
        summed: Values to count once for the whole chunk, as in the gradient of a batch.
        returned: Values that are results of the program, and so take no temporary memory.
    """

    device: Device
    chunk_sizes: np.ndarray
    summed: Collection[Value] = frozenset()
    returned: Collection[Value] = frozenset()

    def cost(self, targets: Sequence[Value], effects: Iterable[Step] = ()) -> Cost:
        """Of computing `targets`, all of which are kept until the end."""
        steps, _ = live_steps(targets, effects)
        changes, workspaces = np.zeros((2, len(steps) + 2, len(self.chunk_sizes)))
        time, kept = np.zeros(len(self.chunk_sizes)), set(targets)
        last_read = collections.defaultdict(int, dict.fromkeys(targets, len(steps)))
        readers = collections.defaultdict(set)
        for i, (step, wanted) in reversed(list(enumerate(steps.items()))):
            inputs, runs_at = step.needs(wanted), i
            its_readers = set().union(*(readers[value] for value in wanted))
            if kept.isdisjoint(wanted) and _is_fused(step, its_readers):
                runs_at = max((last_read[value] for value in wanted), default=i)
            else:
                for value in wanted.difference(self.returned):
                    changes[i] += self.nbytes(value)
                    changes[last_read[value] + 1] -= self.nbytes(value)
                workspaces[i], step_time = self.step_cost(step, wanted)
                time, its_readers = time + step_time, {step}
            for j, value in enumerate(inputs):
                if step.op == "barrier":  # Each of its outputs is one of its inputs.
                    runs_at = max(i, last_read[step.outputs[j]])
                last_read[value] = max(last_read[value], runs_at)
                readers[value] |= its_readers
        return Cost(np.max(np.cumsum(changes, 0) + workspaces, 0), time)

    def step_cost(self, step: Step, wanted: set[Value]) -> Cost:
        """Its `peak_bytes` are those that it needs beside its inputs and outputs."""
        if isinstance(step, Scan):
            loop = step.prune(wanted)
            body, slices = self.cost(loop.results, loop.effects), self.nbytes(*loop.xs)
            traffic = 2 * (slices + self.nbytes(*loop.ys.values())) * self.device.byte
            return Cost(
                body.peak_bytes + slices + self.widened(step.needs(wanted)),
                step.length * (body.time + traffic),
            )
        moved = self.nbytes(*wanted) * 2
        if step.op in _UNFUSED:  # Each chunk reads the weights again.
            moved += self.nbytes(*(value for value in step.inputs if not value.is_batched))
        workspace = self.widened(step.inputs if step.op in _UNFUSED else ())
        is_batched = any(value.is_batched for value in wanted)
        multiplies = _multiplies(step) * (self.chunk_sizes if is_batched else 1)
        if isinstance(step, Call):
            workspace = step.usage.bytes_per_example * self.chunk_sizes + step.usage.bytes_per_chunk
        time = self.device.launch + multiplies + (moved + 2 * workspace) * self.device.byte
        for body in step.bodies:
            inner = self.cost(body.outputs, body.effects)
            workspace = np.maximum(workspace, inner.peak_bytes - self.nbytes(*wanted))
            time = np.maximum(time, inner.time)
        return Cost(workspace, time)

    def widened(self, values: Iterable[Value]) -> np.ndarray:
        """The bytes of the wide copies that the device makes of narrow weights, to read them."""
        weights = (x for x in set(values) if x.step is None and x.constant is not None)
        return self.nbytes(
            *(
                x
                for x in weights
                if aval_bytes(x.aval, 0) < aval_bytes(x.aval, self.device.float_bytes)
            )
        )

    def nbytes(self, *values: Value) -> np.ndarray:
        sizes = [0.0, 0.0]
        for value in values:
            if value.op == "fnops_add_block":  # It works in place.
                value = value.inputs[1]
            sizes[value.is_batched and value not in self.summed] += aval_bytes(
                value.aval, self.device.float_bytes
            )
        return sizes[0] + sizes[1] * self.chunk_sizes


def _is_fused(step: Step, readers: set[Step]) -> bool:
    """`readers` are the kernels that read the step's results."""
    if step.op in _VIEWS:
        return True
    if not _can_fuse(step) or step.op.startswith(("reduce_", "arg")):
        return False
    return len(readers) == 1 and all(map(_can_fuse, readers))


def _can_fuse(step: Step) -> bool:
    return not (step.op in _UNFUSED or step.bodies or step.has_effects)


def _multiplies(step: Step) -> float:
    """For one example."""
    if isinstance(step, Call):
        return step.usage.multiplies
    if step.op == "dot_general":
        contracted = step.params["dimension_numbers"][0][0]
        per_entry = [step.inputs[0].shape[axis] for axis in contracted]
    elif step.op == "conv_general_dilated":
        per_entry = [step.inputs[1].shape[i] for i in step.params["dimension_numbers"][1][1:]]
    else:
        return 0
    return _product((*per_entry, *step.outputs[0].shape))


def aval_bytes(aval: Any, float_bytes: int) -> float:
    """With at least `float_bytes` for each float."""
    if not hasattr(aval, "dtype"):
        return 0
    least = float_bytes if jnp.issubdtype(aval.dtype, jnp.floating) else 0
    return _product(aval.shape) * max(aval.dtype.itemsize, least)


def _product(sizes: Iterable[Any]) -> float:
    """A symbolic size counts as 1."""
    return math.prod(float(n) for n in sizes if isinstance(n, int | np.integer))
