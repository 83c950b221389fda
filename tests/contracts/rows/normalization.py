import functools

import numpy as np

from tests.contracts.rows.row import BIAS, EPS, IMAGES, KEEP, MATRIX, MEAN, SCALE, VARIANCE, Row
from tests.support import normal

Centred = functools.partial(Row, cancels=True)

ROWS = [
    Row(
        "fnops.moments",
        lambda ops, x, **k: ops.moments(x, (0, 2), where=KEEP, **k),
        (IMAGES,),
        dtypes=("wide", "wide"),
        smooth=2,
        across=(False, False),
    ),
    Centred(
        "fnops.batch_norm training",
        lambda ops, x, s, b, **k: ops.batch_norm(x, (MEAN, VARIANCE), s, b, training=True, **k),
        (IMAGES, SCALE, BIAS),
        dtypes=("same", "float32", "float32"),
        scalars={**EPS, "decay": (0.9, 0.5)},
        across=(True, False, False),
    ),
    Centred(
        "fnops.batch_norm inference",
        lambda ops, x, m, v, s, **k: ops.batch_norm(x, (m, v), s, training=False, **k)[0],
        (IMAGES, MEAN, VARIANCE, SCALE),
        scalars=EPS,
    ),
    Row(
        "fnops.fold_batch_norm",
        lambda ops, s, m, v, **k: ops.fold_batch_norm((m, v), s, m, **k),
        (normal(8), normal(8, seed=1), 1 + normal(8, seed=2) ** 2),
        dtypes=("wide", "wide"),
        scalars=EPS,
        smooth=2,
        batched=3,
    ),
    Centred(
        "fnops.layer_norm",
        lambda ops, *x, **k: ops.layer_norm(*x, **k),
        (MATRIX, normal(5), normal(5, seed=1)),
        scalars=EPS,
    ),
    Centred(
        "fnops.layer_norm split",
        lambda ops, x, s, **k: ops.layer_norm(x, s, axis=0, **k),
        (MATRIX, normal(8)),
        batched=2,
        across=(True,),
    ),
    Row(
        "fnops.rms_norm",
        lambda ops, x, s, **k: ops.rms_norm(x, s, axis=0, where=KEEP, **k),
        (IMAGES, normal(4)),
        scalars=EPS,
        batched=2,
        across=(True,),
    ),
    Centred(
        "fnops.group_norm",
        lambda ops, x, s, b, **k: ops.group_norm(x, 2, s, b, channel_axis=2, **k),
        (IMAGES, normal(4), normal(4, seed=1)),
        scalars=EPS,
    ),
    Centred(
        "fnops.instance_norm",
        lambda ops, *x, **k: ops.instance_norm(*x, where=KEEP, **k),
        (IMAGES, SCALE, BIAS),
        scalars=EPS,
    ),
    Row(
        "fnops.local_response_norm",
        lambda ops, x, **k: ops.local_response_norm(x, 4, **k),
        (MATRIX,),
        scalars={"alpha": (0.5, 1.0), "beta": (0.75, 0.5), "k": (1.0, 2.0)},
    ),
    Row("fnops.weight_norm", lambda ops, *x: ops.weight_norm(*x), (IMAGES, SCALE)),
    Row(
        "fnops.weight_norm_init",
        lambda ops, x, **k: ops.weight_norm_init(x, **k),
        (MATRIX,),
        dtypes=("wide", "wide"),
        scalars={"scale": (0.5, 2.0), **EPS},
        smooth=2,
    ),
    Row(
        # The iteration carries no gradient, so finite differences agree only once it has converged,
        # and only to first order.
        "fnops.spectral_norm",
        lambda ops, w: ops.spectral_norm(w, np.ones(5, np.float32), steps=30),
        (1 + MATRIX,),
        dtypes=("same", "float32"),
        true_curvature=False,
    ),
]
