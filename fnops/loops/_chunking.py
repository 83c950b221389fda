"""The `chunk_size` and `memory_limit` arguments, and what happens if one example does not fit."""

import numbers
import warnings
from typing import Any, NamedTuple

from fnops._core.arguments import checked_chunk_size
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.memory import default_memory_limit
from fnops.loops.factoring._plan import Plan
from fnops.loops.factoring._schedule import Schedule, choose_schedule


class Chunking(NamedTuple):
    chunk_size: int | None
    memory_limit: float | None

    @classmethod
    def checked(cls, chunk_size: Any, memory_limit: Any) -> "Chunking":
        if memory_limit is not None:
            if isinstance(memory_limit, bool) or not isinstance(memory_limit, numbers.Real):
                raise ArgumentTypeError(
                    f"`memory_limit` is {memory_limit!r}; pass a number of bytes, such as 4e9"
                )
            if not (memory_limit := float(memory_limit)) > 0:
                raise ArgumentError(f"`memory_limit` is {memory_limit:g}; pass more than 0 bytes")
        return cls(checked_chunk_size(chunk_size), memory_limit)

    @property
    def limit(self) -> float:
        return self.memory_limit or default_memory_limit()

    def schedule(self, plans: list[Plan], batch: tuple, *, sums: bool) -> Schedule:
        return choose_schedule(plans, batch, self.chunk_size, self.limit, sums=sums)

    def check_fits(self, name: str, schedule: Schedule) -> None:
        """Past the default limit, the op called `name` only warns, since it may well run."""
        if self.chunk_size is not None or schedule.nbytes <= self.limit:
            return
        needs = f"one example needs about {schedule.nbytes:,} bytes of temporary memory"
        advice = (
            "raise `memory_limit`, or try shorter examples or `checkpoint` on the model's layers"
        )
        if self.memory_limit is not None:
            raise ArgumentError(f"{needs}, and `memory_limit` is {self.limit:,.0f}; {advice}")
        warnings.warn(
            f"{name}: {needs}, which is over the default limit of {self.limit:,}, so the program "
            f"takes as little as it can; {advice}",
            RuntimeWarning,
            stacklevel=1,
        )
