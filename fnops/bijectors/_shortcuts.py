"""Chains without the detour through a value that may round to 0, 1 or infinity."""

import jax.numpy as jnp
from jax import Array

from fnops._special.logistic import softplus
from fnops._special.quotients import safe_log
from fnops._special.series import by_precision
from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import Bijector, Formula
from fnops.bijectors._composed import Inverse
from fnops.bijectors._positive import Exp, Softplus
from fnops.bijectors._squashing import Sigmoid, Tanh


class LogSoftplus(Formula):
    """`log(softplus(x))`, which is `x` far below 0. Far above 0 it has fewer digits than `x`."""

    def _forward(self, x: Array) -> Array:
        straight, x_bent = _split(x)
        return jnp.where(straight, x, safe_log(softplus(x_bent)))

    def _inverse(self, y: Array) -> Array:
        straight, y_bent = _split(y)
        value = jnp.exp(jnp.minimum(y_bent, by_precision(y, 88, 709)))
        return jnp.where(straight, y, Softplus()._inverse(value))

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        straight, x_bent = _split(x)
        return jnp.where(straight, 0, -softplus(-x_bent) - safe_log(softplus(x_bent)))

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -self._forward_log_det_jacobian(self._inverse(y))


def undone_by(link: Bijector) -> type | None:
    """The class of the built-in map onto a bounded range of which `link` is the inverse."""
    kind = type(link.bijector) if type(link) is Inverse else None
    return kind if kind in (Exp, Softplus, Sigmoid, Tanh) else None


def shortcut(first: Bijector, second: Bijector) -> list[Bijector] | None:
    """Links that do what `first` and then `second` do, with nothing bounded in between."""
    pair = type(first), undone_by(second)
    if pair[0] is pair[1]:
        return []
    if pair[0] not in (Exp, Softplus, Sigmoid) or pair[1] not in (Exp, Softplus):
        return None
    if pair[0] is Sigmoid:
        to_log: list[Bijector] = [Affine(0, -1), Softplus(), Affine(0, -1)]
    else:
        to_log = [LogSoftplus()] if pair[0] is Softplus else []
    return to_log + ([Inverse(LogSoftplus())] if pair[1] is Softplus else [])


def with_shortcuts(links: list[Bijector]) -> list[Bijector]:
    result: list[Bijector] = []
    for link in links:
        if result and (instead := shortcut(result[-1], link)) is not None:
            result[-1:] = instead
        else:
            result.append(link)
    return result


def loses_digits(links: list[Bijector]) -> bool:
    return any(type(x.bijector if type(x) is Inverse else x) is LogSoftplus for x in links)


def _split(x: Array) -> tuple[Array, Array]:
    """Where softplus is the exponential, and `x` with a stand-in there."""
    straight = x < by_precision(x, -17, -37)
    return straight, jnp.where(straight, 0, x)
