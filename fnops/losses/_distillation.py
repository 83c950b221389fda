"""Knowledge distillation. `p` is the teacher's distribution, and `q` the student's."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import option, scalar
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exact import two_sum
from fnops._special.exponentials import exp_remainder, subtract_max
from fnops.losses._classes import ClassAxis
from fnops.losses._operands import check_operands, last_axis, mask_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction

_SMALL_KL = 0.5  # Below this divergence, the terms of the usual sum cancel.


def _kl_divergence(student: Array, teacher: Array, inverse_temperature: Array) -> Array:
    """`sum(p * (log_p - log_q))`, with a last axis of size 1."""
    classes = ClassAxis.last(student)
    log_p, log_q = (_log_softmax(x, inverse_temperature, classes) for x in (teacher, student))
    p, in_support = jnp.exp(log_p), log_p != -jnp.inf
    kl = classes.sum(multiply_no_nan(p, masked(in_support, log_p - log_q)))

    # A small divergence is computed again, in a form whose terms are never negative. Let v be
    # log(q / p) less its mean under p. The divergence is then log1p(sum(p * (exp(v) - 1 - v))).
    is_small = kl < _SMALL_KL
    gaps = inverse_temperature * masked(is_small & (p > 0), _logit_gaps(student, teacher, classes))
    v = gaps - classes.sum(p * gaps)
    use_series = (jnp.abs(v) < 0.5) & (p > 0)
    large_terms = jnp.exp(masked(is_small, log_q + kl)) - p * (1 + v)  # p * exp(v) is q * exp(kl).
    terms = jnp.where(use_series, p * exp_remainder(masked(use_series, v)), large_terms)
    return jnp.where(is_small, jnp.log1p(masked(is_small, classes.sum(terms))), kl)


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
    arrays = check_operands(student_logits=student_logits, teacher_logits=teacher_logits)
    axes = last_axis("student_logits", arrays[0], "classes")
    (student, teacher), where = mask_operands(arrays, where, axes)
    if not student.shape[-1]:
        raise ArgumentError(f"`student_logits` {student.shape} has no classes; pass at least one")
    teacher = lax.stop_gradient(teacher)
    temperature = scalar("temperature", temperature, student.dtype)
    message = "distillation_loss: `temperature` must be above 0"
    student = nan_unless(temperature > 0, student, message)
    if kind == "mse":
        errors = subtract_max(student, teacher)  # This is 0 where both rule a class out.
        losses = jnp.sum(errors / student.shape[-1] * errors, -1)
    else:
        kl = _kl_divergence(student, teacher, 1 / temperature)[..., 0]
        losses = kl * temperature * temperature
    return apply_reduction(losses, weights, where, reduction, axis_name)


def _log_softmax(logits: Array, inverse_temperature: Array, classes: ClassAxis) -> Array:
    max_logit = classes.max(logits)
    shifted = subtract_max(logits, max_logit)
    message = "distillation_loss: a row of logits holds NaN or only -inf; mask it by `where`"
    valid = max_logit > -jnp.inf
    scale = nan_unless(valid, inverse_temperature + jnp.zeros_like(max_logit), message)
    shifted = multiply_no_nan(scale, shifted)
    return shifted - jnp.log(classes.sum(jnp.exp(shifted)))


def _logit_gaps(student: Array, teacher: Array, classes: ClassAxis) -> Array:
    """`student - teacher`, less its value at the teacher's likeliest class."""
    argmax = jnp.argmax(teacher, -1, keepdims=True).astype(jnp.int32)
    # The first difference keeps its rounding error, which may be all that the second leaves.
    rounded, error = (x - classes.take_by_sum(x, argmax) for x in two_sum(student, -teacher))
    gaps = rounded + error
    return masked(classes.ids() != argmax, gaps)
