"""How many classes, or how many tokens, a block of logits has."""

import math
from typing import NamedTuple

from fnops._core.shapes import is_larger
from fnops.losses._head import Head

_MAX_CLASSES = 8192
_MIN_BLOCKS = 16
_ALIGNMENT = 128  # Matrix products are slow unless their sizes are multiples of this.
_TARGET_TOKEN_BLOCKS = 8
_TOKEN_ALIGNMENT = 8


class BlockSize(NamedTuple):
    total: int  # Classes, on all shards together.
    least: int = 1  # Classes on each shard.

    def per_shard(self, num_shards: int) -> int:
        return max(self.total // num_shards, self.least)


class BlockLimits(NamedTuple):
    max_logits: int  # A block holds no more, unless that leaves it under `min_classes`.
    min_classes: int  # With fewer, its matrix products are slow.
    min_tokens: int  # With fewer, adding to the kernel's gradient takes longer than the product.

    def block_size(self, head: Head, chunk_size: int | None = None) -> BlockSize:
        num_tokens, num_classes = math.prod(head.hidden.shape[:-1]), head.kernel.shape[1]
        if chunk_size is not None:
            return BlockSize(min(chunk_size, num_classes))
        that_fit = self.max_logits // num_tokens if is_larger(num_tokens, 0) else 0
        largest = max(min(that_fit, num_classes // _MIN_BLOCKS, _MAX_CLASSES), self.min_classes)
        # Of the aligned sizes near the largest, take the one whose last block overlaps least.
        multiples = largest // _ALIGNMENT
        sizes = [_ALIGNMENT * k for k in range(multiples, multiples * 3 // 4, -1)]
        size = min(num_classes, min(sizes, key=lambda size: -num_classes % size))
        return BlockSize(size, least=min(size, self.min_classes))

    def token_blocks(self, heads: tuple[Head, ...]) -> tuple[int, int]:
        """The number of blocks of tokens, and the number of tokens in each."""
        num_tokens, num_classes = len(heads[0].hidden), heads[0].kernel.shape[1]
        largest = 2 * max(self.min_tokens, self.max_logits // num_classes) // len(heads)
        target = min(max(_ceil_div(num_tokens, _TARGET_TOKEN_BLOCKS), self.min_tokens), largest)
        num_blocks = _ceil_div(num_tokens, target)
        return num_blocks, _TOKEN_ALIGNMENT * _ceil_div(num_tokens, _TOKEN_ALIGNMENT * num_blocks)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


# A CPU's block fits in its cache. A GPU's keeps the tensor cores busy between launches.
CPU_LIMITS = BlockLimits(max_logits=5 * 2**20, min_classes=256, min_tokens=384)
GPU_LIMITS = BlockLimits(max_logits=2**27, min_classes=1024, min_tokens=1024)
