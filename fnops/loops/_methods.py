"""How each implementation finds the norms and the clipped sum of per-example gradients."""

import functools
from collections.abc import Callable
from typing import TypeVar

from fnops._tuning.choice import tuned
from fnops.loops._gpu import clipping as on_gpu
from fnops.loops.factoring import _careful
from fnops.loops.factoring._plan import Method

R = TypeVar("R")

METHODS = {
    "reference": Method(0, 2**26, False, _careful.norms, _careful.clip),
    "cpu": Method(64, 2**26, False, _careful.norms, _careful.clip),
    "gpu": Method(400, 2**30, True, on_gpu.norms, on_gpu.clip),
}


def by_method(run: Callable[[Method], R]) -> R:
    """`run` with the method of the implementation in force."""
    reference, cpu, gpu = (functools.partial(run, METHODS[n]) for n in ("reference", "cpu", "gpu"))
    return tuned(reference, cpu=cpu, gpu=gpu)()
