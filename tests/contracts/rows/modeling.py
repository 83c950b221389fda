import jax

from tests.contracts.rows.row import LOGITS, MATRIX, Row
from tests.optim.support import KEY
from tests.support import float64, normal, quick_jit

PROJECTIONS = float64(quick_jit(lambda key: jax.random.normal(key, (5, 7), "float32"))(KEY))


def _simhash(ops, x):
    """The batch is of columns. Only the product can draw `R`."""
    if hasattr(ops, "simhash_factors"):
        return ops.simhash_factors(x.T, PROJECTIONS)[1]
    return ops.simhash_decompose(x.T, 7, key=KEY)[2]


def _attack(ops, x, w, **options):
    def loss(x):
        return (x * x * w[None]).sum() / 4

    return ops.adversarial_perturbation(loss, x, epsilon=1.0, steps=3, step_size=0.6, **options)


ROWS = [
    Row(
        "fnops.nearest_code",
        lambda ops, x, codebook: ops.nearest_code(x, codebook),
        (MATRIX, normal(6, 5, seed=4)),
        dtypes=("same", "int"),
        integers=None,
    ),
    Row(
        "fnops.shake_shake inference",
        lambda ops, *x: ops.shake_shake(x, key=None, training=False),
        (MATRIX, LOGITS),
        batched=2,
    ),
    Row(
        "fnops.shake_shake training",
        lambda ops, x, **k: ops.shake_shake([x, x, x], key=KEY, training=True, **k),
        (MATRIX,),
        across=(True,),
    ),
    Row(
        "fnops.adversarial_perturbation",
        _attack,
        (MATRIX, normal(5)),
        across=(True,),
        rounds_to_input=True,
    ),
    Row("fnops.orthonormalize", lambda ops, x: ops.orthonormalize(x), (normal(4, 3, 5),)),
    Row(
        "fnops.orthonormalize tiny",
        lambda ops, x: ops.orthonormalize(x),
        (normal(4, 2, 3),),
        extended=True,
    ),
    Row("fnops.rodrigues", lambda ops, x: ops.rodrigues(x), (1.5 * normal(8, 3),), cancels=True),
    Row("fnops.simhash_decompose", _simhash, (MATRIX,), integers=None),
    Row(
        "fnops.sobel_magnitude",
        lambda ops, x: ops.sobel_magnitude(x),
        (normal(4, 5, 4, 2),),
        cancels=True,
    ),
]
