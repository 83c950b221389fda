"""The contract table: at least one row for every public op."""

import dataclasses
import re
import types

import fnops
from tests.contracts.rows import (
    distributions,
    loops,
    losses,
    modeling,
    normalization,
    norms,
    optimizers,
    pooling,
)
from tests.distributions.families import FORMS
from tests.reference import distributions as true_distributions
from tests.reference import loops as true_loops
from tests.reference import losses as true_losses
from tests.reference import modeling as true_modeling
from tests.reference import normalization as true_normalization
from tests.reference import norms as true_norms
from tests.reference import pooling as true_pooling

# Rows whose GPU code has derivative rules, branches or loops of its own.
GPU_ROWS = r"lp_pool|avg_pool$|(layer|rms)_norm|softmax_cross|clipped_grad|grad_norm|optim\.sgld"

ROWS = [
    row
    for family in (
        pooling,
        normalization,
        norms,
        losses,
        loops,
        distributions,
        modeling,
        optimizers,
    )
    for row in family.ROWS
]


def _under(implementation, row):
    def call(*arguments, **options):
        with fnops.implementation(implementation):
            return row.call(*arguments, **options)

    return dataclasses.replace(row, name=f"{row.name} {implementation}", call=call, extended=True)


ROWS += [_under("gpu", row) for row in ROWS if re.search(GPU_ROWS, row.name)]
ROWS.append(_under("gpu", losses.MANY_TOKENS))

PRODUCT = types.SimpleNamespace(**vars(fnops), steps=optimizers.our_steps)
REFERENCE = types.SimpleNamespace(
    **vars(true_pooling)
    | vars(true_normalization)
    | vars(true_norms)
    | vars(true_losses)
    | vars(true_loops)
    | vars(true_modeling),
    distributions=true_distributions.distributions,
    steps=optimizers.true_steps,
)

# Public names that are not functions of arrays. Each has tests of its own.
NOT_OPS = {
    *(f"fnops.distributions.{form.name}" for form in FORMS),  # Each calls its function.
    "fnops.distributions.Distribution",
    "fnops.distributions.Sharded",
    "fnops.distributions.register_kl",
    "fnops.distributions.register_log_prob_ratio",
    "fnops.distributions.sharded_log_prob",
    "fnops.bijectors.Bijector",
    "fnops.bijectors.Chain",
    "fnops.bijectors.Inverse",
    "fnops.ClipInfo",
    "fnops.RunningStats",
    "fnops.implementation",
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
