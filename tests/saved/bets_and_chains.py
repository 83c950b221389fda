"""A run of coin betting and one of `sample_chains`, which can be saved half way and resumed.

The folder `format_1_bets_and_chains` never changes. It was written by:
python -m tests.saved.bets_and_chains FOLDER
"""

import pickle
import sys
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from flax import serialization

import optim
from tests.optim.support import GRADIENTS, KEY, PARAMS, SCHEDULE, run
from tests.saved.runs import save

FORMATS = ("flax", "orbax", "pickle")


def loss(params, batch):
    return sum(((w - batch.mean()) ** 2).sum() for w in jax.tree.leaves(params))


def half(everything=None):
    everything = everything or {"params": PARAMS, "bets": None, "chains": None}
    optimizer = optim.recursive_coin_betting()
    params, bets = run(optimizer, everything["params"], GRADIENTS, everything["bets"])
    options = {"num_samples": 3, "num_chains": 2, "burn_in": 2, "thin": 4, "batch_size": 2}
    sampler, data = optim.sghmc(SCHEDULE, key=KEY), GRADIENTS["bias"]
    _, chains = optim.sample_chains(
        loss,
        PARAMS,
        sampler,
        data,
        key=KEY,
        return_state=True,
        resume=everything["chains"],
        **options,
    )
    return {"params": params, "bets": bets, "chains": chains}


def restore(folder, name, like):
    if name == "pickle":
        return pickle.loads((folder / "states.pickle").read_bytes())
    if name == "flax":
        return serialization.from_bytes(like, (folder / "flax.msgpack").read_bytes())
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(folder.resolve() / "orbax", like)


if __name__ == "__main__":
    folder, middle = Path(sys.argv[1]), jax.device_get(half())
    folder.mkdir()
    save(folder, middle)
    (folder / "states.pickle").write_bytes(pickle.dumps(middle))
    (folder / "end.msgpack").write_bytes(serialization.to_bytes(half(middle)))
