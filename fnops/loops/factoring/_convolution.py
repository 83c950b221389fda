"""The term of a convolution's kernel, whose gradient convolves the input with the cotangent.

That convolution sums over the positions of the cotangent, so each position is a row. The left
factor holds the input's patch at that position, as in im2col, and the right one the cotangent.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops.loops.factoring._dot_general import precision_of
from fnops.loops.factoring._terms import GROUP, LEFT, RIGHT, Axis, Factor, Term, Unfactorable
from fnops.loops.graph._values import Value


def convolution_term(value: Value) -> Term:
    """`value` is the backward convolution, whose strides are the layer's dilations."""
    (image, cotangent), params = value.inputs, value.params
    if params["feature_group_count"] != 1:
        raise Unfactorable("it is the input of a grouped convolution")
    image_spec, cotangent_spec, kernel_spec = params["dimension_numbers"]
    in_channels, out_channels, *window = shape = [value.shape[axis] for axis in kernel_spec]
    _, batch, *positions = (cotangent.shape[axis] for axis in cotangent_spec)
    groups, rows, rank = params["batch_group_count"], batch * math.prod(positions), len(window)

    def patches(x: Array) -> Array:
        x = x.transpose(*image_spec[1:], image_spec[0])
        padding = [
            (*pad, n - 1) for pad, n in zip(params["padding"], params["lhs_dilation"], strict=True)
        ]
        x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *padding, (0, 0, 0)])
        for i in reversed(range(rank)):
            indices = np.add.outer(
                np.arange(positions[i], dtype=np.int32) * params["rhs_dilation"][i],
                np.arange(window[i], dtype=np.int32) * params["window_strides"][i],
            )
            x = jnp.take(x, indices, 1 + i, mode="clip")
        x = x.reshape(*x.shape[:-1], groups, in_channels)
        # From (batch, position, offset, position, offset, ..., group, channel) to the term's order.
        return x.transpose(0, *range(1, 2 * rank, 2), -1, -2, *range(2, 2 * rank + 1, 2))

    channels = Axis(LEFT, in_channels), Axis(GROUP, groups), Axis(RIGHT, out_channels // groups)
    term = Term(
        "convolution",
        rows,
        (*channels, *(Axis(LEFT, n) for n in window)),
        Factor((image,), patches),
        Factor((cotangent,), lambda x: x.transpose(*cotangent_spec[1:], cotangent_spec[0])),
        precision_of(value),
        beats_jaxpr=True,  # `vmap` would make the convolution a grouped one.
    )
    return term.transpose(shape, np.argsort(kernel_spec).tolist())
