"""What a compiled program sends between devices."""

import math
import re
from typing import NamedTuple

KINDS = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"


class Collective(NamedTuple):
    kind: str
    bytes: int  # Of its result on one device, times the trips of the loops around it.


def collectives(compiled):
    """Every collective of a program from `jit(...).lower(...).compile()`."""
    bodies = dict(
        re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*{\n(.*?)^}", compiled.as_text(), re.M | re.S)
    )

    def within(name, trips):
        for line in bodies[name].splitlines():
            if found := re.search(rf" = (.*?) ({KINDS})(?:-done)?\(", line):
                yield Collective(found[2], trips * _bytes(found[1]))
                continue
            count = re.search(r'known_trip_count":{"n":"(\d+)"', line)
            for called in set(re.findall(r"%([\w.-]+)", line.partition(" = ")[2])) & bodies.keys():
                yield from within(called, trips * (int(count[1]) if count else 1))

    return list(within(list(bodies)[-1], 1))


def moved(compiled):
    """The bytes of all collectives that move data, rather than add it up."""
    return sum(c.bytes for c in collectives(compiled) if "reduce" not in c.kind)


def _bytes(shapes):
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shapes)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(","))))
        for bits, sizes in arrays
    )
