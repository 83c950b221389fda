"""Norms, sums, paths and selectors over pytrees."""

from fnops._core.trees.paths import paths
from fnops.tree._norms import clip_by_norm, kinetic_energy, norm, rms, size
from fnops.tree._selectors import Selector, exclude, include
from fnops.tree._sums import add_n, weighted_sum

__all__ = [
    "Selector",
    "add_n",
    "clip_by_norm",
    "exclude",
    "include",
    "kinetic_energy",
    "norm",
    "paths",
    "rms",
    "size",
    "weighted_sum",
]
