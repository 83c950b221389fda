"""What each implementation factors, and which code clips the factors."""

from collections.abc import Callable
from typing import TypeVar

from fnops._core.config import IMPLEMENTATION
from fnops._tuning.choice import local_implementation, tuned
from fnops.loops._cpu import sums as cpu_sums
from fnops.loops._cpu.convolution import in_channels_last
from fnops.loops._gpu import ghost_clipping as gpu_ghost_clipping
from fnops.loops._materialized import weighted_sum
from fnops.loops.factoring import _ghost_clipping as ghost_clipping
from fnops.loops.factoring._costs import CostModel
from fnops.loops.factoring._factors import GhostClipping
from fnops.loops.factoring._plan import Plan, Trace, make_plans
from fnops.loops.graph._cost import Device
from fnops.loops.graph._inlining import has_side_effects

R = TypeVar("R")

_CPU, _GPU = Device(byte=8, launch=5e4, float_bytes=4), Device(byte=110, launch=7e8)
_COST_MODELS = {
    "reference": CostModel(_CPU, multiplies_per_entry=0),
    "cpu": CostModel(_CPU, multiplies_per_entry=64, factor_copies=2, runs_ahead=True),
    "gpu": CostModel(_GPU, multiplies_per_entry=400, keeps_bfloat16=True),
}
_SUBSTITUTES = {"cpu": {"conv_general_dilated": in_channels_last}}
_GHOST_CLIPPING = {
    "reference": None,
    "cpu": GhostClipping(ghost_clipping.norms, ghost_clipping.sums, cpu_sums.weighted_sum),
    "gpu": GhostClipping(gpu_ghost_clipping.norms, gpu_ghost_clipping.sums, weighted_sum),
}


def with_plan(run: Callable[[list[Plan], GhostClipping | None, bool], R], trace: Trace) -> R:
    """Calls `run(plans, ghost_clipping, is_local)` for the implementation in force.

    Under "auto" that is once for each platform. `is_local` is true for JAX's default backend.
    """
    local = local_implementation()

    def version(name: str) -> Callable[[], R]:
        return lambda: run(plans_for(name, trace), _GHOST_CLIPPING[name], name == local)

    if has_side_effects(trace.jaxpr.effects):  # `tuned` branches, and `vmap` refuses them there.
        return version(local)()
    return tuned(version("reference"), cpu=version("cpu"), gpu=version("gpu"))()


def plans_for(name: str, trace: Trace) -> list[Plan]:
    """Those of one implementation. They know their platform only if `tuned` chooses by that."""
    by_platform = IMPLEMENTATION.value == "auto" and not has_side_effects(trace.jaxpr.effects)
    return make_plans(
        trace, _COST_MODELS[name], name if by_platform else None, _SUBSTITUTES.get(name, {})
    )
