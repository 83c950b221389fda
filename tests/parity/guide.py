"""The lines of docs/porting.md that are evaluated as they stand, and the values of their names."""

import re
from pathlib import Path

import numpy as np

from tests.parity.fixtures import data, loss_inputs

PAGE = (Path(__file__).parents[2] / "docs/porting.md").read_text()
_CALL = r"(?:F\.(?:\w*(?:loss|entropy)\w*|kl_div|avg_pool\dd|pairwise_distance)|torch\.cdist)\(.*?"

# PyTorch's call, and ours: an expression, followed by any assignments that it needs.
LINES = {
    theirs: re.findall(r"`(.+?)`", ours)
    for theirs, ours in re.findall(rf"^\| `({_CALL})` \| (`.+?) \|", PAGE, re.MULTILINE)
}
# PyTorch's call, its value, our call and its value.
DIFFERENCES = re.findall(rf"^\| `({_CALL})` \| ([-\w]+) \| `(.+?)` \| (\S+) \|", PAGE, re.MULTILINE)


def _shares(seed):
    """Numbers from 0 to 1. Their rows do not sum to 1, as in PyTorch's own samples."""
    return 1 / (1 + np.exp(data(6, 5, seed=seed)))


_D = loss_inputs()
NUMBERS = {"m": 0.25, "C": 5, "T": 7, "S": 3}
DIFFERENTIATED = {
    "x": _D.x,
    "y": np.where(_D.z > 1, _D.x, _D.y),  # Some coordinates agree.
    "z": _D.z,
    "u": data(6, seed=5),
    "v": data(6, seed=6),
    "probs": _shares(7),
    "targets": _shares(8),
    "log_probs": np.log(_shares(7)),
    "log_targets": np.log(_shares(8)),
    "var": _shares(9) ** 2,  # Some are below the guide's `eps`.
    "rates": 3 * _shares(10),
    "W": data(5, 5, seed=11),
    "b": data(5, seed=12),
    "heads": data(5, 2, 5, seed=13),
    "logits": data(7, 4, 5, seed=14),
    "images": data(2, 2, 6, 5, seed=15),
}
FIXED = {
    "one": np.ones(1, "f4"),
    "w": _D.per_class,
    "weights": 3 * _shares(16),
    "counts": np.round(2 * _D.z**2),
    "signs": np.float32([1, -1, -1, 1, -1, -1]),
    "ids": np.array(_D.some_ignored),
    "labels": np.array(_D.ids),
    "head_labels": np.arange(12).reshape(6, 2) % 5,
    # These have a repeated id, ids after the end, no id at all, and every id.
    "lists": np.array(
        [
            [3, 0, -1, 1, 2],
            [1, 1, 4, -1, -1],
            [-1, 2, 0, 0, 0],
            [0, 1, 2, 3, 4],
            [2, -1, -1, -1, -1],
            [4, 2, 3, 3, -1],
        ]
    ),
    "texts": np.array([[1, 2, 3], [2, 2, 1], [3, 1, 1], [1, 1, 1]]),
    "text_lengths": np.array([3, 3, 1, 0]),
    "lengths": np.array([7, 6, 4, 5]),
}


def differentiated_in(call):
    """The arrays that PyTorch's `call` reads, and whose gradients are compared."""
    names = compile(call, "porting.md", "eval").co_names
    return {name: x for name, x in DIFFERENTIATED.items() if name in names}
