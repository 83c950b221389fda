"""Penalties on a GAN critic's gradient."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import function, option
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError, error_context
from fnops._core.keys import checked_key, example_keys
from fnops._core.op import as_array
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import fill_masked_rows, masked
from fnops._sharding.collectives import AxisName, count_kept, sum_shards
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import l2_norm, scaled_norm
from fnops.losses._operands import check_operands, mask_operands
from fnops.losses._reduce import apply_reduction, loss_mask


def _penalties(critic: Callable, points: Array, where: Array | None, one_sided: bool) -> Array:
    """`(|grad(critic)(point)| - 1)**2` for each point."""
    grads = jax.vmap(jax.grad(functools.partial(_checked_score, critic)))(points)
    excess = _norm_minus_one(grads, where, one_sided)
    return excess * excess


# The op as a whole is not jitted, since a new `critic` would compile again. Its parts are.
@functools.partial(jax.jit, static_argnums=2)
def _norm_minus_one(grads: Array, where: Array | None, one_sided: bool) -> Array:
    example_axes = tuple(range(1, grads.ndim))
    (grads,), _ = mask_operands([widen(grads)], where, example_axes)
    excess = l2_norm(grads, example_axes) - 1
    return jax.nn.relu(excess) if one_sided else excess


@allows_scalar_transfers
def gradient_penalty(
    critic: Callable[[Array], Array],
    real: ArrayLike,
    fake: ArrayLike | None = None,
    *,
    key: Array,
    kind: str = "two_sided",
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """How far the norm of the critic's gradient is from 1, at a random point from real to fake.

    Gradients reach whatever `critic` closes over, and are finite even for a critic that is flat,
    where the usual `sqrt(sum(g**2))` gives NaN. Call it inside your jitted step: `critic` is traced
    on every call.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        critic: A function from one example to a scalar.
        real: A batch `(B, ...)`. The critic sees its float dtype.
        fake: A batch of the same shape, except for `"dragan"`.
        key: Draws each example's point, uniformly. With `axis_name`, pass all shards the same key:
            they then draw what one device would.
        kind: `"two_sided"` is WGAN-GP's `(|g| - 1)**2` (arXiv:1704.00028), and `"one_sided"` is
            `relu(|g| - 1)**2`. `"dragan"` (arXiv:1705.07215) is two-sided, with
            `fake = real + 0.5 * std(real) * U(0, 1)` for each entry and one `std` over all kept.

    Returns:
        Penalties of shape `(B,)`, or their reduction, in at least float32.

    Examples:
        >>> real, fake = jnp.ones((2, 4)), jnp.zeros((2, 4))
        >>> print(fnops.gradient_penalty(lambda x: 2 * x.sum(), real, fake, key=jax.random.key(0)))
        [9. 9.]
    """
    with error_context("gradient_penalty"):
        kind = option("kind", kind, ("two_sided", "one_sided", "dragan"))
        critic = function("critic", critic)
        if (fake is None) != (kind == "dragan"):
            fix = "pass a generated batch" if fake is None else "it makes its own, so pass None"
            raise ArgumentError(f"`fake` does not suit `kind` {kind!r}; {fix}")
        real = floating("real", real)
        if not real.ndim:
            raise ArgumentError("`real` is a scalar; pass a batch of shape (B, ...)")
        fake = None if fake is None else as_array("fake", fake)
        axis_name = tuple(axis_name) if isinstance(axis_name, list) else axis_name
        where = loss_mask(where, real.shape[:1])
        points = _sample_points(real, fake, key=checked_key(key), where=where, axis_name=axis_name)
        penalties = _penalties(critic, points, where, one_sided=kind == "one_sided")
        return apply_reduction(penalties, weights, where, reduction, axis_name)


def _checked_score(critic: Callable[[Array], Array], example: Array) -> Array:
    score = floating("critic(example)", critic(example))
    if score.ndim:
        raise ArgumentError(
            f"`critic` gives shape {score.shape} for one example of shape {example.shape}; "
            "pass a function that gives a scalar, such as `lambda x: model(x).squeeze()`"
        )
    return score


@functools.partial(jax.jit, static_argnames="axis_name")
def _sample_points(
    real: Array, fake: Array | None, *, key: Array, where: Array | None, axis_name: AxisName
) -> Array:
    """A uniform point between each real example and its fake one, or DRAGAN's if that is None."""
    example_shape, example_axes = real.shape[1:], tuple(range(1, real.ndim))
    arrays = check_operands(real=real, fake=0 if fake is None else fake)
    (start, end), _ = mask_operands(arrays, where, example_axes)
    keep = None if where is None else jnp.expand_dims(where, example_axes)

    def uniform(stream: int, shape: tuple[int, ...]) -> Array:
        keys = example_keys(jax.random.fold_in(key, stream), real.shape[0], axis_name)
        return jax.vmap(lambda key: jax.random.uniform(key, shape, start.dtype))(keys)

    fraction = uniform(0, (1,) * len(example_axes))
    if fake is None:
        points = start + fraction * _std(start, keep, axis_name) / 2 * uniform(1, example_shape)
    else:
        points = (1 - fraction) * start + fraction * end
    if where is not None:
        # The critic may not be finite at 0, so masked rows copy a kept one. If no row is kept,
        # they get random points.
        points = fill_masked_rows(where, points) + masked(~where.any(), uniform(1, example_shape))
    return points.astype(real.dtype)


def _std(x: Array, keep: Array | None, axis_name: AxisName) -> Array:
    """The standard deviation of the kept entries of `x`. Its other entries must be 0."""
    count = count_kept(x.shape, tuple(range(x.ndim)), keep, axis_name, x.dtype).reshape(())
    mean = sum_shards(jnp.sum(x * safe_reciprocal(count)), axis_name)
    deviations = [masked(keep, x - mean)]
    norm = scaled_norm(deviations, Reduction.whole(deviations, axis_name)).value
    return norm * jnp.sqrt(safe_reciprocal(count))
