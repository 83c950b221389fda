"""The rule for convolutions, whose kernel's gradient is a convolution of input and cotangent.

That sums over the positions of the cotangent. Each position is a row: the patch of the input there
on the left, and the cotangent on the right.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._product import precision_of
from fnops.loops.factoring._terms import BOTH, LEFT, RIGHT, Axis, Factor, Term, Unfactorable


def convolution_term(value: Value) -> Term:
    (image, cotangent), params = value.inputs, value.params
    if params["feature_group_count"] != 1:
        raise Unfactorable("it is the input of a grouped convolution")
    image_spec, cotangent_spec, kernel_spec = params["dimension_numbers"]
    inputs, outputs, *taps = shape = [value.shape[axis] for axis in kernel_spec]
    _, batch, *positions = (cotangent.shape[axis] for axis in cotangent_spec)
    groups, rows, rank = params["batch_group_count"], batch * math.prod(positions), len(taps)

    def patches(x: Array) -> Array:
        x = x.transpose(*image_spec[1:], image_spec[0])
        edges = [
            (*pad, n - 1) for pad, n in zip(params["padding"], params["lhs_dilation"], strict=True)
        ]
        x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
        for i in reversed(range(rank)):
            places = np.add.outer(
                np.arange(positions[i], dtype=np.int32) * params["rhs_dilation"][i],
                np.arange(taps[i], dtype=np.int32) * params["window_strides"][i],
            )
            x = jnp.take(x, places, 1 + i, mode="clip")
        x = x.reshape(*x.shape[:-1], groups, inputs)  # (batch, position, tap, position, tap, ...)
        return x.transpose(0, *range(1, 2 * rank, 2), -1, -2, *range(2, 2 * rank + 1, 2))

    channels = Axis(LEFT, inputs), Axis(BOTH, groups), Axis(RIGHT, outputs // groups)
    term = Term(
        "convolution",
        rows,
        (*channels, *(Axis(LEFT, n) for n in taps)),
        Factor((image,), patches),
        Factor((cotangent,), lambda x: x.transpose(*cotangent_spec[1:], cotangent_spec[0])),
        precision_of(value),
    )
    return term.transposed(shape, np.argsort(kernel_spec).tolist())
