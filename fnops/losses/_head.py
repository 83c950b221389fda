"""A model's last linear layer, and the statistics of its logits that a softmax loss needs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import common_dtype, floating, wide_dtype
from fnops._core.errors import ArgumentError
from fnops._sharding.explicit import explicit_axes, replicate_axes, reshard_rows_like
from fnops._special.exponentials import subtract_max
from fnops.losses._classes import ClassAxis, exp_except


class Head(NamedTuple):
    """The input and parameters of the layer. It also holds their tangents or gradients."""

    hidden: Array  # (..., width)
    kernel: Array  # (width, classes), in the dtype of `hidden`.
    bias: Array | None  # (classes,)

    def logits(self) -> Array:
        """`hidden @ kernel + bias`, in at least float32."""
        dtype = wide_dtype(self.hidden.dtype)
        product = jnp.matmul(self.hidden, self.kernel, preferred_element_type=dtype)
        return add_bias(product, self.bias)

    @property
    def cotangent_dtype(self) -> jnp.dtype:
        """The dtype in which the logits' cotangent enters matrix products.

        bfloat16 stays, since it is fast. float16 is widened, since small cotangents underflow it.
        """
        dtype = self.kernel.dtype
        return dtype if dtype == jnp.bfloat16 else wide_dtype(dtype)


class SoftmaxStats(NamedTuple):
    """What a loss needs from each row of logits. Every field has a last axis of size 1.

    The statistics of disjoint sets of classes can be merged, so the logits need not exist at once.
    """

    max_logit: Array  # No gradient flows through it.
    label_logit: Array  # It is 0 if the label is not among these classes.
    sum_exp_others: Array  # The sum of `exp(logit - max_logit)` over all classes but the label.
    mean_shifted: Array  # The mean of `logit - max_logit`.


def softmax_stats(logits: Array, ids: Array) -> SoftmaxStats:
    """The plain formula for the statistics. `_class_blocks.py` has the blocked one."""
    classes = ClassAxis.last(logits)
    max_logit = classes.max(logits)
    shifted = subtract_max(logits, max_logit)
    exp_others = exp_except(shifted, classes.ids() == ids)
    return SoftmaxStats(
        max_logit=max_logit,
        label_logit=classes.take_by_sum(logits, ids),
        sum_exp_others=classes.sum(exp_others),
        mean_shifted=classes.sum(shifted / classes.count),
    )


def add_bias(logits: Array, bias: Array | None) -> Array:
    if bias is None:
        return logits
    return logits + jnp.expand_dims(bias.astype(logits.dtype), range(logits.ndim - 1))


def checked_head(hidden: ArrayLike, kernel: ArrayLike, bias: ArrayLike | None) -> Head:
    """The arguments as a `Head`. An Explicit mesh may then split only tokens and classes."""
    hidden, kernel = floating("hidden", hidden), floating("kernel", kernel)
    if kernel.ndim != 2 or hidden.shape[-1:] != kernel.shape[:1] or not kernel.shape[1]:
        raise ArgumentError(
            f"`hidden` has shape {hidden.shape} and `kernel` {kernel.shape}; pass (..., width) and "
            "(width, classes) with at least one class. An embedding table needs `.T`"
        )
    if bias is not None:
        bias = floating("bias", bias)
        if bias.shape != kernel.shape[1:]:
            raise ArgumentError(
                f"`bias` has shape {bias.shape}; pass one per class, {kernel.shape[1:]}"
            )
    dtype = common_dtype(hidden, kernel)
    hidden, kernel = replicate_axes(hidden, hidden.ndim - 1), replicate_axes(kernel, 0)
    if explicit_axes(hidden) & explicit_axes(kernel):  # One mesh axis cannot split both.
        kernel = replicate_axes(kernel, 1)
    if bias is not None:
        is_split = bool(explicit_axes(kernel))
        bias = reshard_rows_like(bias, kernel.T) if is_split else replicate_axes(bias, 0)
    return Head(hidden.astype(dtype), kernel.astype(dtype), bias)
