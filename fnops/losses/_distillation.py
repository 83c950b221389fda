"""A student's distance from its teacher."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import option, scalar
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.exact import two_sum
from fnops._special.exponentials import exp_remainder, subtract_max
from fnops._special.products import multiply_no_nan
from fnops.losses._classes import Classes
from fnops.losses._operands import kept, last_axis, matched
from fnops.losses._reduce import REDUCTION_OPTIONS, finish

_CLOSE = 0.5  # Below this divergence, the terms of the usual sum cancel.


@op(static=("kind", *REDUCTION_OPTIONS))
def distillation_loss(
    student_logits: ArrayLike,
    teacher_logits: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    kind: str = "kl",
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """The loss of Hinton et al. (arXiv:1503.02531), from logits `(..., classes)` to `(...)`.

    No gradient reaches the teacher, and a class that it rules out with `-inf` adds no term to the
    divergence. That keeps its digits for a close student and at a high temperature, where `kl_div`
    of two `log_softmax`, in PyTorch or optax, is rounding error that can be negative.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        temperature: `T`, above 0.
        kind: `"kl"` is `T**2 * KL(softmax(teacher / T) || softmax(student / T))`. `"mse"` is
            `mean((student - teacher)**2)` over the classes, whatever `T` is.

    Examples:
        >>> print(f"{fnops.distillation_loss([1e-4, 0.0], [0.0, 0.0]):.3e}")
        1.250e-09
    """
    kind = option("kind", kind, ("kl", "mse"))
    arrays = matched(student_logits=student_logits, teacher_logits=teacher_logits)
    (student, teacher), where = kept(
        arrays, where, last_axis("student_logits", arrays[0], "classes")
    )
    if not student.shape[-1]:
        raise ArgumentError(f"`student_logits` {student.shape} has no classes; pass at least one")
    teacher = lax.stop_gradient(teacher)
    temperature = scalar("temperature", temperature, student.dtype)
    student = nan_unless(
        temperature > 0, student, "distillation_loss: `temperature` must be above 0"
    )
    if kind == "mse":
        errors = subtract_max(student, teacher)
        losses = jnp.sum(errors / student.shape[-1] * errors, -1)
    else:
        losses = _divergence(student, teacher, 1 / temperature)[..., 0] * temperature * temperature
    return finish(losses, weights, where, reduction, axis_name)


def _divergence(student: Array, teacher: Array, coldness: Array) -> Array:
    classes = Classes(student.shape, student.ndim - 1, None)
    log_p, log_q = (_log_softmax(x, coldness, classes) for x in (teacher, student))
    p, possible = jnp.exp(log_p), log_p != -jnp.inf
    direct = classes.sum(multiply_no_nan(p, masked(possible, log_p - log_q)))

    # With v = log(q / p) plus the constant that gives it mean 0 under p, the divergence is
    # log1p(sum(p * (exp(v) - 1 - v))), whose terms are not negative.
    close = direct < _CLOSE
    gaps = coldness * masked(close & (p > 0), _gaps(student, teacher, classes))
    v = gaps - classes.sum(p * gaps)
    small = (jnp.abs(v) < 0.5) & (p > 0)
    large_terms = jnp.exp(masked(close, log_q + direct)) - p * (1 + v)
    terms = jnp.where(small, p * exp_remainder(masked(small, v)), large_terms)
    return jnp.where(close, jnp.log1p(masked(close, classes.sum(terms))), direct)


def _log_softmax(logits: Array, coldness: Array, classes: Classes) -> Array:
    top = classes.max(logits)
    message = "distillation_loss: a row of logits holds NaN or only -inf; mask it by `where`"
    shifted = subtract_max(logits, top)
    shifted = multiply_no_nan(
        nan_unless(top > -jnp.inf, coldness + jnp.zeros_like(top), message), shifted
    )
    return shifted - jnp.log(classes.sum(jnp.exp(shifted)))


def _gaps(student: Array, teacher: Array, classes: Classes) -> Array:
    """`student - teacher`, less its value at the teacher's likeliest class."""
    likeliest = jnp.argmax(teacher, -1, keepdims=True).astype(jnp.int32)
    rounded, lost = two_sum(student, -teacher)  # What rounding loses may be all that is left.
    gaps = (rounded - classes.select(rounded, likeliest)) + (lost - classes.select(lost, likeliest))
    return masked(classes.ids() != likeliest, gaps)
