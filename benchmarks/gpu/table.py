"""All the work, by family."""

import argparse

from benchmarks.gpu import (
    bijectors,
    clipping,
    distributions,
    heads,
    layers,
    losses,
    numerics,
    posteriors,
    tails,
    training,
)
from benchmarks.gpu.work import Work

# Each gives its work, with the large sizes divided by its argument.
FAMILIES = {
    "pooling": layers.pooling,
    "normalization": layers.normalization,
    "cross_entropies": losses.cross_entropies,
    "heads": heads.heads,
    "losses": losses.others,
    "optimizers": training.optimizers,
    "many_leaves": training.many_leaves,
    "per_example": training.per_example,
    "private_training": clipping.real_models,
    "numerics": numerics.numerics,
    "log_probs": distributions.log_probs,
    "samplers": distributions.cdfs_and_samplers,
    "tails": tails.tails,
    "posteriors": posteriors.posteriors,
    "bijectors": bijectors.bijectors,
}


def parser(module: str, description: str | None) -> argparse.ArgumentParser:
    """With the options that both benchmarks have."""

    def family(name: str) -> str:
        if name not in FAMILIES:
            raise argparse.ArgumentTypeError(
                f"unknown family {name}; choose from {' '.join(FAMILIES)}"
            )
        return name

    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks.gpu.{module}", description=description
    )
    parser.add_argument("families", nargs="*", type=family, help=f"default: {' '.join(FAMILIES)}")
    parser.add_argument("--only", default="", metavar="TEXT", help="work whose name holds TEXT")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a floor is missed")
    return parser


def chosen(
    parser: argparse.ArgumentParser, args: argparse.Namespace, shrink: int = 1
) -> list[Work]:
    works = (work for family in args.families or FAMILIES for work in FAMILIES[family](shrink))
    if not (works := [work for work in works if args.only.lower() in work.name.lower()]):
        parser.error(f"no work has {args.only!r} in its name")
    return works
