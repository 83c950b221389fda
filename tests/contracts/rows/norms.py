import functools

import numpy as np

from tests.contracts.rows.row import LOGITS, MATRIX, SCALE, Row
from tests.support import normal

Wide = functools.partial(Row, dtypes=("wide",))
CENTRES = np.vstack([normal(4, 5), MATRIX[:2] + normal(2, 5) / 5])  # The last have near neighbours.

ROWS = [
    Wide(
        "fnops.norm",
        lambda ops, x, **k: ops.norm(x, axis=1, **k),
        (MATRIX,),
        scalars={"ord": (3.0, 2.5)},
    ),
    Row("fnops.normalize", lambda ops, x: ops.normalize(x), (MATRIX,)),
    Row(
        "fnops.clip_by_norm",
        lambda ops, x, **k: ops.clip_by_norm(x, axis=1, **k),
        (MATRIX,),
        scalars={"max_norm": (2.1, 1.0)},
    ),
    Wide("fnops.cosine_similarity", lambda ops, *x: ops.cosine_similarity(*x), (MATRIX, normal(5))),
    Wide("fnops.pairwise_distances", lambda ops, *x: ops.pairwise_distances(*x), (MATRIX, CENTRES)),
    Wide(
        "fnops.pairwise_distances of any order",
        lambda ops, *x, **k: ops.pairwise_distances(*x, **k),
        (MATRIX, normal(3, 5, seed=1)),
        scalars={"p": (3.0, 2.5)},
        extended=True,
    ),
    Wide(
        "fnops.safe_sum",
        lambda ops, *x, **k: ops.safe_sum(x, **k),
        (MATRIX, LOGITS),
        scalars={"alt_value": (0.0, 1.0)},
        batched=2,
    ),
    Wide(
        "fnops.tree.norm",
        lambda ops, *x, **k: ops.tree.norm(x, np.inf, **k),
        (MATRIX, SCALE),
        across=(False,),
    ),
    Wide(
        "fnops.tree.rms",
        lambda ops, *x, **k: ops.tree.rms(x, **k),
        (MATRIX, LOGITS),
        batched=2,
        across=(False,),
    ),
    Row(
        "fnops.tree.clip_by_norm",
        lambda ops, *x, **k: ops.tree.clip_by_norm(x, **k),
        (MATRIX, LOGITS),
        dtypes=("same", "same"),
        scalars={"max_norm": (2.0, 100.0)},
        smooth=2,
        batched=2,
        across=(True, True),
    ),
    Wide(
        "fnops.tree.kinetic_energy",
        lambda ops, *x: ops.tree.kinetic_energy(x, chain_ndims=1),
        (MATRIX, normal(8)),
        batched=2,
    ),
    Row(
        "fnops.tree.add_n",
        lambda ops, a, b: ops.tree.add_n([[a], [b]]),
        (MATRIX, LOGITS),
        batched=2,
    ),
    Row(
        "fnops.tree.weighted_sum",
        lambda ops, a, b, w: ops.tree.weighted_sum(w, [[a], [b], [a]]),
        (MATRIX, LOGITS, SCALE),
        batched=2,
    ),
]
