"""How each implementation finds the norms and the clipped sum of per-example gradients."""

import functools
from collections.abc import Callable
from typing import TypeVar

from fnops._tuning.choice import local_implementation, tuned
from fnops.loops._gpu import clipping as on_gpu
from fnops.loops.factoring import _careful
from fnops.loops.factoring._plan import Method, Plan

R = TypeVar("R")

METHODS = {
    "reference": Method(0, 2**26, False, _careful.norms, _careful.clip),
    "cpu": Method(64, 2**26, False, _careful.norms, _careful.clip),
    "gpu": Method(400, 2**30, True, on_gpu.norms, on_gpu.clip),
}


def with_plan(run: Callable[[Plan], R], gradient: Callable[[tuple], tuple], batch: tuple) -> R:
    """`run` with the plan of the implementation in force."""
    plans = dict(zip(METHODS, Plan.each(gradient, batch, METHODS.values()), strict=True))
    if plans["cpu"].graph.has_effects:  # `vmap` refuses a callback inside a branch.
        return run(plans[local_implementation()])
    reference, cpu, gpu = (functools.partial(run, plans[n]) for n in ("reference", "cpu", "gpu"))
    return tuned(reference, cpu=cpu, gpu=gpu)()
