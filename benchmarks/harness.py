"""Contestants, and a fair way to time them."""

import ctypes
import dataclasses
import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

PAUSE = 0.05  # Lets the last contestant free its memory, and its threads go to sleep.
TURN = 0.25  # Seconds of timed calls in one turn.


@dataclasses.dataclass
class Contestant:
    """`run` does the work once and waits for it. `result` is None if not meant to agree."""

    name: str
    run: Callable[[], Any]
    result: Sequence[np.ndarray] | None
    compile_seconds: float | None = None
    temporary_bytes: int | None = None


@dataclasses.dataclass(frozen=True)
class Case:
    """One piece of work. `build` puts fnops first; `floors` are its least speed-ups over peers.

    `memory` gives, from each contestant's temporary bytes by name, the most that fnops may use.
    """

    name: str
    build: Callable[[], list[Contestant]]
    floors: Mapping[str, float] = dataclasses.field(default_factory=dict)
    tolerance: float = 1e-4
    memory: Callable[[Mapping[str, int]], float] | None = None


def steady_allocator() -> None:
    """Makes glibc reuse freed blocks of up to 32 MB, for every contestant alike.

    By default it does so only at times, depending on what was freed before. A call that gets fresh
    pages for its results can take three times as long, so ratios would be a lottery.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # From <malloc.h>.
        for option, value in (trim_threshold, 2**30), (top_pad, 2**26), (mmap_threshold, 2**25):
            ctypes.CDLL(None).mallopt(option, value)


def normal(*shape: int, seed: int = 0, dtype: DTypeLike = jnp.float32) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32), dtype)


def as_numpy(tree: Any) -> list[np.ndarray]:
    return [np.array(leaf, np.float32) for leaf in jax.tree.leaves(tree)]


def forward(name: str, function: Callable, *arguments: Any) -> Contestant:
    """One call of `function`, jitted."""
    program, *costs = _compile(jax.jit(function), arguments)

    def run() -> Any:
        return jax.block_until_ready(program(*arguments))

    return Contestant(name, run, as_numpy(run()), *costs)


def forward_backward(
    name: str, function: Callable, *inputs: Any, fixed: Sequence[Any] = ()
) -> Contestant:
    """`function(*inputs, *fixed)`, and the gradient of every input for a random cotangent."""

    def both(cotangent: Any, inputs: tuple, fixed: Sequence[Any]) -> tuple:
        output, pullback = jax.vjp(lambda *inputs: function(*inputs, *fixed), *inputs)
        return output, pullback(cotangent)

    output = jax.eval_shape(lambda *inputs: function(*inputs, *fixed), *inputs)
    cotangent = jax.tree.map(lambda y: normal(*y.shape, seed=99, dtype=y.dtype), output)
    return forward(name, both, cotangent, inputs, fixed)


def stepper(
    name: str, step: Callable, state: Any, data: Any, observe: Callable[[Any], Any] | None
) -> Contestant:
    """`state = step(state, data)`, donated. The result is `observe(state)` after three steps."""
    state = jax.tree.map(jnp.copy, state)
    program, *costs = _compile(jax.jit(step, donate_argnums=0), (state, data))

    def run() -> None:
        nonlocal state
        state = jax.block_until_ready(program(state, data))

    for _ in range(3):
        run()
    return Contestant(name, run, observe and as_numpy(observe(state)), *costs)


def check_agreement(case: Case, contestants: Sequence[Contestant]) -> None:
    """Stops the run unless every peer's arrays are ours, relative to their norms."""
    ours, *peers = contestants
    for peer in peers:
        if peer.result is None:
            continue
        for i, (a, b) in enumerate(zip(ours.result, peer.result, strict=True)):
            size = np.linalg.norm(a) or 1
            error = np.linalg.norm(a - b) / size if a.shape == b.shape else np.inf
            if not error <= case.tolerance:
                raise SystemExit(f"{case.name}: result {i} of {peer.name} differs by {error:.1e}")


def measure(contestants: Sequence[Contestant], rounds: int) -> list[float]:
    """The median seconds per call. Contestants take turns, so that drift hits all alike."""
    samples: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds):
        for contestant, seconds in zip(contestants, samples, strict=True):
            time.sleep(PAUSE)
            contestant.run()
            calls = max(3, min(50, int(TURN / _time(contestant.run))))
            seconds += [_time(contestant.run) for _ in range(calls)]
    return [statistics.median(seconds) for seconds in samples]


def _time(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _compile(jitted: Any, arguments: tuple) -> tuple[Callable, float, int | None]:
    """The program, the seconds to trace and compile it from cold, and its temporary bytes."""
    jax.clear_caches()
    start = time.perf_counter()
    program = jitted.lower(*arguments).compile()
    seconds = time.perf_counter() - start
    memory = program.memory_analysis()
    return program, seconds, memory and memory.temp_size_in_bytes
