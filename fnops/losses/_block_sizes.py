"""How many classes a block of logits has when the user gives no `chunk_size`."""

import math
from typing import NamedTuple

from fnops._core.shapes import is_larger
from fnops.losses._head import Head

_MAX_CLASSES = 8192
_MIN_BLOCKS = 16
_ALIGNMENT = 128  # Matrix products are slow unless their sizes are multiples of this.


class BlockLimits(NamedTuple):
    max_logits: int  # A block holds no more, unless that leaves it under `min_classes`.
    min_classes: int  # With fewer, its matrix products are slow.

    def block_size(self, head: Head) -> int:
        num_tokens, num_classes = math.prod(head.hidden.shape[:-1]), head.kernel.shape[1]
        that_fit = self.max_logits // num_tokens if is_larger(num_tokens, 0) else 0
        largest = max(min(that_fit, num_classes // _MIN_BLOCKS, _MAX_CLASSES), self.min_classes)
        # Of the aligned sizes near the largest, take the one whose last block overlaps least.
        multiples = largest // _ALIGNMENT
        sizes = [_ALIGNMENT * k for k in range(multiples, multiples * 3 // 4, -1)]
        return min(num_classes, min(sizes, key=lambda size: -num_classes % size))


# A CPU's block fits in its cache. A GPU's keeps the tensor cores busy between launches.
CPU_LIMITS = BlockLimits(max_logits=5 * 2**20, min_classes=256)
GPU_LIMITS = BlockLimits(max_logits=2**27, min_classes=1024)
