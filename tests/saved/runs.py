"""A run of every optimizer and of batch norm, which can be saved half way and resumed.

The folder `format_1` holds what a release saved, and where the run then ended. It never changes:
every later release must resume it. To resume a folder: python -m tests.saved.runs FROM TO
"""

import sys
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from flax import serialization

import fnops
from tests.optim import support
from tests.optim.support import GRADIENTS, PARAMS, SCHEDULE, run

LIBRARIES = ("flax", "orbax")
# `bets_and_chains.py` saves the others.
OPTIMIZERS = {n: make for n, make in support.OPTIMIZERS.items() if n != "recursive_coin_betting"}


def start():
    states = {
        name: {"params": PARAMS, "state": make(SCHEDULE).init(PARAMS)}
        for name, make in OPTIMIZERS.items()
    }
    return {**states, "running_stats": fnops.RunningStats.init(3)}


@jax.jit(static_argnums=1)
def half(everything, which):
    gradients = jax.tree.map(lambda g: g.reshape(2, -1, *g.shape[1:])[which], GRADIENTS)
    stats = fnops.batch_norm(gradients["bias"], everything["running_stats"], training=True)[1]
    results = {"running_stats": stats}
    for name, make in OPTIMIZERS.items():
        params, state = run(
            make(SCHEDULE), everything[name]["params"], gradients, everything[name]["state"]
        )
        results[name] = {"params": params, "state": state}
    return results


def save(folder, everything):
    (folder / "flax.msgpack").write_bytes(serialization.to_bytes(everything))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder.resolve() / "orbax", everything)


def restore(folder, library):
    if library == "flax":
        return read(folder / "flax.msgpack")
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(folder.resolve() / "orbax", jax.device_put(start()))


def read(path):
    return serialization.from_bytes(start(), path.read_bytes())


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    for library in LIBRARIES:
        end = half(restore(source, library), 1)
        (target / f"{library}_end.msgpack").write_bytes(serialization.to_bytes(end))
