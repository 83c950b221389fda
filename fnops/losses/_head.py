"""A model's last linear layer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from fnops._core.dtypes import common_dtype, floating, wide_dtype
from fnops._core.errors import ArgumentError
from fnops._core.values import masked
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import explicit_axes, explicit_sharding, replicate_axes
from fnops._sharding.reshapes import num_shards_along
from fnops.losses._classes import ClassAxis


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

    def classes(self, axis_name: AxisName) -> ClassAxis:
        """The class axis of the logits."""
        rows = self.hidden.shape[:-1]
        classes = ClassAxis((*rows, self.kernel.shape[1]), len(rows), axis_name)
        classes.check_count("kernel")
        return classes

    def astype(self, dtype: DTypeLike) -> "Head":
        return self._replace(hidden=self.hidden.astype(dtype), kernel=self.kernel.astype(dtype))

    def masked(self, where: Array | None) -> "Head":
        """The head with 0 for the masked rows of `hidden`."""
        return (
            self if where is None else self._replace(hidden=masked(where[..., None], self.hidden))
        )

    def shard_like_logits(self, x: Array) -> Array:
        """Splits `x`, which has the logits' rank, as an Explicit mesh splits them."""
        spec = *_spec(self.hidden)[:-1], _spec(self.kernel)[1]
        return _reshard(x, spec, self.hidden, self.kernel)

    def shard_like(self, other: "Head") -> "Head":
        """This head, with its tokens and classes split as those of `other` are."""
        hidden = _reshard(self.hidden, _spec(other.hidden), other.hidden)
        kernel = _reshard(self.kernel, _spec(other.kernel), other.kernel)
        return Head(hidden, kernel, _split_like_classes(self.bias, kernel))


def add_bias(logits: Array, bias: Array | None) -> Array:
    if bias is None:
        return logits
    return logits + jnp.expand_dims(bias.astype(logits.dtype), range(logits.ndim - 1))


def checked_head(
    hidden: ArrayLike, kernel: ArrayLike, bias: ArrayLike | None, prefix: str = ""
) -> Head:
    """The arguments as a `Head`. An Explicit mesh may then split only tokens and classes.

    `prefix` starts the arguments' names in error messages.
    """
    hidden, kernel = floating(f"{prefix}hidden", hidden), floating(f"{prefix}kernel", kernel)
    if kernel.ndim != 2 or hidden.shape[-1:] != kernel.shape[:1] or not kernel.shape[1]:
        raise ArgumentError(
            f"`{prefix}hidden` has shape {hidden.shape} and `{prefix}kernel` {kernel.shape}; pass "
            "(..., width) and (width, classes) with at least one class. An embedding table needs "
            "`.T`"
        )
    if bias is not None:
        bias = floating(f"{prefix}bias", bias)
        if bias.shape != kernel.shape[1:]:
            raise ArgumentError(
                f"`{prefix}bias` has shape {bias.shape}; pass one per class, {kernel.shape[1:]}"
            )
    dtype = common_dtype(hidden, kernel)
    hidden, kernel = replicate_axes(hidden, hidden.ndim - 1), replicate_axes(kernel, 0)
    # One mesh axis cannot split both. One of size 1 splits nothing, and JAX may drop it from types.
    if explicit_axes(hidden) & explicit_axes(kernel) or num_shards_along(kernel, 1, 1) == 1:
        kernel = replicate_axes(kernel, 1)
    return Head(hidden, kernel, _split_like_classes(bias, kernel)).astype(dtype)


def _split_like_classes(bias: Array | None, kernel: Array) -> Array | None:
    return None if bias is None else _reshard(bias, _spec(kernel)[1:], kernel)


def _spec(x: Array) -> tuple:
    return tuple(jax.typeof(x).sharding.spec)


def _reshard(x: Array, spec: tuple, *others: Array) -> Array:
    """Gives `x` the Explicit `spec` on axes longer than 1. Any array may give the mesh."""
    sharding = next(filter(None, map(explicit_sharding, (x, *others))), None)
    if sharding is None:
        return x
    entries = (None if size == 1 else entry for size, entry in zip(x.shape, spec, strict=True))
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*entries)))
