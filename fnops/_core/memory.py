"""Refusing work that cannot fit in memory, where the system would otherwise swap or kill it."""

import math
import os
from collections.abc import Collection
from typing import Any

import jax

from fnops._core.errors import ArgumentError


def host_bytes() -> float:
    """The machine's memory, or infinity if the system does not say."""
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, OSError, ValueError):
        return math.inf


def device_bytes(devices: Collection[Any]) -> float:
    """The total memory of these devices. The CPU devices of one process share the host's memory."""
    local = [device for device in devices if device in device.client.local_devices()]
    if not local:
        return math.inf
    if local[0].platform == "cpu":
        return host_bytes() * len({device.process_index for device in devices})
    return (local[0].memory_stats() or {}).get("bytes_limit", math.inf) * len(devices)


def default_memory_limit() -> int:
    """A quarter of the memory of the default device if it reports that, and otherwise 2 GB."""
    reported = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return reported // 4 if reported else 2 * 10**9


def check_fits(what: str, needed: int, available: float, fix: str) -> None:
    """Raises an error that ends with the advice `fix`, if `what` needs too many bytes."""
    if needed > available:
        raise ArgumentError(
            f"{what} would take {needed:,} bytes of memory, and there are {available:,}; {fix}"
        )
