"""The optimizers on 1,000 small leaves, for their compile times."""

from benchmarks.optimizers import many_leaves

cases = many_leaves
