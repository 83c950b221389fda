"""Knowledge distillation, from logits or from the two heads that would give them."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import option
from fnops._core.dtypes import wide_dtype
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.exponentials import subtract_max
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._blocked.engine import HeadFormula
from fnops.losses._classes import ClassAxis, Classes
from fnops.losses._head import checked_head
from fnops.losses._operands import check_operands, last_axis, mask_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction, loss_mask
from fnops.losses._soft_cap import capped, checked_soft_cap
from fnops.losses._statistics.divergences import js_divergence, kl_divergence
from fnops.losses._statistics.statistic import Summarize, summarizer, with_logits
from fnops.losses._temperature import checked_temperature

_KINDS = ("kl", "reverse_kl", "js", "mse")


def _distillation(
    op_name: str, kind: str, summarize: Summarize, operands: tuple[Array, Array | None]
) -> Array:
    """Each row's loss. `summarize` has the student's logits, and then the teacher's."""
    temperature, soft_cap = operands
    summarize = capped(summarize, soft_cap)
    if kind == "mse":
        # The temperature has no effect, unless it is invalid.
        return summarize(_MeanSquaredError())[1] * jnp.where(temperature > 0, 1, temperature)
    if kind != "reverse_kl":
        summarize = with_logits(summarize, _teacher_first)
    divergence = js_divergence if kind == "js" else kl_divergence
    losses, maxima = divergence(summarize, 1 / temperature)
    message = f"{op_name}: a row of logits holds NaN or only -inf; mask it by `where`"
    return nan_unless(jnp.minimum(*maxima) > -jnp.inf, losses * temperature * temperature, message)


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

    No gradient reaches the teacher, and a class that both rule out with `-inf` adds no term. A
    divergence keeps its digits for a close student and at a high temperature, where `kl_div` of two
    `log_softmax`, in PyTorch or optax, is rounding error that can be negative.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        temperature: `T`, above 0. Below, `p` is `softmax(teacher / T)` and `q` is
            `softmax(student / T)`.
        kind: `"kl"` is `T**2 * KL(p || q)`, and `"reverse_kl"` is `T**2 * KL(q || p)`. Either is
            inf if its second distribution alone rules a class out. `"js"` is `T**2` times the mean
            of `KL(p || m)` and `KL(q || m)`, with `m = (p + q) / 2`. `"mse"` is
            `mean((student - teacher)**2)` over the classes, whatever `T` is.

    Examples:
        >>> print(f"{fnops.distillation_loss([1e-4, 0.0], [0.0, 0.0]):.3e}")
        1.250e-09
    """
    kind = option("kind", kind, _KINDS)
    arrays = check_operands(student_logits=student_logits, teacher_logits=teacher_logits)
    axes = last_axis("student_logits", arrays[0], "classes")
    (student, teacher), where = mask_operands(arrays, where, axes)
    if not student.shape[-1]:
        raise ArgumentError(f"`student_logits` {student.shape} has no classes; pass at least one")
    temperature = checked_temperature("distillation_loss", temperature, student.dtype)
    summarize = summarizer(ClassAxis.last(student), student, lax.stop_gradient(teacher))
    losses = _distillation("distillation_loss", kind, summarize, (temperature, None))
    return apply_reduction(losses[..., 0], weights, where, reduction, axis_name)


@op(static=("kind", "chunk_size", "class_axis_name", *REDUCTION_OPTIONS))
def linear_distillation_loss(
    hidden: ArrayLike,
    kernel: ArrayLike,
    teacher_hidden: ArrayLike,
    teacher_kernel: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    teacher_bias: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    kind: str = "kl",
    soft_cap: ArrayLike | None = None,
    chunk_size: int | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
    class_axis_name: AxisName = None,
) -> Array:
    """`distillation_loss` of two heads' logits, without ever holding all of either's.

    The student's are `hidden @ kernel + bias`, and the teacher's likewise. The two have the same
    tokens and classes, and their widths and dtypes may differ. No gradient reaches the teacher.

    Args:
        hidden: As in `linear_cross_entropy`, like all arguments not listed here.
        temperature: As in `distillation_loss`, like `kind`.
        soft_cap: It caps both heads' logits, before the temperature divides them.

    Returns:
        Losses of shape `(...)`, or their reduction, in at least float32.

    Examples:
        >>> student = jnp.ones((3, 8)), jnp.zeros((8, 2))
        >>> teacher = jnp.ones((3, 1)), jnp.array([[0.0, 1.0]])
        >>> print(f"{fnops.linear_distillation_loss(*student, *teacher, reduction='mean'):.4f}")
        0.1109
    """
    name, kind = "linear_distillation_loss", option("kind", kind, _KINDS)
    student = checked_head(hidden, kernel, bias)
    teacher = lax.stop_gradient(
        checked_head(teacher_hidden, teacher_kernel, teacher_bias, "teacher_")
    )
    classes = student.classes(class_axis_name)
    if teacher.classes(class_axis_name).shape != classes.shape:
        raise ArgumentError(
            f"`hidden @ kernel` has shape {classes.shape}, but `teacher_hidden @ teacher_kernel` "
            f"has {teacher.classes(None).shape}; pass heads with the same tokens and classes. If "
            "one vocabulary is padded, slice its kernel"
        )
    dtype = jnp.promote_types(*(wide_dtype(x.hidden.dtype) for x in (student, teacher)))
    if dtype != jnp.float32:  # One of them is float64.
        student, teacher = student.astype(dtype), teacher.astype(dtype)
    where = loss_mask(where, classes.rows)
    operands = (
        checked_temperature(name, temperature, dtype),
        checked_soft_cap(name, soft_cap, dtype),
    )
    return HeadFormula(
        formula=functools.partial(_distillation, name, kind),
        operands=operands,
        heads=(student.masked(where), teacher.shard_like(student).masked(where)),
        classes=classes,
        chunk_size=chunk_size,
    ).reduced(weights, where, reduction, axis_name)


def _teacher_first(student: Array, teacher: Array) -> tuple[Array, Array]:
    return teacher, student


class _MeanSquaredError(NamedTuple):
    """A statistic without anchors."""

    def anchors(self, classes: Classes, *logits: Array) -> None: ...

    def sums(self, classes: Classes, anchors: None, student: Array, teacher: Array) -> Array:
        # The error is 0 where both rule a class out.
        errors = with_derivative_of(student - teacher, subtract_max(student, teacher))
        return classes.sum(errors / classes.count * errors)

    def merge_anchors(self, parts: ClassAxis, anchors: None) -> None: ...

    def rescale(self, sums: Array, old: None, new: None) -> Array:
        return sums
