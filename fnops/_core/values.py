"""Invalid and masked values, which are known only at run time."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._compat.checkify_effect import check_under_checkify
from fnops._sharding.explicit import reshard_like

ROUNDING = 1e-5  # A schedule that decays from at most 100 may end this far below 0.
_INT32_MAX = 2**31 - 1


def nan_unless(valid: Array, x: Array, message: str) -> Array:
    """Makes `x` and its gradient NaN where `valid` is false. `checkify` then reports `message`.

    The NaN is a factor, because `where(valid, x, nan)` has gradient 0 and would hide the mistake.
    """
    # The NaN comes from 0 * inf. A literal NaN would trip `jax_debug_nans` on valid input, and
    # XLA would write the result of 0 / 0 to memory.
    inf_if_invalid = masked(~check_under_checkify(valid, message), jnp.full((), jnp.inf, x.dtype))
    return x * (1 + 0 * inf_if_invalid)


def masked(where: Array | None, x: Array) -> Array:
    """Makes `x` and its gradient 0 where the mask is false, even if `x` is NaN there."""
    return x if where is None else jnp.where(reshard_like(where, x), x, jnp.zeros((), x.dtype))


def masked_rows(keep: Array | None, x: Array) -> Array:
    """Like `masked`, with one flag for each index of axis 0. Random keys stay as they are."""
    if keep is None or jnp.issubdtype(x.dtype, jax.dtypes.extended):
        return x
    return masked(jnp.expand_dims(keep, range(1, x.ndim)), x)


def fill_masked_rows(keep: Array, x: Array) -> Array:
    """Replaces each masked row of `x` with the first kept row, which gets no gradient from it.

    Zeros would not do: a user's function may be NaN on them, and that would reach the gradients.
    """
    if not jnp.issubdtype(x.dtype, jnp.number):
        return x
    index = jnp.arange(x.shape[0], dtype=jnp.int32)
    # Adding zeros gives the indices the sharding of `keep`, which the select requires.
    kept_index = jnp.where(keep, index + jnp.zeros_like(keep, jnp.int32), _INT32_MAX)
    is_first = index == jnp.min(kept_index, initial=_INT32_MAX)
    row = lax.stop_gradient(jnp.sum(masked_rows(is_first, x), 0, x.dtype, keepdims=True))
    return jnp.where(reshard_like(jnp.expand_dims(keep, range(1, x.ndim)), x), x, row)


def and_masks(first: Array | None, second: Array) -> Array:
    """The conjunction of two masks. None keeps everything."""
    return second if first is None else first & second


@jax.custom_batching.custom_vmap
def any_across_vmap(flags: Array) -> Array:
    """Like `flags.any()`, but reduces over `vmap`'s axes too.

    Use it in a loop's condition, since `checkify` refuses a loop whose condition is batched.
    """
    return flags.any()


any_across_vmap.def_vmap(lambda size, batched, flags: (any_across_vmap(flags), False))


def is_above_zero(x: Array) -> Array:
    """Whether `x > 0`. Subnormals count as 0 on every device, since 1 / x may overflow."""
    return x >= jnp.finfo(x.dtype).tiny


def is_positive(x: Array) -> Array:
    """Whether `x` is above zero and finite."""
    return is_above_zero(x) & (x < jnp.inf)


def is_subnormal(x: Array) -> Array:
    """Whether `x` is subnormal. This is never true on a CPU or a TPU, which flush those to 0."""
    return (x != 0) & (jnp.abs(x) < jnp.finfo(x.dtype).tiny)


def flush_subnormals(x: Array) -> Array:
    """Sets subnormals to 0, as a CPU or a TPU does. Dividing by one would overflow."""
    return jnp.where(is_subnormal(x), 0, x)


def is_count(x: Array) -> Array:
    """Whether `x` is a finite whole number, and not negative."""
    return (x >= 0) & (x < jnp.inf) & (jnp.floor(x) == x)


def sum_tolerance(x: Array) -> float:
    """How far from 1 a sum of shares may be: 1e-4, or four ulps in half precision."""
    return max(1e-4, 4 * float(jnp.finfo(x.dtype).eps))


def snap_to_zero(x: Array) -> Array:
    """Sets values just below 0 to 0. A compiled linear schedule to 0 can end at -5e-11."""
    return jnp.where((x < 0) & (x > -ROUNDING), 0, x)
