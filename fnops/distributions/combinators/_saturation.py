"""Evaluates a `Transformed` whose inverse saturates, as that of `Inverse(Exp())` does at -200."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.values import nan_unless
from fnops.bijectors import Bijector, Chain
from fnops.bijectors._paths import InversePath, is_bounded
from fnops.distributions._arguments import checked_event
from fnops.distributions.combinators._log_space import is_flat_at_ends
from fnops.distributions.combinators._simplify import simplify, unconstrained_base, unconstrains

if TYPE_CHECKING:
    from fnops.distributions.combinators._transformed import Transformed

_SATURATED = (
    "Transformed: the bijector's inverse rounds to an end of its range, where the density is "
    "steep; write the distribution of the unconstrained value, or use float64"
)


def evaluate(
    formula: Callable[[Transformed, InversePath], Array],
    d: Transformed,
    x: ArrayLike,
    *,
    is_log_tail: bool = False,
) -> Array:
    """`formula` at `x`, or NaN where a saturated inverse would make it wrong.

    The log of a tail is steep at an end of the support even where the density is flat.
    """
    d, fallback = stable_forms(d)
    path = d._inverse_path(x)
    value = formula(d, path)
    if not (is_sensitive_to_saturation(d) or (is_log_tail and _has_bounded_inverse(path.links))):
        return value
    if fallback is not None:
        use_fallback = saturates(d, path, margin=True)
        return jnp.where(use_fallback, formula(fallback, fallback._inverse_path(x)), value)
    # No form avoids the saturation. The value stands only if clipping further in would not move it.
    d, x = lax.stop_gradient((d, checked_event(x, d.event_shape)))
    clipped, with_margin = lax.stop_gradient(value), formula(d, d._inverse_path(x, margin=True))
    saturated = saturates(d, path) | (saturates(d, path, margin=True) & jnp.isinf(clipped))
    agree = jnp.isclose(clipped, with_margin, rtol=1e-6, atol=3e-4) | (with_margin < -1e12)
    return nan_unless(~(saturated & ~agree), value, _SATURATED)


def stable_forms(d: Transformed) -> tuple[Transformed, Transformed | None]:
    """The form of `d` to evaluate, and perhaps a fallback for where that one saturates.

    The simplified form serves everywhere, unless it loses digits. It is then the fallback.
    """
    if (links := d.bijector._links()) and (base := unconstrained_base(d.distribution, links[0])):
        d = d._replace(distribution=base, bijector=Chain(links[:0:-1]))
    if not _has_bounded_inverse(d.bijector._links()):
        return d, None
    simple = _simplified(d)
    if _loses_digits(simple):
        return d, simple
    # Links that cancelled may have hidden another inverse from the base.
    if simple is not d and any(map(unconstrains, simple.bijector._links()[:1])):
        simpler = _simplified(simple)
        return simple, simpler if _loses_digits(simpler) else None
    return simple, None


def is_sensitive_to_saturation(d: Transformed) -> bool:
    """Whether it can matter how close to an end of its range an inverse has come."""
    links = d.bijector._links()
    return _has_bounded_inverse(links[1:] if is_flat_at_ends(d.distribution) else links)


def saturates(d: Transformed, path: InversePath, *, margin: bool = False) -> Array:
    """Whether an inverse saturates at any entry of the event, on any shard."""
    count = path.saturations(len(d.distribution.event_shape), margin=margin)
    return d._sum_over_shards(count) > 0


def _has_bounded_inverse(links: list[Bijector]) -> bool:
    return any(is_bounded(link._inverse_range()) for link in links)


def _loses_digits(d: Transformed) -> bool:
    return any(link._loses_digits() for link in d.bijector._links())


def _simplified(d: Transformed) -> Transformed:
    """`d` after `simplify`, or `d` itself if that changes nothing."""
    links = d.bijector._links()
    base, new_links = simplify(d.distribution, links)
    if base is d.distribution and list(map(id, new_links)) == list(map(id, links)):
        return d
    return d._replace(distribution=base, bijector=Chain(new_links[::-1]))
