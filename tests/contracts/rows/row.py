"""What a row of the contract table holds, and data that rows share."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from tests.support import normal


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """One use of an op.

    Attributes:
        name: The op's public name, then any words that tell its rows apart.
        call: `call(ops, *inputs, **scalars)`, where `ops` is the product or the references.
        inputs: Float arrays, all of which are differentiated.
        dtypes: Per output, "same" as the first input, "wide" (at least float32), or "int".
        scalars: Two values for each number that may be traced.
        smooth: How many of the first outputs carry gradients.
        batched: How many of the first inputs have a batch axis 0, which four devices divide.
        across: If the op takes `axis_name`: per output, whether it keeps the batch axis.
        integers: The dtype of the first output for int32 inputs, if the op takes them.
        true_curvature: Whether second derivatives are those of the values.
        any_batch: Whether `call` takes a batch of any size.
        rounds_to_input: Whether a function that `call` supplies runs in the input's own dtype.
        cancels: Whether an output is a sum whose terms may cancel, as in `x - mean`. Its error is
            then measured against the largest output, and not against itself.
        gathers: Whether it must move a sharded batch between devices.
        projects: Whether its matrix products are a model's, and so at the user's precision.
        extended: Whether `make test` checks only its values and gradients, under `jit`.
    """

    name: str
    call: Callable
    inputs: tuple
    dtypes: tuple = ("same",)
    scalars: Mapping = dataclasses.field(default_factory=dict)
    smooth: int = 1
    batched: int = 1
    across: tuple | None = None
    integers: str | None = "float32"
    true_curvature: bool = True
    any_batch: bool = True
    rounds_to_input: bool = False
    cancels: bool = False
    gathers: bool = False
    projects: bool = False
    extended: bool = False


# Distinct in every dtype and further apart than a finite difference, so that no maximum ties.
IMAGES = (np.random.default_rng(0).permutation(240).reshape(4, 5, 4, 3) - 119.5).astype("f4") / 64
SCALE, BIAS, MEAN, VARIANCE = normal(3, seed=1), normal(3, seed=2), normal(3), 1 + normal(3) ** 2
LOGITS, MATRIX = 3 * normal(8, 5), normal(8, 5, seed=3)
KEEP = np.array([True, True, False, True])[None, None, :, None]
RATE = {"learning_rate": (0.1, 0.2)}
EPS = {"eps": (1e-3, 0.1)}
