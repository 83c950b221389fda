"""The first step of every loss: checking the arrays that it compares, and zeroing masked entries.

Masking only the result would not be enough. A NaN in a masked input would still reach the
gradient, as 0 * NaN. So every formula must be finite at 0, and a check on values must accept 0 or
skip the masked entries, as that of `hinge_loss` does.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.values import masked
from fnops._sharding.explicit import reshard_like
from fnops.losses._reduce import loss_mask


def elementwise_operands(
    where: ArrayLike | None, /, **named: ArrayLike
) -> tuple[list[Array], Array | None]:
    """The operands of an elementwise loss, checked and masked, and the checked `where`.

    Pass each array under its name in the public signature, since error messages quote that. A loss
    that sums over some axes calls `check_operands` and `mask_operands` itself.
    """
    return mask_operands(check_operands(**named), where)


def check_operands(**named: ArrayLike) -> list[Array]:
    """The arrays in one shape, one sharding and one dtype of at least float32.

    Each array after the first must have the shape of the first, or be a scalar.
    """
    arrays, first_name = [real(name, x) for name, x in named.items()], next(iter(named))
    shape = arrays[0].shape
    for name, x in zip(named, arrays, strict=True):
        if x.shape not in ((), shape):
            raise ArgumentError(
                f"`{name}` has shape {x.shape}, but `{first_name}` has {shape}; "
                "reshape one to match the other, or pass a scalar"
            )
    first, *rest = widen_alike(*arrays)
    rest = [reshard_like(x, first) if x.shape == shape else jnp.zeros_like(first) + x for x in rest]
    return [first, *rest]


def mask_operands(
    arrays: Sequence[Array], where: ArrayLike | None, axes: Sequence[int] = ()
) -> tuple[list[Array], Array | None]:
    """The arrays with 0 where masked, and the checked `where`, for a loss that sums over `axes`."""
    where = loss_mask(where, [n for i, n in enumerate(arrays[0].shape) if i not in axes])
    keep = None if where is None else jnp.expand_dims(where, axes)
    return [masked(keep, x) for x in arrays], where


def last_axis(name: str, x: Array, contents: str, size: int | None = None) -> tuple[int]:
    """The last axis of `x`, as a tuple. It must exist, and have `size` if that is given."""
    if not x.ndim or size not in (None, x.shape[-1]):
        raise ArgumentError(f"`{name}` has shape {x.shape}; pass {contents} along its last axis")
    return (x.ndim - 1,)
