"""Benchmark results as Markdown."""

import importlib.metadata
import importlib.util
import math
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import jax

from benchmarks.harness import Case, Contestant


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.processor() or platform.machine()
    packages = filter(importlib.util.find_spec, ("jax", "flax", "optax", "torch"))
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return (
        f"JAX runs on: {jax.devices()[0].device_kind}. The CPU is {processor}, "
        f"{os.cpu_count()} cores.\nPython {platform.python_version()}, {versions}."
    )


def heading(family: str) -> str:
    columns = ("Median ms", "Our speed-up", "Floor", "Compile s", "Temporary MB")
    rule = _line("-" * 50, "-" * 14, *("-" * 11 + ":" for _ in columns))
    return f"\n{_line(family.capitalize(), 'Library', *columns)}\n{rule}"


def rows(case: Case, contestants: Sequence[Contestant], seconds: Sequence[float]) -> str:
    return "\n".join(
        _line(
            "" if i else case.name,
            c.name,
            f"{time * 1e3:.1f}",
            f"{time / seconds[0]:.2f}x" if i else "",
            f"{case.floors[c.name]:.3g}x" if c.name in case.floors else "",
            "" if c.compile_seconds is None else f"{c.compile_seconds:.2f}",
            "" if c.temporary_bytes is None else f"{c.temporary_bytes / 1e6:.1f}",
        )
        for i, (c, time) in enumerate(zip(contestants, seconds, strict=True))
    )


def missed_floors(
    case: Case, contestants: Sequence[Contestant], seconds: Sequence[float]
) -> list[str]:
    """The floors are set for the CPU, and bind nowhere else."""
    if jax.default_backend() != "cpu":
        return []
    floors, used = case.floors, {c.name: c.temporary_bytes or 0 for c in contestants}
    ours, limit = used[contestants[0].name], case.memory(used) if case.memory else math.inf
    too_large = f"{case.name} uses {ours / 1e6:.1f} MB, and the limit is {limit / 1e6:.1f} MB."
    return [too_large] * (ours > limit) + [
        f"{case.name} is {time / seconds[0]:.2f}x {c.name}, and the floor is {floors[c.name]:.3g}x."
        for c, time in zip(contestants, seconds, strict=True)
        if time / seconds[0] < floors.get(c.name, 0)
    ]


def _line(work: str, library: str, *figures: str) -> str:
    return f"| {work:50} | {library:14} | {' | '.join(f'{figure:>12}' for figure in figures)} |"
