"""The difference of two bijectors' log-dets."""

import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import ArgumentError, error_context
from fnops._core.promotion import at_least_float32, promote
from fnops._core.shapes import broadcast_shape
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import nan_unless
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._paths import InversePath, align_with_range, sum_over_links


@allows_scalar_transfers
def inverse_log_det_jacobian_ratio(p: Bijector, x: ArrayLike, q: Bijector, y: ArrayLike) -> Array:
    """`p.inverse_log_det_jacobian(x) - q.inverse_log_det_jacobian(y)`, without the cancellation.

    Chains are compared link by link, so a large term that both have does not round a small one.

    Examples:
        >>> exp = fnops.bijectors.Exp()
        >>> print(f"{fnops.bijectors.inverse_log_det_jacobian_ratio(exp, 1e6, exp, 1e6 + 1):.3e}")
        1.000e-06
    """
    with error_context("inverse_log_det_jacobian_ratio"):
        p, q = Bijector._check_is_bijector("p", p), Bijector._check_is_bijector("q", q)
        x, y = parameter("x", x), parameter("y", y)
        broadcast_shape(x=x.shape, y=y.shape)
        if (ndims := p._output_ndims()) != q._output_ndims():
            raise ArgumentError(
                f"the log-det of `p` is over {ndims} last axes and that of `q` over "
                f"{q._output_ndims()}; pass bijectors onto events of one rank"
            )
    p_path, q_path = _unclipped_path(p, x), _unclipped_path(q, y)
    if not line_up(p_path, q_path):
        return Bijector._inverse_log_det_difference(p, x, q, y)
    return differences_along(p_path, q_path, p.event_ndims)[0]


def line_up(p: InversePath, q: InversePath) -> bool:
    """Whether two paths can be compared link by link, since their events agree at each step."""

    def event_steps(path: InversePath) -> list[tuple]:
        steps = enumerate(zip(path.links, path.values[1:], strict=True))
        return [
            (i, link._output_ndims(), x.shape[x.ndim - link.event_ndims :])
            for i, (link, x) in steps
            if link.event_ndims
        ]

    return event_steps(p) == event_steps(q)


def differences_along(p: InversePath, q: InversePath, ndims: int) -> tuple[Array, Array]:
    """The differences of the log-dets, and of the base values, of two paths that line up.

    They are taken link by link, so a large term that both share does not round a small one. The
    first is summed over the base's event, which has `ndims` axes.
    """
    pairs = list(itertools.zip_longest(p.links, q.links, fillvalue=_Identity()))
    gap, log_dets = jnp.subtract(*promote(p.values[0], q.values[0])), []
    if not pairs:
        return jnp.zeros_like(gap).sum(range(-ndims, 0)), gap
    for i, (a, b) in enumerate(pairs):
        x, y = p.values[min(i, len(p.links))], q.values[min(i, len(q.links))]
        cls: Any = type(a) if type(a) is type(b) else Bijector
        difference = cls._inverse_log_det_difference
        if a.event_ndims and difference is Bijector._inverse_log_det_difference:
            log_det = jnp.subtract(*promote(p.known_log_dets[i], q.known_log_dets[i]))
        else:
            log_det = difference(a, x, b, y)
        if a.event_ndims:
            gap = jnp.subtract(*promote(p.values[i + 1], q.values[i + 1]))
        else:
            gap = cls._inverse_difference(a, x, b, y, gap)
            log_det = jnp.broadcast_to(log_det, jnp.broadcast_shapes(log_det.shape, gap.shape))
        log_dets.append(log_det)
    return sum_over_links([a for a, _ in pairs[::-1]], log_dets[::-1], ndims), gap


def _unclipped_path(bijector: Bijector, y: Array) -> InversePath:
    """The way back through a bijector, with NaN for what is out of range."""
    links, values, log_dets = bijector._links()[::-1], [], []
    for link in links:
        values.append(y if link.event_ndims else _nan_if_outside(link, y))
        if link.event_ndims:  # Such a link checks its own range.
            y, log_det = link._inverse_with_log_det(y)
        else:
            y, log_det = link.inverse(at_least_float32("y", y)), None
        log_dets.append(log_det)
    return InversePath(links, [*values, at_least_float32("y", y)], log_dets, [], jnp.int8(0))


def _nan_if_outside(link: Bijector, y: Array) -> Array:
    y, (low, high) = align_with_range(at_least_float32("y", y), link._forward_range())
    needs = f"{low} to {high}" if isinstance(low, float) else "a value within its bounds"
    message = f"inverse_log_det_jacobian_ratio: {type(link).__name__} needs {needs}"
    return nan_unless((y >= low) & (y <= high), y, message)


class _Identity(Bijector):
    """Pads the shorter of two lists of links."""

    def inverse(self, y: ArrayLike) -> Array:
        return jnp.asarray(y)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return jnp.zeros_like(y)
