"""The difference of two bijectors' log-dets."""

from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import error_context
from fnops._core.promotion import at_least_float32
from fnops._core.shapes import broadcast_shape
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import nan_unless
from fnops.bijectors._bijector import Bijector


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
        x, y = at_least_float32("x", x), at_least_float32("y", y)
        broadcast_shape(x=x.shape, y=y.shape)
    log_det, _ = p._differences_along_inverse(_inverse_values(p, x), q, _inverse_values(q, y))
    return log_det


def _inverse_values(bijector: Bijector, y: Array) -> list[Array]:
    """The input of each inverse link, with NaN where it is out of range, and the last output."""
    values = []
    for link in bijector._links()[::-1]:
        low, high = link._forward_range()
        message = f"inverse_log_det_jacobian_ratio: {type(link).__name__} needs {low} to {high}"
        values.append(nan_unless((y >= low) & (y <= high), y, message))
        y = link.inverse(y)
    return [*values, y]
