"""The temperature of a softmax."""

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from fnops._core.arguments import scalar
from fnops._core.values import nan_unless
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exponentials import subtract_max


def shift_and_scale(logits: Array, max_logit: Array, inverse_temperature: Array) -> Array:
    """`(logits - max_logit) / temperature`. Scaling first would round large logits."""
    return multiply_no_nan(inverse_temperature, subtract_max(logits, max_logit))


def checked_temperature(op_name: str, temperature: ArrayLike, dtype: DTypeLike) -> Array:
    """The `temperature` argument as a scalar, which is NaN if it is out of range."""
    temperature = scalar("temperature", temperature, dtype)
    return nan_unless(temperature > 0, temperature, f"{op_name}: `temperature` must be above 0")
