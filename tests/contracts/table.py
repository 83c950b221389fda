"""The contract table: at least one row for every public op."""

import types

import fnops
from tests.contracts.rows import loops, losses, normalization, norms, optimizers, pooling
from tests.reference import loops as true_loops
from tests.reference import losses as true_losses
from tests.reference import normalization as true_normalization
from tests.reference import norms as true_norms
from tests.reference import pooling as true_pooling

ROWS = [
    row
    for family in (pooling, normalization, norms, losses, loops, optimizers)
    for row in family.ROWS
]

PRODUCT = types.SimpleNamespace(**vars(fnops), steps=optimizers.our_steps)
REFERENCE = types.SimpleNamespace(
    **vars(true_pooling)
    | vars(true_normalization)
    | vars(true_norms)
    | vars(true_losses)
    | vars(true_loops),
    steps=optimizers.true_steps,
)

# Public names that are not functions of arrays. Each has tests of its own.
NOT_OPS = {
    "fnops.ClipInfo",
    "fnops.RunningStats",
    "fnops.per_example_plan",
    "fnops.tree.Selector",
    "fnops.tree.exclude",
    "fnops.tree.include",
    "fnops.tree.paths",
    "fnops.tree.size",
    "optim.AdamaxClipState",
    "optim.LambState",
    "optim.LangevinState",
    "optim.LarsState",
    "optim.MasterWeightsState",
    "optim.PsgldState",
    "optim.SghmcState",
    "optim.TrustRatioState",
    "optim.describe",
    "optim.reseed",
    "optim.sample_chains",
    "optim.trust_ratios",
    "optim.exclude",
    "optim.include",
}
