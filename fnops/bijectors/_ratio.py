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
from fnops.bijectors._paths import sum_over_links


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
    xs, ys = _inverse_values(p, x), _inverse_values(q, y)
    if not line_up(p, xs, q, ys):
        return Bijector._inverse_log_det_difference(p, x, q, y)
    return differences_along_inverse(p, xs, q, ys, p.event_ndims)[0]


def line_up(p: Bijector, xs: list[Array], q: Bijector, ys: list[Array]) -> bool:
    """Whether two bijectors can be compared link by link, since their events agree at each step.

    `xs` holds the input of each inverse link of `p`, and then the last one's output. `ys` holds the
    same for `q`.
    """

    def event_steps(bijector: Bijector, values: list[Array]) -> list[tuple]:
        steps = enumerate(zip(bijector._links()[::-1], values[1:], strict=True))
        return [
            (i, link._output_ndims(), x.shape[x.ndim - link.event_ndims :])
            for i, (link, x) in steps
            if link.event_ndims
        ]

    return event_steps(p, xs) == event_steps(q, ys)


def differences_along_inverse(
    p: Bijector, xs: list[Array], q: Bijector, ys: list[Array], ndims: int
) -> tuple[Array, Array]:
    """The differences of the inverse log-dets, and of the inverses, of two bijectors that line up.

    They are taken link by link, so a large term that both share does not round a small one. The
    first is summed over events of `ndims` axes, as they are before `forward`.
    """
    p_links, q_links = p._links()[::-1], q._links()[::-1]
    pairs = list(itertools.zip_longest(p_links, q_links, fillvalue=_Identity()))
    gap, log_dets = jnp.subtract(*promote(xs[0], ys[0])), []
    if not pairs:
        return jnp.zeros_like(gap).sum(range(gap.ndim - ndims, gap.ndim)), gap
    for i, (a, b) in enumerate(pairs):
        x, y = xs[min(i, len(p_links))], ys[min(i, len(q_links))]
        cls: Any = type(a) if type(a) is type(b) else Bijector
        log_det, gap = (
            cls._inverse_log_det_difference(a, x, b, y),
            cls._inverse_difference(a, x, b, y, gap),
        )
        shape = jnp.broadcast_shapes(log_det.shape, gap.shape[: gap.ndim - a.event_ndims])
        log_dets.append(jnp.broadcast_to(log_det, shape))
    return sum_over_links([a for a, _ in pairs[::-1]], log_dets[::-1], ndims), gap


def _inverse_values(bijector: Bijector, y: Array) -> list[Array]:
    """The input of each inverse link, with NaN where it is out of range, and the last output."""
    values = []
    for link in bijector._links()[::-1]:
        if link.event_ndims:  # Such a link checks its own range.
            values.append(y)
            y, _ = link._inverse_with_log_det(y)
            continue
        y, (low, high) = at_least_float32("y", y), link._forward_range()
        needs = f"{low} to {high}" if isinstance(low, float) else "a value within its bounds"
        message = f"inverse_log_det_jacobian_ratio: {type(link).__name__} needs {needs}"
        y, low, high = (y, low, high) if isinstance(low, float) else promote(y, low, high)
        values.append(nan_unless((y >= low) & (y <= high), y, message))
        y = link.inverse(y)
    return [*values, at_least_float32("y", y)]


class _Identity(Bijector):
    """Pads the shorter of two lists of links."""

    def inverse(self, y: ArrayLike) -> Array:
        return jnp.asarray(y)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return jnp.zeros_like(y)
