import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf
from scipy.special import softmax

import fnops
from tests.losses.support import has_finite_derivatives, numerical_gradients
from tests.reference import losses as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_precise,
    float64,
    normal,
    numerical_gradient,
    of_any_size,
    seeds,
    value_and_pullback,
)

DIVERGENCES = "kl", "reverse_kl", "js"


def in_blocks(student, teacher, **options):
    """The logits are the heads' biases, in three blocks."""
    head = np.ones(1, student.dtype), np.zeros((1, len(student)), student.dtype)
    return fnops.linear_distillation_loss(
        *head, *head, bias=student, teacher_bias=teacher, chunk_size=2, **options
    )


each_way = pytest.mark.parametrize("loss", [fnops.distillation_loss, in_blocks])
each_divergence = pytest.mark.parametrize("kind", DIVERGENCES)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _losses_and_gradients(loss, kind, student, teacher, temperature):
    loss = functools.partial(loss, temperature=temperature, kind=kind)
    return jax.vmap(jax.value_and_grad(loss))(student, teacher)


def losses_and_gradients(
    student, teacher, temperature=1.0, kind="kl", loss=fnops.distillation_loss
):
    """The rows are repeated up to 32, so that all tests of five classes share their programs."""
    padded = (np.resize(x, (32, x.shape[1])) for x in (student, teacher))
    results = _losses_and_gradients(loss, kind, *padded, temperature)
    return [x[: len(student)] for x in jax.device_get(results)]


def exact(student, teacher, temperature, kind):
    """Each row's loss and gradient, by mpmath. A close student's digits cancel even in float64."""

    def probabilities(logits):
        weights = [mpmath.exp((mpmath.mpf(z) - max(logits)) / temperature) for z in logits]
        return np.array(weights) / mpmath.fsum(weights)

    def log_ratio(a, b):
        return np.array([mpmath.log(x / y) if x else 0 for x, y in zip(a, b, strict=True)])

    def row(student, teacher):
        q, p = probabilities(student), probabilities(teacher)
        if kind == "kl":
            return p @ log_ratio(p, q), q - p
        if kind == "reverse_kl":
            return q @ log_ratio(q, p), q * (log_ratio(q, p) - q @ log_ratio(q, p))
        of_q, of_p = log_ratio(q, (p + q) / 2), log_ratio(p, (p + q) / 2)
        return (q @ of_q + p @ of_p) / 2, q * (of_q - q @ of_q) / 2

    with mpmath.workdps(60):
        losses, gradients = zip(*map(row, student.tolist(), teacher.tolist()), strict=True)
    return temperature**2 * np.float64(losses), temperature * np.array(gradients, float)


def assert_exact(loss, kind, student, teacher, temperature=1.0):
    losses, gradients = losses_and_gradients(student, teacher, temperature, kind, loss)
    true_losses, expected = exact(student, teacher, temperature, kind)
    assert_precise(losses, true_losses, rtol=1e-4)
    # These two subtract a mean of log-ratios, whose rounding is in proportion to the loss.
    rounding = 0 if kind == "kl" else true_losses / temperature / 100
    assert_precise(gradients, expected, (abs(expected).max(1) + rounding)[:, None], rtol=1e-4)


@each_way
@each_divergence
@settings(max_examples=6)
@given(seed=seeds, temperature=st.sampled_from([0.5, 1.0, 300.0]))
def test_near_and_far_students(loss, kind, temperature, seed):
    rng = np.random.default_rng(seed)
    teacher = (rng.normal(size=(32, 5)) * 10 ** rng.uniform(-1, 1, (32, 1))).astype("f4")
    noise = rng.normal(size=(32, 5)) * 10 ** rng.uniform(-3, 1, (32, 1))
    student = (teacher + noise + rng.choice([0, 100], (32, 1))).astype("f4")
    assert_exact(loss, kind, student, teacher, temperature)


@each_way
@each_divergence
def test_hard_cases(loss, kind):
    low = np.finfo("f4").min
    pairs = [
        ([1e-12, 0, 0, 0, 0], [0] * 5),
        ([30, 0, 0, 0, 0], [31, 0, 0, 0, 0]),
        ([0, 0, 0, 1, 50], [0, 0, 2, 0, 40]),
        ([1e8] * 5, [1, 2, 3, 4, 5]),
        ([200, 0, 0, 0, 1], [0, 0, 0, 1, 200]),
        # Whole blocks are ruled out, in the ways that people write it.
        *(([x, x, 0.5, 0, x], [x, x, 0, 0, x]) for x in (-inf, low, -1e9)),
        ([9, 0, -inf, -inf, -inf], [0, 0, -inf, -inf, -inf]),
    ]
    # One side alone rules a block out, where that is finite.
    pairs += [([0, -2, 1, 0, 3], [-inf, -inf, 0, 2, -inf])] * (kind != "reverse_kl")
    pairs += [([-inf, -inf, 0, 2, -inf], [0, -2, 1, 0, 3])] * (kind != "kl")
    assert_exact(loss, kind, *np.float32(pairs).swapaxes(0, 1))


@each_way
@each_divergence
def test_equal_logits_give_exactly_zero(loss, kind):
    logits = 9 * normal(32, 5)
    assert not np.any(np.c_[*losses_and_gradients(logits, logits, 0.7, kind, loss)])


