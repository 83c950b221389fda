"""A large window as a chain of small ones.

Sums and maxima may be taken in stages. Each stage here works on positions that vary faster, in
row-major order, than those of the next, so a tie still goes to the first element.
"""

import math

from fnops.pooling._tiles import as_single_tile
from fnops.pooling._window import Window, WindowDim, tap_count

MAX_TAPS = 27  # The most that one loop unrolls. Beyond it, compile time outweighs the gain.


def passes(window: Window) -> list[Window]:
    """Windows that, applied in order, act as `window`. Only a prime size may exceed `MAX_TAPS`."""
    window = tuple(map(as_single_tile, window))
    if tap_count(window) <= MAX_TAPS:
        return [window]
    return [(part,) for dim in reversed(window) for part in _factorize(dim)]


def _factorize(dim: WindowDim) -> list[WindowDim]:
    """Splits `size = inner * outer` taps into blocks of `inner` taps, and `outer` such blocks."""
    if dim.size <= MAX_TAPS or dim.dilation > dim.length:
        return [dim]
    inner = max(n for n in range(1, math.isqrt(dim.size) + 1) if dim.size % n == 0)
    if inner == 1:
        # A single window that reaches the end of the input loses nothing by one more tap.
        can_grow = dim.outputs == 1 and dim.overhang >= 0
        return _factorize(dim._replace(size=dim.size + 1)) if can_grow else [dim]
    outer, block = dim.size // inner, inner * dim.dilation
    # The first pass starts a block every `step` positions.
    step = block if dim.outputs == 1 else math.gcd(block, dim.stride)

    # Blocks that hold only padding are skipped. They become the padding of the second pass.
    first = max(0, -(((inner - 1) * dim.dilation - dim.low) // step))
    last_needed = ((dim.outputs - 1) * dim.stride + (outer - 1) * block) // step
    count = min(last_needed, (dim.low + dim.length - 1) // step) - first + 1
    blocks = dim._replace(size=inner, stride=step, low=dim.low - first * step, outputs=count)
    stride = 1 if dim.outputs == 1 else dim.stride // step
    rest = dim._replace(length=count, size=outer, stride=stride, dilation=block // step, low=first)
    return _factorize(as_single_tile(blocks)) + _factorize(as_single_tile(rest))
