"""Runs fnops and its peers in turn, after checking that their results agree."""

import argparse
import importlib
import sys

from benchmarks import report
from benchmarks.harness import check_agreement, measure, steady_allocator

FAMILIES = (
    "training",
    "pooling",
    "normalization",
    "scaling",
    "losses",
    "heads",
    "norms",
    "optimizers",
    "clipping",
    "private_training",
    "distributions",
    "posteriors",
    "modeling",
)
ON_REQUEST = ("many_leaves",)  # Mostly compiling, for several minutes.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "families", nargs="*", help=f"default: {' '.join(FAMILIES)}; also: {' '.join(ON_REQUEST)}"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="cases whose name holds TEXT")
    parser.add_argument("--rounds", type=int, default=5, help="turns per contestant (default: 5)")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a floor is missed")
    args = parser.parse_args()
    if unknown := set(args.families) - {*FAMILIES, *ON_REQUEST}:
        parser.error(
            f"unknown family {', '.join(unknown)}; choose from {', '.join(FAMILIES + ON_REQUEST)}"
        )
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    steady_allocator()
    print(report.machine())
    missed = []
    for family in args.families or FAMILIES:
        print(report.heading(family))
        for case in importlib.import_module(f"benchmarks.{family}").cases():
            if args.only.lower() in case.name.lower():
                contestants = case.build()
                check_agreement(case, contestants)
                seconds = measure(contestants, args.rounds)
                print(report.rows(case, contestants, seconds), flush=True)
                missed += report.missed_floors(case, contestants, seconds)
    print("\n" + ("\n".join(f"Missed: {line}" for line in missed) or "No floor was missed."))
    sys.exit(args.strict and bool(missed))


if __name__ == "__main__":
    main()
