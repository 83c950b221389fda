"""The values between a bijector's links, kept strictly inside each link's range.

`sigmoid(20)` rounds to 1 and `exp(-200)` to 0. The next link, or the base distribution, would
make an infinity of such a value, so it is clipped to the nearest float inside the range.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.shapes import same_rank
from fnops._core.values import masked
from fnops.bijectors import Bijector


class InversePath(NamedTuple):
    """A value's way back through a bijector."""

    links: list[Bijector]  # In the order in which their inverses apply.
    values: list[Array]  # The input of each inverse, and then the last one's output.
    side: Array  # -1 below the bijector's range, 1 above it, and 0 inside.

    @property
    def base_value(self) -> Array:
        return self.values[-1]

    def range_penalty(self) -> Array:
        """A term for the log-prob: 0 inside the bijector's range, and -inf outside."""
        return jnp.where(self.side == 0, 0, -jnp.inf).astype(self.base_value.dtype)

    def saturates(self, *, margin: bool = False) -> Array:
        """Where an inverse has rounded to an end of its range, or with `margin` has come close."""
        saturated = jnp.zeros_like(self.base_value, bool)
        for link, value in zip(self.links, self.values[1:], strict=True):
            if is_bounded(link._inverse_range()):
                low, high = _clip_limits(value, link._inverse_range(), margin)
                saturated, value = same_rank(saturated, value)
                saturated |= (value <= low) | (value >= high)
        return saturated


def is_bounded(interval: tuple[float, float]) -> bool:
    """Whether a link's range has a finite end. No built-in range has only an upper one."""
    return interval[0] > -jnp.inf


def inverse_path(links: list[Bijector], y: Array, *, margin: bool = False) -> InversePath:
    """Takes `y` back through `links`, which are in forward order.

    Where `y` is out of a link's range, 0.5 takes its place, so that gradients stay finite. With
    `margin`, an inverse is clipped well inside its range.
    """
    values, side, direction = [], jnp.int8(0), jnp.int8(1)
    for link in links[::-1]:
        (low, high), increases = link._forward_range(), jnp.asarray(link._forward_increases())
        y, side, direction, increases = same_rank(y, side, direction, increases)
        link_side = (y >= high).astype(jnp.int8) - (y <= low).astype(jnp.int8)
        side += (side == 0).astype(jnp.int8) * link_side * direction
        values.append(jnp.where(link_side == 0, y, 0.5))
        y = _apply_and_clip(link.inverse, values[-1], link._inverse_range(), margin)
        direction = jnp.where(increases, direction, -direction)
    return InversePath(links[::-1], [*values, y], jnp.broadcast_to(side, y.shape))


def forward_path(links: list[Bijector], x: Array) -> list[Array]:
    """The input of each link, and then the result, which `inverse_path` finds to be in range."""
    values = [x]
    for link in links:
        values.append(_apply_and_clip(link.forward, values[-1], link._forward_range(), False))
    if any(is_bounded(link._forward_range()) for link in links[:-1]):
        # A later link may have rounded the result back to an end, so it moves up to 2 ulps inwards.
        for _ in range(2):
            y = lax.stop_gradient(values[-1])
            side = inverse_path(lax.stop_gradient(links), y).side
            inwards = jnp.where(side < 0, jnp.inf, -jnp.inf).astype(y.dtype)
            values[-1] += masked(side != 0, jnp.nextafter(y, inwards) - y)
    return values


def _apply_and_clip(
    function: Callable[[Array], Array], x: Array, interval: tuple[float, float], margin: bool
) -> Array:
    """`function(x)`, clipped to the inside of its range."""
    y = function(x)
    if not is_bounded(interval):
        return y
    if interval[1] == jnp.inf:  # The derivative of an overflow would be 0 times infinity.
        overflows = y == jnp.inf
        y = jnp.where(overflows, jnp.inf, function(masked(~overflows, x)))
    return jnp.clip(y, *_clip_limits(y, interval, margin))


def _clip_limits(y: Array, interval: tuple[float, float], margin: bool) -> tuple[float, float]:
    """The floats of `y`'s dtype just inside an open interval, or with `margin` well inside."""
    (low, high), info = interval, jnp.finfo(y.dtype)
    ulps, factor = (64, 2.0**76) if margin else (1, 1)
    shrink = 1 - ulps * float(info.epsneg)
    inner_low = factor * float(info.tiny) if low == 0 else low * shrink
    return inner_low, min(high * shrink, float(info.max) / factor)
