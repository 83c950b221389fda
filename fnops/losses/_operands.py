"""The arrays that a loss compares: checked, equally precise, and with masked entries zeroed."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.values import masked
from fnops._sharding.explicit import reshard_like
from fnops.losses._reduce import loss_mask

Shape = tuple[int, ...]


def matched(**named: ArrayLike) -> list[Array]:
    """The arguments in one shape and dtype. Each after the first has its shape or is a scalar."""
    arrays, first = [real(name, x) for name, x in named.items()], next(iter(named))
    shape = arrays[0].shape
    for name, x in zip(named, arrays, strict=True):
        if x.shape not in ((), shape):
            raise ArgumentError(
                f"`{name}` has shape {x.shape}, but `{first}` has {shape}; "
                "reshape one to match the other, or pass a scalar"
            )
    like, *rest = widen_alike(*arrays)
    return [
        like,
        *(reshard_like(x, like) if x.shape == shape else jnp.zeros_like(like) + x for x in rest),
    ]


def kept(
    arrays: Sequence[Array], where: ArrayLike | None, axes: Sequence[int] = ()
) -> tuple[list[Array], Array | None]:
    """The arrays with 0 where masked, and the mask, for a loss that sums over `axes`."""
    where = loss_mask(where, [n for i, n in enumerate(arrays[0].shape) if i not in axes])
    keep = None if where is None else jnp.expand_dims(where, axes)
    return [masked(keep, x) for x in arrays], where


def last_axis(name: str, x: Array, holds: str, size: int | None = None) -> tuple[int]:
    """The last axis of `x`, which must exist, and have `size` if that is given."""
    if not x.ndim or size not in (None, x.shape[-1]):
        raise ArgumentError(f"`{name}` has shape {x.shape}; pass {holds} along its last axis")
    return (x.ndim - 1,)
