"""Paths and selectors over pytrees."""

from fnops.tree._paths import paths as paths
from fnops.tree._selectors import Selector as Selector
from fnops.tree._selectors import exclude as exclude
from fnops.tree._selectors import include as include
