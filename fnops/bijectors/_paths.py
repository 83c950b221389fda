"""The values between a bijector's links, kept strictly inside each link's range.

`sigmoid(20)` rounds to 1 and `exp(-200)` to 0. The next link, or the base distribution, would
make an infinity of such a value, so it is clipped to the nearest float inside the range.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.promotion import at_least_float32, promote
from fnops._core.shapes import same_rank
from fnops._core.values import masked
from fnops.bijectors._bijector import Bijector, Range, Shape


class ForwardPath(NamedTuple):
    """A value's way through a bijector."""

    links: list[Bijector]
    values: list[Array]  # The input of each link, and then the result.
    known_log_dets: list[Array | None]  # Those that came with the values.

    @property
    def result(self) -> Array:
        return self.values[-1]

    def log_det(self, ndims: int) -> Array:
        """The forward log-det of each event, which has `ndims` axes before the first link."""
        steps = zip(self.links, self.values, self.values[1:], self.known_log_dets, strict=False)
        terms = [
            _add(link.forward_log_det_jacobian(x), jnp.zeros_like(y)) if known is None else known
            for link, x, y, known in steps
        ]
        return sum_over_links(self.links, terms, ndims)


class InversePath(NamedTuple):
    """A value's way back through a bijector. In its methods, `ndims` is of the base's event."""

    links: list[Bijector]  # In the order in which their inverses apply.
    values: list[Array]  # The input of each inverse, and then the last one's output.
    known_log_dets: list[Array | None]  # Those that came with the values.
    outside: list[Array]  # For each link, where the value is out of its range.
    side: Array  # If all links are elementwise: -1 below the range, 1 above it, and 0 inside.

    @property
    def base_value(self) -> Array:
        return self.values[-1]

    def log_det(self, ndims: int) -> Array:
        """The inverse log-det of each event, and -inf outside the bijector's range."""
        steps = zip(self.links, self.values, self.known_log_dets, self._penalties(), strict=False)
        terms = [
            _add(link.inverse_log_det_jacobian(y) if known is None else known, penalty)
            for link, y, known, penalty in steps
        ]
        return self._sum(terms, ndims)

    def range_penalty(self, ndims: int) -> Array:
        """0 for each event inside the bijector's range, and -inf outside."""
        return self._sum(self._penalties(), ndims)

    def saturations(self, ndims: int, *, margin: bool = False) -> Array:
        """How many inverses have rounded to an end of their range, or with `margin` come close."""
        counts: list[Array | None] = [None] * len(self.links)
        for i, (link, value) in enumerate(zip(self.links, self.values[1:], strict=True)):
            if is_bounded(link._inverse_range()):
                low, high = _clip_limits(value, link._inverse_range(), margin)
                counts[i] = ((value <= low) | (value >= high)).astype(jnp.float32)
        return self._sum(counts, ndims)

    def _penalties(self) -> list[Array]:
        return [jnp.where(x, -jnp.inf, 0).astype(self.base_value.dtype) for x in self.outside]

    def _sum(self, terms: Sequence[Array | None], ndims: int) -> Array:
        return sum_over_links(self.links[::-1], terms[::-1], ndims)


def sum_over_links(links: list[Bijector], terms: Sequence[Array | None], ndims: int) -> Array:
    """Adds up terms that are shaped like the links' log-dets, for events of `ndims` axes.

    Terms that run over the same axes are added first, and then share one reduction.
    """
    groups: dict[Shape, list[Array]] = {}
    for link, term in zip(links, terms, strict=True):
        outer_ndims = ndims - link.event_ndims
        ndims = outer_ndims + link._output_ndims()
        if term is not None:
            groups.setdefault(term.shape[term.ndim - outer_ndims :], []).append(term)
    totals = [_add(*group).sum(range(-len(shape), 0)) for shape, group in groups.items()]
    return _add(*totals) if totals else jnp.asarray(0.0)


def is_bounded(interval: Range) -> bool:
    """Whether a link's range may have a finite end. No constant range has only an upper one."""
    return not isinstance(interval[0], float) or interval[0] > -jnp.inf


def inverse_path(links: list[Bijector], y: Array, *, margin: bool = False) -> InversePath:
    """Takes `y` back through `links`, which are in forward order.

    Where `y` is out of a link's range, a point inside takes its place, so that gradients stay
    finite. With `margin`, an inverse is clipped well inside its range.
    """
    values, log_dets, outside, side, direction = [], [], [], jnp.int8(0), jnp.int8(1)
    for link in links[::-1]:
        if link.event_ndims:
            y, x, log_det, is_outside = link._inverse_if_inside(y)
            side, direction = jnp.int8(0), jnp.int8(1)
        else:
            y, (low, high) = align_with_range(at_least_float32("y", y), link._forward_range())
            increases = jnp.asarray(link._forward_increases())
            y, side, direction, increases = same_rank(y, side, direction, increases)
            link_side = (y >= high).astype(jnp.int8) - (y <= low).astype(jnp.int8)
            side += (side == 0).astype(jnp.int8) * link_side * direction
            direction = jnp.where(increases, direction, -direction)
            is_outside = link_side != 0
            y = jnp.where(is_outside, _point_inside(y, (low, high)), y)
            if link._shares_work_with_log_det():
                x, log_det = link._inverse_with_log_det(y)
            else:
                x, log_det = _apply_and_clip(link.inverse, y, link._inverse_range(), margin), None
        values.append(y)
        log_dets.append(log_det)
        outside.append(is_outside)
        y = x
    y = at_least_float32("y", y)
    return InversePath(
        links[::-1], [*values, y], log_dets, outside, jnp.broadcast_to(side, y.shape)
    )


