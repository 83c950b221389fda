"""What happens to wrong and masked values, which are known only at run time."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._compat.checkify_effect import check_under_checkify
from fnops._sharding.explicit import reshard_like

ROUNDING = 1e-5  # How far below 0 a schedule that starts from up to 100 may end.


def nan_unless(valid: Array, x: Array, message: str) -> Array:
    """`x`, with NaN in value and gradient where `valid` fails, and `message` under checkify.

    A product is needed: `where(valid, x, nan)` has gradient 0, which would hide the mistake.
    """
    # A literal NaN would trip `jax_debug_nans` on valid input, and XLA would store a quotient.
    zero = masked(~check_under_checkify(valid, message), jnp.full((), jnp.inf, x.dtype))
    return x * (1 + 0 * zero)


def masked(where: Array | None, x: Array) -> Array:
    """`x`, with 0 in value and gradient where the mask is off, whatever it held."""
    return x if where is None else jnp.where(reshard_like(where, x), x, jnp.zeros((), x.dtype))


def masked_rows(keep: Array | None, x: Array) -> Array:
    """`masked`, by one flag for each index of axis 0. Random keys stay as they are."""
    if keep is None or jnp.issubdtype(x.dtype, jax.dtypes.extended):
        return x
    return masked(jnp.expand_dims(keep, range(1, x.ndim)), x)


def fill_masked_rows(keep: Array, x: Array) -> Array:
    """`x`, with the first kept row as a constant in place of each masked row.

    A user's function may not be finite on zeros, and its NaN would reach the gradients.
    """
    if not jnp.issubdtype(x.dtype, jnp.number):
        return x
    index = jnp.arange(x.shape[0], dtype=jnp.int32)
    first = index == jnp.min(
        jnp.where(keep, index + jnp.zeros_like(keep, jnp.int32), 2**31 - 1), initial=2**31 - 1
    )
    row = lax.stop_gradient(jnp.sum(masked_rows(first, x), 0, x.dtype, keepdims=True))
    return jnp.where(reshard_like(jnp.expand_dims(keep, range(1, x.ndim)), x), x, row)


def and_masks(first: Array | None, second: Array) -> Array:
    """The conjunction of two masks. None keeps everything."""
    return second if first is None else first & second


@jax.custom_batching.custom_vmap
def any_across_vmap(flags: Array) -> Array:
    """Over `vmap`'s axes too, since `checkify` refuses a loop whose condition is batched."""
    return flags.any()


any_across_vmap.def_vmap(lambda size, batched, flags: (any_across_vmap(flags), False))


def is_above_zero(x: Array) -> Array:
    """A subnormal number is not, on any device. Its reciprocal may overflow."""
    return x >= jnp.finfo(x.dtype).tiny


def is_positive(x: Array) -> Array:
    return is_above_zero(x) & (x < jnp.inf)


def is_subnormal(x: Array) -> Array:
    """Whether `x` is not 0 but below the normal numbers. A CPU or a TPU never finds that so."""
    return (x != 0) & (jnp.abs(x) < jnp.finfo(x.dtype).tiny)


def flush_subnormals(x: Array) -> Array:
    """`x`, or 0 if it is subnormal, as on a CPU or a TPU. Dividing by it would overflow."""
    return jnp.where(is_subnormal(x), 0, x)


def is_count(x: Array) -> Array:
    return (x >= 0) & (x < jnp.inf) & (jnp.floor(x) == x)


def snap_to_zero(x: Array) -> Array:
    """`x`, or 0 if it is just below 0. A compiled linear schedule can end at -5e-11 for 0."""
    return jnp.where((x < 0) & (x > -ROUNDING), 0, x)
