import numpy as np

from tests.contracts.rows.row import IMAGES, Row

ROWS = [
    Row(
        "fnops.max_pool",
        lambda ops, x: ops.max_pool(x, (3, 2), (2, 1), "SAME"),
        (IMAGES,),
        integers="int32",
    ),
    Row(
        "fnops.max_pool native",  # A prime size too large to unroll takes XLA's window ops.
        lambda ops, x: ops.max_pool(x, (29,), 7, 3, channel_axis=None),
        (IMAGES.reshape(4, 60),),
        integers="int32",
    ),
    Row(
        "fnops.avg_pool",
        lambda ops, x: ops.avg_pool(x, (3, 2), 2, (1, 0), ceil_mode=True, channel_axis=1),
        (IMAGES,),
    ),
    Row(
        "fnops.avg_pool divisor",
        lambda ops, x, **k: ops.avg_pool(x, (2, 2), 2, (1, 0), **k),
        (IMAGES,),
        scalars={"divisor_override": (3.0, 1.0)},
        extended=True,
    ),
    Row(
        "fnops.min_pool",
        lambda ops, x: ops.min_pool(x, (2, 2), 1, dilation=2),
        (IMAGES,),
        integers="int32",
    ),
    Row(
        "fnops.max_pool_with_indices",
        lambda ops, x: ops.max_pool_with_indices(x, (2, 2), ceil_mode=True),
        (IMAGES,),
        dtypes=("same", "int"),
        integers="int32",
    ),
    Row(
        "fnops.max_unpool",
        lambda ops, y: ops.max_unpool(y, np.arange(240).reshape(4, 5, 4, 3) % 17, (6, 3)),
        (IMAGES,),
        any_batch=False,
    ),
    Row(
        "fnops.lp_pool",
        lambda ops, x, **k: ops.lp_pool(x, (3, 2), 2, "SAME", **k),
        (IMAGES,),
        scalars={"p": (3.0, 2.0)},
    ),
    Row("fnops.adaptive_avg_pool", lambda ops, x: ops.adaptive_avg_pool(x, (3, 2)), (IMAGES,)),
    Row(
        "fnops.adaptive_max_pool",
        lambda ops, x: ops.adaptive_max_pool(x, (2, 3)),
        (IMAGES,),
        integers="int32",
    ),
]
