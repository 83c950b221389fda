"""Values on their way through a bijector's links, kept strictly within each link's range."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.shapes import same_rank
from fnops._core.values import masked
from fnops.bijectors._bijector import Bijector


class Path(NamedTuple):
    """A way back through a bijector: its links from the last, and the values before and after."""

    links: list[Bijector]
    values: list[Array]

    def is_at_an_end(self) -> Array:
        """Where an inverse has rounded to an end of its range, or has overflowed."""
        return self._leaves_the_inner_ends(wide=False)

    def nears_an_end(self) -> Array:
        return self._leaves_the_inner_ends(wide=True)

    def _leaves_the_inner_ends(self, wide: bool) -> Array:
        found = jnp.zeros_like(self.values[-1], bool)
        for link, value in zip(self.links, self.values[1:], strict=True):
            if is_bounded(link._domain()):
                low, high = _inner_ends(value, *link._domain(), wide)
                found, value = same_rank(found, value)
                found |= (value <= low) | (value >= high)
        return found


def is_bounded(ends: tuple[float, float]) -> bool:
    return ends[0] > -jnp.inf


def way_back(links: list[Bijector], y: Array, wide: bool = False) -> tuple[Path, Array]:
    """The path of `y`, with stand-ins where it is out of range; and there its side, -1 or 1.

    An inverse that rounds to an end is moved inwards, and with `wide` a good way.
    """
    path, beyond, sign = Path(links[::-1], []), jnp.int8(0), jnp.int8(1)
    for link in path.links:
        (low, high), increases = link._range(), jnp.asarray(link._increases())
        y, beyond, sign, increases = same_rank(y, beyond, sign, increases)
        side = (y >= high).astype(jnp.int8) - (y <= low).astype(jnp.int8)
        beyond += (beyond == 0).astype(jnp.int8) * side * sign
        path.values.append(jnp.where(side == 0, y, 0.5))
        y = _inside(link.inverse, path.values[-1], *link._domain(), wide=wide)
        sign = jnp.where(increases, sign, -sign)
    path.values.append(y)
    return path, jnp.broadcast_to(beyond, y.shape)


def way_forward(links: list[Bijector], x: Array) -> list[Array]:
    """The value before each link, and the last one, from which `way_back` finds no end."""
    values = [x]
    for link in links:
        values.append(_inside(link.forward, values[-1], *link._range()))
    if any(is_bounded(link._range()) for link in links[:-1]):
        for _ in range(2):  # A later link may have rounded the draw back to an end.
            fixed = lax.stop_gradient(values[-1])
            beyond = way_back(lax.stop_gradient(links), fixed)[1]
            inwards = jnp.where(beyond < 0, jnp.inf, -jnp.inf).astype(fixed.dtype)
            values[-1] += masked(beyond != 0, jnp.nextafter(fixed, inwards) - fixed)
    return values


def _inside(
    function: Callable[[Array], Array], x: Array, low: float, high: float, wide: bool = False
) -> Array:
    """`function(x)`, moved inside its range if it has rounded to an end."""
    y = function(x)
    if low == -jnp.inf:
        return y
    if high == jnp.inf:  # The derivative of an overflow would be 0 times infinity.
        overflows = y == jnp.inf
        y = jnp.where(overflows, jnp.inf, function(masked(~overflows, x)))
    return jnp.clip(y, *_inner_ends(y, low, high, wide))


def _inner_ends(y: Array, low: float, high: float, wide: bool) -> tuple[float, float]:
    """The numbers nearest to the ends of a range, or with `wide` ones that are safely inside."""
    info = jnp.finfo(y.dtype)
    ulps, factor = (64, 2.0**76) if wide else (1, 1)
    shrink = 1 - ulps * float(info.epsneg)
    inner_low = factor * float(info.tiny) if low == 0 else low * shrink
    return inner_low, min(high * shrink, float(info.max) / factor)
