"""Prices every op on a model of an H100, beside its peer. It needs no GPU, and measures nothing."""

import sys
from collections.abc import Iterator, Sequence

import jax

from benchmarks.gpu import table
from benchmarks.gpu.h100 import Cost, compile_for_h100, cost
from benchmarks.gpu.work import Program, Work

HEADING = """\
| Work | Peer | Kernels | MB moved | Syncs | Temporary MB | Modelled ms | Speed-up | Floor |
|---|---|--:|--:|--:|--:|--:|--:|--:|"""


def main() -> None:
    parser = table.parser("cost", __doc__)
    parser.add_argument("--kernels", action="store_true", help="also list each program's kernels")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    works = table.chosen(parser, args)
    print(
        f"Modelled for an H100, on jax {jax.__version__}. Cells are ours / the peers'.\n\n{HEADING}"
    )
    missed = []
    for work in works:
        costs = [_priced(program, args.kernels) for program in work.programs.values()]
        print(_row(work, costs), flush=True)
        missed += [f"Missed: {work.name} {how}." for how in _misses(work, costs)]
    print("\n" + ("\n".join(missed) or "No floor was missed."))
    sys.exit(args.strict and bool(missed))


def _priced(program: Program, show: bool) -> Cost:
    shapes, donated = jax.eval_shape(program.arguments), (0,) if program.donates else ()
    if show:
        print()
    return cost(compile_for_h100(program.function, *shapes, donate_argnums=donated), show)


def _row(work: Work, costs: Sequence[Cost]) -> str:
    columns = zip(zip(*costs, strict=True), (",", ",.0f", ",", ",.0f", ".3f"), strict=True)
    cells = [" / ".join(format(figure, style) for figure in column) for column, style in columns]
    ratios = " / ".join(f"{peer.modelled_ms / costs[0].modelled_ms:.2f}x" for peer in costs[1:])
    floor = f"{work.floor:.2g}x" if work.floor else ""
    return (
        f"| {' | '.join([work.name, ' / '.join(list(work.programs)[1:]), *cells, ratios, floor])} |"
    )


def _misses(work: Work, costs: Sequence[Cost]) -> Iterator[str]:
    ours, peer = costs[0], costs[min(1, len(costs) - 1)]
    if work.floor and (ratio := peer.modelled_ms / ours.modelled_ms) < work.floor:
        yield f"is {ratio:.3f}x its peer, and the floor is {work.floor:.2g}x"
    if work.memory_floor and ours.temporary_mb * work.memory_floor > peer.temporary_mb:
        yield f"holds over {1 / work.memory_floor:.2g} times its peer's memory"
    if work.fewer_kernels and ours.kernels >= peer.kernels:
        yield f"launches {ours.kernels} kernels, and its peer {peer.kernels}"
    if work.most_kernels and ours.kernels > work.most_kernels:
        yield f"launches {ours.kernels} kernels, and the limit is {work.most_kernels}"


if __name__ == "__main__":
    main()
