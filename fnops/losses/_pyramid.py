"""One loss over all levels of a feature pyramid."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import function, scalar
from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.op import as_array
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from fnops._core.values import nan_unless
from fnops._special.arithmetic import safe_reciprocal


@jax.jit
def _normalized_total(losses: list[Array], normalizer: Array) -> Array:
    """The sum of all the levels' losses over `normalizer`, and 0 if that is 0."""
    total = functools.reduce(jnp.add, map(jnp.sum, widen_alike(*losses)))
    divisor = scalar("normalizer", normalizer, total.dtype)
    total = nan_unless(divisor >= 0, total, "multilevel_loss: `normalizer` must not be negative")
    return total * safe_reciprocal(divisor)


@allows_scalar_transfers
def multilevel_loss(
    loss_fn: Callable[[Any, Any], ArrayLike],
    outputs: Mapping[Any, PyTree],
    targets: Mapping[Any, PyTree],
    *,
    normalizer: ArrayLike = 1.0,
) -> Array:
    """The sum of all entries of `loss_fn(outputs[level], targets[level])`, over `normalizer`.

    Args:
        loss_fn: Gives one level's losses, reduced or not.
        outputs: A dict with at least one level. What it holds is up to `loss_fn`.
        targets: A dict with the same keys.
        normalizer: A scalar, such as the number of positive anchors. At 0 the result is 0, like
            any mean over nothing; pass `jnp.maximum(count, 1)` to train on such batches too.

    Returns:
        A scalar in at least float32.

    Examples:
        >>> outputs, targets = {3: jnp.ones((4, 4)), 4: jnp.ones((2, 2))}, {3: 0.0, 4: 3.0}
        >>> print(fnops.multilevel_loss(fnops.squared_error, outputs, targets, normalizer=4))
        8.0
    """
    with error_context("multilevel_loss"):
        loss_fn = function("loss_fn", loss_fn)
        for name, levels in ("outputs", outputs), ("targets", targets):
            if not isinstance(levels, Mapping):
                raise ArgumentTypeError(
                    f"`{name}` is a {type(levels).__name__}; pass a dict from levels to arrays, "
                    f"such as `dict(enumerate({name}))`"
                )
        if not outputs or set(outputs) != set(targets):
            raise ArgumentError(
                f"`outputs` has the levels {list(outputs)} and `targets` {list(targets)}; "
                "pass the same ones, and at least one"
            )
        losses = [real("loss_fn(...)", loss_fn(outputs[key], targets[key])) for key in outputs]
        return _normalized_total(losses, as_array("normalizer", normalizer))
