"""Norms, sums, paths and selectors over pytrees."""

from fnops.tree._norms import clip_by_norm as clip_by_norm
from fnops.tree._norms import kinetic_energy as kinetic_energy
from fnops.tree._norms import norm as norm
from fnops.tree._norms import rms as rms
from fnops.tree._norms import size as size
from fnops.tree._paths import paths as paths
from fnops.tree._selectors import Selector as Selector
from fnops.tree._selectors import exclude as exclude
from fnops.tree._selectors import include as include
from fnops.tree._sums import add_n as add_n
from fnops.tree._sums import weighted_sum as weighted_sum
