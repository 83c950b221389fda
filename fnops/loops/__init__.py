"""Loops over examples: `vmap` with bounded memory, and per-example gradients."""

from fnops.loops._clipping import ClipInfo as ClipInfo
from fnops.loops._clipping import clipped_grad as clipped_grad
from fnops.loops._clipping import per_example_grad_norm as per_example_grad_norm
from fnops.loops._gradients import per_example_grad as per_example_grad
from fnops.loops._gradients import per_example_plan as per_example_plan
from fnops.loops._jacobians import batch_jacobian as batch_jacobian
from fnops.loops._jacobians import jacobian as jacobian
from fnops.loops._maps import pfor as pfor
from fnops.loops._maps import vectorized_map as vectorized_map
