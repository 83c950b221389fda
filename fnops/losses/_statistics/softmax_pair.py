"""Two softmaxes over the same classes, `p` and `q`, and the logarithm of their ratio."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exact import two_sum
from fnops._special.exponentials import subtract_max
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._classes import ClassAxis, Classes
from fnops.losses._temperature import shift_and_scale

Pair = tuple[Array, Array]  # One for `p`, and one for `q`.


class Normalizers(NamedTuple):
    """The statistic of both softmaxes' denominators. Its anchors are the largest logits."""

    inverse_temperature: Array

    def anchors(self, classes: Classes, *logits: Array) -> tuple[Array, ...]:
        return tuple(map(classes.max, logits))

    def sums(self, classes: Classes, maxima: Pair, *logits: Array) -> tuple[Array, ...]:
        return tuple(classes.sum(jnp.exp(x)) for x in self.shifted(logits, maxima))

    def merge_anchors(self, parts: ClassAxis, maxima: Pair) -> tuple[Array, ...]:
        return tuple(map(parts.max, maxima))

    def rescale(self, totals: Pair, old: Pair, new: Pair) -> tuple[Array, ...]:
        return tuple(z * jnp.exp(x) for z, x in zip(totals, self.shifted(old, new), strict=True))

    def shifted(self, logits: tuple[Array, ...], maxima: Pair) -> list[Array]:
        pairs = zip(logits, maxima, strict=True)
        return [shift_and_scale(x, maximum, self.inverse_temperature) for x, maximum in pairs]


class LogProbs(NamedTuple):
    log_p: Array
    log_q: Array
    log_ratio: Array  # `log_q - log_p`. It keeps its digits when small, and is never inf - inf.


def log_probs(logits: Pair, normalizers: tuple[Pair, Pair], inverse_temperature: Array) -> LogProbs:
    """Both log-softmaxes, given the summary of their `Normalizers`."""
    maxima, (total_p, total_q) = normalizers
    shifted_p, shifted_q = Normalizers(inverse_temperature).shifted(logits, maxima)
    gaps = multiply_no_nan(inverse_temperature, _shifted_gaps(logits, maxima))
    return LogProbs(
        shifted_p - jnp.log(total_p),
        shifted_q - jnp.log(total_q),
        gaps - jnp.log(total_q / total_p),
    )


def _shifted_gaps(logits: Pair, maxima: Pair) -> Array:
    """`(q's logits - their maximum) - (p's logits - their maximum)`."""
    shifted_p, shifted_q = map(subtract_max, logits, maxima)
    rough = subtract_max(shifted_q, shifted_p)
    # The first differences keep their rounding errors, which may be all that the second leaves.
    (gaps, errors), (max_gap, max_error) = (two_sum(q, -p) for p, q in (logits, maxima))
    precise = (gaps - max_gap) + (errors - max_error)
    return with_derivative_of(gaps, jnp.where(jnp.isfinite(precise), precise, rough))
