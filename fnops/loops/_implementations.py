"""What each implementation factors, and which code clips the factors."""

import functools
from collections.abc import Callable
from typing import TypeVar

from fnops._tuning.choice import local_implementation, tuned
from fnops.loops._example_grad import ExampleGrad
from fnops.loops._gpu import ghost_clipping as gpu_ghost_clipping
from fnops.loops.factoring import _ghost_clipping as ghost_clipping
from fnops.loops.factoring._factors import GhostClipping
from fnops.loops.factoring._plan import CostModel, Plan, make_plans

R = TypeVar("R")

COST_MODELS = {
    "reference": CostModel(multiplies_per_entry=0, chunk_bytes=2**26),
    "cpu": CostModel(multiplies_per_entry=64, chunk_bytes=2**26),
    "gpu": CostModel(multiplies_per_entry=400, chunk_bytes=2**30, keeps_bfloat16=True),
}
_GHOST_CLIPPING = {
    "reference": None,
    "cpu": GhostClipping(ghost_clipping.norms, ghost_clipping.clip),
    "gpu": GhostClipping(gpu_ghost_clipping.norms, gpu_ghost_clipping.clip),
}


def with_plan(
    run: Callable[[Plan, GhostClipping | None], R], value_and_grad: ExampleGrad, batch: tuple
) -> R:
    """Calls `run` with the plan and the ghost clipping of the implementation in force."""
    plans = make_plans(value_and_grad, batch, COST_MODELS)
    versions = {name: functools.partial(run, plans[name], _GHOST_CLIPPING[name]) for name in plans}
    if plans["cpu"].graph.has_effects:  # `tuned` branches, and `vmap` refuses a callback there.
        return versions[local_implementation()]()
    return tuned(versions["reference"], cpu=versions["cpu"], gpu=versions["gpu"])()
