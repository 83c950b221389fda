"""Loops over examples: `vmap` with bounded memory, and per-example gradients."""

from fnops.loops._clipping import ClipInfo, clipped_grad, per_example_grad_norm
from fnops.loops._gradients import per_example_grad, per_example_plan
from fnops.loops._jacobians import batch_jacobian, jacobian
from fnops.loops._maps import pfor, vectorized_map

__all__ = [
    "ClipInfo",
    "batch_jacobian",
    "clipped_grad",
    "jacobian",
    "per_example_grad",
    "per_example_grad_norm",
    "per_example_plan",
    "pfor",
    "vectorized_map",
]
