"""A linear layer's logits, and the sums over each row of them that its cross-entropy needs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import wide_dtype
from fnops._special.exponentials import subtract_max
from fnops.losses._classes import Classes
from fnops.losses._log_softmax import lowest


class Head(NamedTuple):
    hidden: Array  # (..., width)
    kernel: Array  # (width, classes), in the dtype of `hidden`.
    bias: Array | None  # (classes,)

    def logits(self) -> Array:
        dtype = wide_dtype(self.hidden.dtype)
        product = jnp.matmul(self.hidden, self.kernel, preferred_element_type=dtype)
        return with_bias(product, self.bias)

    @property
    def gradient_dtype(self) -> jnp.dtype:
        """For the logits' cotangent. bfloat16 is fast; in float16 small ones would underflow."""
        dtype = self.kernel.dtype
        return dtype if dtype == jnp.bfloat16 else wide_dtype(dtype)


class RowSums(NamedTuple):
    """Per row, with a last axis of size 1. `top` is a constant."""

    top: Array  # The largest logit.
    chosen: Array  # The label's logit, and 0 if the label is not among these classes.
    others: Array  # The sum of `exp(logit - top)` over the other classes.
    mean: Array  # The mean of `logit - top`.


def sums_of(logits: Array, ids: Array) -> RowSums:
    classes = Classes(logits.shape, logits.ndim - 1, None)
    top = classes.max(logits)
    shifted = subtract_max(logits, top)
    others = jnp.exp(jnp.where(classes.ids() == ids, lowest(shifted), shifted))
    chosen = classes.select(logits, ids)
    return RowSums(top, chosen, classes.sum(others), classes.sum(shifted / classes.count))


def with_bias(logits: Array, bias: Array | None) -> Array:
    if bias is None:
        return logits
    return logits + jnp.expand_dims(bias.astype(logits.dtype), range(logits.ndim - 1))