@each_way
@each_divergence
def test_a_row_without_a_softmax_is_nan(loss, kind):
    bad, good = np.float32([[-inf] * 5, [0, 0, 0, np.nan, 0]]), normal(2, 5)
    losses, gradients = losses_and_gradients(np.r_[bad, good], np.r_[good, bad], 1.0, kind, loss)
    assert np.isnan(losses).all()
    assert np.isnan(gradients).all()
    assert np.isnan(losses_and_gradients(good, good, -1.0, kind, loss)[0]).all()


@each_way
def test_an_infinite_divergence(loss):
    few, many = np.float32([[[0, 1, -inf, -inf, 0]], [[0, 0, 1, 0, 0]]])
    losses, gradients = losses_and_gradients(few, many, 1.0, "kl", loss)
    assert losses == inf
    assert_close(gradients, softmax(few, 1) - softmax(many, 1))
    losses, gradients = losses_and_gradients(many, few, 1.0, "reverse_kl", loss)
    assert losses == inf
    assert not np.isfinite(gradients).all()


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.extended)])
@given(seed=seeds)
def test_any_magnitude(dtype, seed):
    student, teacher = (of_any_size(32, 5, seed=seed + i, dtype=dtype) for i in (0, 1))
    with jax.enable_x64(dtype == "float64"):
        losses, gradients = losses_and_gradients(student, teacher)
    student, teacher = float64((student, teacher))
    expected = reference.distillation_loss(student, teacher)
    assert (np.asarray(losses) >= 0).all()
    assert_precise(
        losses, expected, expected + 1e-6, rtol=1e-4
    )  # The reference cancels below that.
    assert_precise(gradients, softmax(student, 1) - softmax(teacher, 1), 1)


@pytest.mark.parametrize("kind", ["kl", "js", "mse"])
def test_classes_ruled_out_and_the_teachers_gradient(kind):
    student = np.float32([[0.5, 0, -np.inf], [9, 0, -np.inf]])
    teacher = np.float32([[0, 0, -np.inf]] * 2)
    loss = functools.partial(fnops.distillation_loss, kind=kind)
    losses, gradient = value_and_pullback(lambda t: loss(student, t), teacher, np.ones(2))
    expected = reference.distillation_loss(student[:, :2], teacher[:, :2], kind=kind)
    assert_close(losses, expected * (1 if kind != "mse" else 2 / 3))
    assert not np.asarray(gradient).any()
    assert has_finite_derivatives(lambda s: loss(s, teacher), student)


@each_divergence
def test_the_temperature_can_be_learned(kind):
    student = normal(4, 5)
    teacher = student + normal(4, 5, seed=1) * np.float32([[0.01], [0.3], [1], [9]])

    def total(ops):
        return lambda t: ops.distillation_loss(
            student, teacher, temperature=t, kind=kind, reduction="sum"
        )

    value_and_grad = jax.jit(jax.value_and_grad(total(fnops)))
    assert_close(value_and_grad(2.0)[1], numerical_gradient(total(reference), 2.0), 1e-4)
    assert np.isnan(value_and_grad(-1.0)[0])


STUDENT = normal(2, 3, 4), normal(4, 7, seed=1), normal(7, seed=2)
TEACHER = normal(2, 3, 6, seed=3), normal(6, 7, seed=4), normal(7, seed=5)


def of_heads(ops, student, teacher, **options):
    return ops.linear_distillation_loss(
        *student[:2], *teacher[:2], bias=student[2], teacher_bias=teacher[2], **options
    )


@pytest.mark.gpu
@pytest.mark.also_under("reference", extended=True)
@pytest.mark.parametrize("kind", ["KL", "mse"])
def test_two_heads_with_every_option(kind):
    teacher = tuple(x.astype(jnp.bfloat16) for x in TEACHER)
    options = {"kind": kind.lower(), "weights": normal(2, 1), "reduction": "sum", "chunk_size": 3}
    scalars = {"temperature": 2.0, "soft_cap": 3.0}
    value, (dstudent, dteacher, dscalars) = value_and_pullback(
        lambda x: of_heads(fnops, x[0], x[1], **x[2], **options | {"kind": kind}),
        (STUDENT, teacher, scalars),
        1,
    )

    def truth(x):
        return of_heads(reference, x[0], teacher, **x[1], **options)

    assert_close(value, truth((STUDENT, scalars)))
    assert_close_normwise(
        (dstudent, dscalars), numerical_gradients(truth, (STUDENT, scalars)), 1e-4
    )
    assert not any(np.any(x) for x in dteacher)


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        ((TEACHER[0], TEACHER[1][:, :6], None), r"`hidden @ kernel` .* \(2, 3, 6\); .* padded"),
        ((TEACHER[0][0], *TEACHER[1:]), r"`hidden @ kernel` .* has \(3, 7\)"),
        ((TEACHER[0], TEACHER[1].T, None), r"`teacher_hidden` has shape .* needs `.T`"),
        ((*TEACHER[:2], np.ones(6)), r"`teacher_bias` has shape \(6,\)"),
    ],
)
def test_heads_that_do_not_match(teacher, message):
    with pytest.raises(ValueError, match=f"^linear_distillation_loss: {message}"):
        of_heads(fnops, STUDENT, teacher)
