"""The engine for a loss on heads' logits that never holds all of them.

A loss is a `formula(summarize, operands)`, as `_statistics/` explains. Two loops can run it:

- `class_blocks.py` takes blocks of classes. It suits every platform, reduction and mesh.
- `token_blocks.py` takes blocks of tokens. It computes the logits once, but needs a reduction.
"""
