"""Divergences between two softmaxes, `p` and `q`, as sums of terms that are never negative.

The terms of the usual `sum(p * log(p / q))` cancel when the two are close. Here `d` is
`log(q / p)`. Rounding leaves `sum(q) / sum(p)` slightly off 1, and each formula corrects for that.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.stationary import stationary
from fnops._core.values import masked
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exponentials import exp_remainder
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._classes import ClassAxis, Classes
from fnops.losses._statistics.softmax_pair import LogProbs, Normalizers, Pair, log_probs
from fnops.losses._statistics.statistic import Summarize, merge, summarizer

_NEAR = 0.5  # Below this `|d|`, the differences of `p` and `q` are written in terms of `d`.


def kl_divergence(summarize: Summarize, inverse_temperature: Array) -> tuple[Array, Pair]:
    """`KL(p || q) = sum(q - p - p * d)`, and the largest logits."""
    (maxima, _), sums = summarize(_KL(inverse_temperature))
    log_excess = jnp.log1p(sums.difference / sums.p)
    kl = multiply_no_nan(1 / sums.p, sums.kl) - exp_remainder(log_excess)
    return _not_negative(kl), maxima


@custom_jvp
def _kl_terms(x: LogProbs) -> tuple[Array, Array, Array]:
    """`p`, `q - p` and `q - p - p * d`."""
    p, q, is_near = jnp.exp(x.log_p), jnp.exp(x.log_q), jnp.abs(x.log_ratio) < _NEAR
    d = masked(is_near, x.log_ratio)
    near = p * exp_remainder(d)
    far = q - p - multiply_no_nan(p, masked(p > 0, x.log_ratio))
    return p, jnp.where(is_near, near + p * d, q - p), jnp.where(is_near, near, far)


@functools.partial(_kl_terms.defjvp, symbolic_zeros=True)
def _kl_terms_jvp(primals: tuple[LogProbs], tangents: tuple[LogProbs]) -> tuple:
    """This is far cheaper than the derivative of the series."""
    (x,), (dx,) = primals, tangents
    p, difference, _ = terms = _kl_terms(x)
    dterms = [jnp.zeros_like(p)] * 3
    if not isinstance(dx.log_p, SymbolicZero):
        dp = p * dx.log_p
        dterms = [dp, -dp, -(p * masked(p > 0, x.log_ratio)) * dx.log_p]
    if not isinstance(dx.log_q, SymbolicZero):
        dterms[1] += jnp.exp(x.log_q) * dx.log_q
        dterms[2] += difference * dx.log_q
    return terms, tuple(dterms)


def js_divergence(summarize: Summarize, inverse_temperature: Array) -> tuple[Array, Pair]:
    """`(KL(p || m) + KL(q || m)) / 2` with `m = (p + q) / 2`, and the largest logits.

    Its terms cannot be rescaled, so the normalizers take a pass of their own. The correction makes
    the result stationary in them, which spares that pass a gradient.
    """
    maxima, totals = summarize(Normalizers(inverse_temperature))
    normalizers = maxima, jax.tree.map(stationary, totals)
    _, sums = summarize(_JensenShannon(normalizers, inverse_temperature))
    log_excess = jnp.log1p(sums.difference / sums.p)
    js = (sums.js - stationary(sums.kl_q_m) / 2 * log_excess) / sums.p
    # That overshoots by a second-order term, which is all that is left of a tiny divergence.
    return _not_negative(js + jax.lax.stop_gradient(log_excess**2 / 8)), maxima


def _js_terms(x: LogProbs) -> tuple[Array, Array, Array, Array]:
    """`p`, `q - p`, `q * log(q / m)` and `(p * log(p / m) + q * log(q / m)) / 2`."""
    p, q, is_near = jnp.exp(x.log_p), jnp.exp(x.log_q), jnp.abs(x.log_ratio) < _NEAR
    d = jnp.clip(x.log_ratio, -1000, 1000)  # Beyond that, `p` or `q` is 0.
    # `m` is `sqrt(p * q) * cosh(d / 2)`, and also `max(p, q) * (1 + exp(-|d|)) / 2`.
    tanh = jnp.tanh(d / 2)
    log1p = jnp.log1p(jnp.where(is_near, -tanh * tanh, jnp.exp(-jnp.abs(d))))
    log_q_m = jnp.where(is_near, (d + log1p) / 2, math.log(2) - log1p + jnp.minimum(d, 0))
    log_p_m = jnp.where(is_near, (log1p - d) / 2, math.log(2) - log1p - jnp.maximum(d, 0))
    js = jnp.where(is_near, (p + q) * (tanh * d + log1p) / 4, (p * log_p_m + q * log_q_m) / 2)
    # The terms are stationary in `m`, so their first derivatives need none of the logarithms'.
    js = with_derivative_of((p * stationary(log_p_m) + q * stationary(log_q_m)) / 2, js)
    return p, with_derivative_of(q - p, (p + q) * tanh), q * log_q_m, js


def _not_negative(x: Array) -> Array:
    """The correction can overshoot a divergence under 1e-20."""
    return with_derivative_of(x, jnp.maximum(x, 0))


class _KLSums(NamedTuple):
    p: Array
    difference: Array
    kl: Array


class _KL(NamedTuple):
    """The statistic of `_kl_terms`. Its anchors are the summary of the `Normalizers`."""

    inverse_temperature: Array

    def anchors(self, classes: Classes, *logits: Array) -> Any:
        normalizers = summarizer(classes, *logits)(Normalizers(self.inverse_temperature))
        return jax.lax.stop_gradient(normalizers)

    def sums(self, classes: Classes, normalizers: Any, *logits: Any) -> _KLSums:
        terms = _kl_terms(log_probs(logits, normalizers, self.inverse_temperature))
        return _one_for_p(_KLSums(*map(classes.sum, terms)))

    def merge_anchors(self, parts: ClassAxis, normalizers: Any) -> Any:
        return merge(Normalizers(self.inverse_temperature), parts, normalizers)

    def rescale(self, sums: _KLSums, old: Any, new: Any) -> _KLSums:
        """The chain rule of KL: these classes count as one, plus their own KL times their share."""
        maxima, (total_p, total_q) = old
        top = log_probs(maxima, new, self.inverse_temperature)
        logs = jnp.log(total_p), jnp.log(total_q), jnp.log(total_q / total_p)
        p, difference, kl = _kl_terms(LogProbs(*map(jnp.add, top, logs)))
        return _KLSums(
            p=p * sums.p,
            difference=difference * sums.p + (p + difference) * sums.difference,
            kl=multiply_no_nan(p, sums.kl) + kl * sums.p + difference * sums.difference,
        )


class _JSSums(NamedTuple):
    p: Array
    difference: Array
    kl_q_m: Array
    js: Array


class _JensenShannon(NamedTuple):
    """The statistic of `_js_terms`. It has the final normalizers, and so needs no anchors."""

    normalizers: tuple[Pair, Pair]
    inverse_temperature: Array

    def anchors(self, classes: Classes, *logits: Array) -> None: ...

    def sums(self, classes: Classes, anchors: None, *logits: Any) -> _JSSums:
        terms = _js_terms(log_probs(logits, self.normalizers, self.inverse_temperature))
        return _JSSums(*map(classes.sum, terms))

    def merge_anchors(self, parts: ClassAxis, anchors: None) -> None: ...

    def rescale(self, sums: _JSSums, old: None, new: None) -> _JSSums:
        return sums


def _one_for_p(sums: _KLSums) -> _KLSums:
    """`sum(p)` is 1, so only its derivative needs a pass over the logits."""
    return sums._replace(p=with_derivative_of(sums.p, jnp.ones_like(sums.p)))
