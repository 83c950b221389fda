"""Optimizers, as optax transforms."""

from fnops.tree import exclude as exclude
from fnops.tree import include as include
from optim._lamb import LambState as LambState
from optim._lamb import lamb as lamb
