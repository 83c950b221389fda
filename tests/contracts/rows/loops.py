import functools

from tests.contracts.rows.row import IMAGES, MATRIX, Row
from tests.support import normal

WEIGHT = normal(3, 4) / 2
Loop = functools.partial(Row, rounds_to_input=True, integers=None, projects=True, cancels=True)


def _curve(x):
    return x * x * x.sum(-1, keepdims=True) / 4


def _loss(w, x):
    """Two rows per example, so that the factors have cross terms."""
    return ((x[0, :2] @ w) ** 2).sum() / 4


ROWS = [
    Loop(
        "fnops.vectorized_map",
        lambda ops, x, w, **k: ops.vectorized_map(
            lambda x: (x * w) ** 2, x, chunk_size=3, reduce="mean", **k
        ),
        (MATRIX, normal(5)),
        dtypes=("wide",),
        across=(False,),
    ),
    Loop(
        "fnops.pfor",
        lambda ops, x: ops.pfor(lambda i: x * x * i.astype(x.dtype), 4, chunk_size=2),
        (MATRIX,),
    ),
    Loop(
        "fnops.jacobian",
        lambda ops, x: ops.jacobian(lambda s: _curve(x * s[None]).sum(0), chunk_size=2)(
            x.sum(0) / 4
        ),
        (MATRIX,),
    ),
    Loop("fnops.batch_jacobian", lambda ops, x: ops.batch_jacobian(_curve)(x), (MATRIX,)),
    Loop(
        "fnops.per_example_grad",
        lambda ops, x, w: ops.per_example_grad(_loss, chunk_size=2)(w, x),
        (IMAGES, WEIGHT),
    ),
    Loop(
        "fnops.per_example_grad_norm",
        lambda ops, x, w: ops.per_example_grad_norm(_loss)(w, x),
        (IMAGES, WEIGHT),
        dtypes=("wide",),
    ),
    Loop(
        "fnops.clipped_grad",
        lambda ops, x, w, **k: ops.clipped_grad(_loss, **k)(w, x),
        (IMAGES, WEIGHT),
        dtypes=("same", "wide", "wide"),
        scalars={"max_norm": (2.0, 0.5)},
        smooth=3,
        across=(False, True, True),
    ),
]