def forward_path(links: list[Bijector], x: Array) -> ForwardPath:
    """Takes `x` through `links`, to a result that `inverse_path` finds to be in range."""
    values, log_dets, last_elementwise = [x], [], []
    for link in links:
        if link.event_ndims or link._shares_work_with_log_det():
            x, log_det = link._forward_inside(x)
        else:
            x, log_det = _apply_and_clip(link.forward, x, link._forward_range(), False), None
        values.append(x)
        log_dets.append(log_det)
        last_elementwise = [] if link.event_ndims else [*last_elementwise, link]
    if any(is_bounded(link._forward_range()) for link in last_elementwise[:-1]):
        # A later link may have rounded the result back to an end, so it moves up to 2 ulps inwards.
        for _ in range(2):
            y = lax.stop_gradient(values[-1])
            side = inverse_path(lax.stop_gradient(last_elementwise), y).side
            inwards = jnp.where(side < 0, jnp.inf, -jnp.inf).astype(y.dtype)
            values[-1] += masked(side != 0, jnp.nextafter(y, inwards) - y)
    return ForwardPath(links, values, log_dets)


def forward_to_ends(links: list[Bijector], x: Array) -> Array:
    """`x` through elementwise links, unclipped. An infinity becomes an end of the range."""
    for link in links:
        x, domain = align_with_range(x, link._inverse_range())
        y = link.forward(jnp.where(jnp.isinf(x), _point_inside(x, domain), x))
        y, (low, high) = align_with_range(y, link._forward_range())
        x, y, increases = same_rank(x, y, jnp.asarray(link._forward_increases()))
        end = jnp.where((x > 0) == increases, high, low).astype(y.dtype)
        x = jnp.where(jnp.isinf(x) & ~jnp.isnan(y), end, y)
    return x


def all_increase(links: list[Bijector]) -> Array | bool:
    """Where elementwise links together increase. It is a bool if no parameter has a say."""
    flags = [flag for link in links if (flag := link._forward_increases()) is not True]
    if not flags:
        return True
    return functools.reduce(jnp.equal, same_rank(*map(jnp.asarray, flags)))


def _point_inside(y: Array, interval: Range) -> Any:
    """A constant inside the interval, to use beside `y`. Every constant range holds 0.5."""
    if isinstance(interval[0], float):
        return 0.5
    low, high = lax.stop_gradient(align_with_range(y, interval)[1])
    step = jnp.minimum((high - low) / 2, 1 + jnp.minimum(jnp.abs(low), jnp.abs(high)))
    return jnp.where(low > -jnp.inf, low + step, jnp.where(high < jnp.inf, high - step, 0))


def _add(*terms: Array) -> Array:
    return functools.reduce(jnp.add, promote(*terms))


def align_with_range(y: Array, interval: Range) -> tuple[Array, Range]:
    """Gives `y` and ends that are arrays one rank and one dtype."""
    return (y, interval) if isinstance(interval[0], float) else promote(y, interval)


def _apply_and_clip(
    function: Callable[[Array], Array], x: Array, interval: Range, margin: bool
) -> Array:
    """`function(x)`, clipped to the inside of its range."""
    y = function(x)
    if not is_bounded(interval):
        return y
    if not isinstance(interval[1], float) or interval[1] == jnp.inf:
        # The derivative of an overflow would be 0 times infinity.
        x, overflows = same_rank(x, jnp.isinf(y))
        y = jnp.where(overflows, lax.stop_gradient(y), function(masked(~overflows, x)))
    return jnp.clip(y, *_clip_limits(y, interval, margin))


def _clip_limits(y: Array, interval: Range, margin: bool) -> Range:
    """The floats of `y`'s dtype just inside an open interval, or with `margin` well inside."""
    (low, high), info = align_with_range(y, interval)[1], jnp.finfo(y.dtype)
    ulps, factor = (64, 2.0**76) if margin else (1, 1)
    least, largest = factor * float(info.tiny), float(info.max) / factor
    if isinstance(low, float):
        shrink = 1 - ulps * float(info.epsneg)
        return least if low == 0 else low * shrink, min(high * shrink, largest)

    def step(end: Array) -> Array:
        size = lax.stop_gradient(masked(jnp.isfinite(end), jnp.abs(end)))
        return jnp.maximum(ulps * float(info.eps) * size, least)

    return jnp.maximum(low + step(low), -largest), jnp.minimum(high - step(high), largest)
