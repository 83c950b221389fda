"""A large window as a chain of small ones.

Sums and maxima may be taken in stages. Each stage here works on positions that vary faster, in
row-major order, than those of the next, so a tie still goes to the first element.
"""

import math

from fnops.pooling._window import Slide, Window, tap_count

MAX_TAPS = 27  # Unrolled in one loop. Beyond this, compile time outweighs the gain.


def passes(window: Window) -> list[Window]:
    """Windows that, applied in order, act as `window`. Only a prime size may exceed `MAX_TAPS`."""
    window = tuple(map(tidied, window))
    if tap_count(window) <= MAX_TAPS:
        return [window]
    return [(part,) for slide in reversed(window) for part in _factors(slide)]


def tidied(slide: Slide) -> Slide:
    """A lone window has no use for its stride, and is cheapest as a single tile."""
    return slide._replace(stride=max(slide.span, slide.length)) if slide.outputs == 1 else slide


def _factors(slide: Slide) -> list[Slide]:
    """Splits `size = inner * outer` taps into blocks of `inner` taps, and `outer` such blocks."""
    if slide.size <= MAX_TAPS or slide.dilation > slide.length:
        return [slide]
    inner = max(n for n in range(1, math.isqrt(slide.size) + 1) if slide.size % n == 0)
    if inner == 1:
        # A lone window that reaches the end of the input loses nothing by one more tap.
        can_grow = slide.outputs == 1 and slide.overhang >= 0
        return _factors(slide._replace(size=slide.size + 1)) if can_grow else [slide]
    outer, block = slide.size // inner, inner * slide.dilation
    step = block if slide.outputs == 1 else math.gcd(block, slide.stride)  # Between blocks.

    # Blocks of nothing but padding are left to the second pass, as its padding.
    first = max(0, -(((inner - 1) * slide.dilation - slide.low) // step))
    last_needed = ((slide.outputs - 1) * slide.stride + (outer - 1) * block) // step
    count = min(last_needed, (slide.low + slide.length - 1) // step) - first + 1
    blocks = slide._replace(size=inner, stride=step, low=slide.low - first * step, outputs=count)
    stride = 1 if slide.outputs == 1 else slide.stride // step
    rest = slide._replace(
        length=count, size=outer, stride=stride, dilation=block // step, low=first
    )
    return _factors(tidied(blocks)) + _factors(tidied(rest))
