"""The steps that the softmax losses share, on logits whose largest has been subtracted."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import decaying_scalar
from fnops._core.values import masked, nan_unless
from fnops._special.products import multiply_no_nan


class Terms(NamedTuple):
    """What a row's cross-entropy is made of."""

    on_labels: Array  # The loss without smoothing.
    on_uniform: Array  # The loss if every class were equally the label.
    top: Array  # The largest logit, as a constant.
    log_total: Array  # `logsumexp(logits) - top`.


def lowest(x: Array) -> float:
    """The least finite number. A second use of the constant -inf slows the CPU's maximum."""
    return float(jnp.finfo(x.dtype).min)


def surprise(chosen: Array, others: Array) -> tuple[Array, Array]:
    """`-log_softmax` of one class, and `logsumexp`, from its logit and the others' summed `exp`.

    The others are summed apart so that, when the chosen one dominates, neither the value nor any
    derivative is a difference of numbers near 1.
    """
    log_total = jnp.log(jnp.exp(chosen) + others)
    likely = chosen > -1
    precise = jnp.log1p(others * jnp.exp(-masked(likely, chosen)))
    return jnp.where(likely, precise, log_total - chosen), log_total


def regularized(name: str, terms: Terms, label_smoothing: ArrayLike, z_loss: ArrayLike) -> Array:
    """The losses of the op `name`, with smoothing and the penalty on `logsumexp`."""
    smoothing = decaying_scalar("label_smoothing", label_smoothing, terms.top.dtype)
    z_loss, log_z = decaying_scalar("z_loss", z_loss, terms.top.dtype), terms.top + terms.log_total
    losses = multiply_no_nan(1 - smoothing, terms.on_labels) + multiply_no_nan(
        smoothing, terms.on_uniform
    )
    losses += multiply_no_nan(multiply_no_nan(z_loss, log_z), log_z)
    message = f"{name}: `label_smoothing` must be from 0 to 1, and `z_loss` at least 0"
    losses = nan_unless((smoothing >= 0) & (smoothing <= 1) & (z_loss >= 0), losses, message)
    message = f"{name}: a row of `logits` holds NaN or only -inf; mask it by `where`"
    return nan_unless(terms.top >= lowest(terms.top), losses, message)
