"""The elementwise losses on probabilities, variances and rates, which have an edge at 0."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from numpy import inf, nan

import fnops
from tests.losses.support import checked_derivatives, has_finite_derivatives
from tests.reference import losses as reference
from tests.support import assert_close, assert_precise, float64, normal, of_any_size, seeds

SIZE = 32


def on_padded(loss, count):
    """`checked_derivatives` in all `count` arrays, which may have any length up to `SIZE`."""
    program = checked_derivatives(loss, tuple(range(count)))

    def run(*arrays, **options):
        error, *results = program(*(np.resize(np.float32(x), SIZE) for x in arrays), **options)
        return error, *(x[: len(arrays[0])] for x in results)

    return run


binary = on_padded(fnops.binary_cross_entropy, 2)
gaussian = on_padded(fnops.gaussian_nll_loss, 3)
of_rates = on_padded(functools.partial(fnops.poisson_loss, log_input=False, full=True), 2)
of_log_rates = on_padded(functools.partial(fnops.poisson_loss, full=True), 2)


@given(seed=seeds)
def test_binary_cross_entropy_at_any_magnitude(seed):
    rng = np.random.default_rng(seed)
    p = np.float32([10 ** rng.uniform(-36, 0, 16), 1 - 10 ** rng.uniform(-7, -0.1, 16)]).ravel()
    y = np.clip(rng.uniform(-1, 2, SIZE), 0, 1).astype("f4")
    error, values, forward, dp, dy = binary(p, y)
    p, y = float64((p, y))
    assert error is None
    assert_precise(values, reference.binary_cross_entropy(p, y))
    for derivative in forward, dp:
        assert_precise(derivative, (p - y) / (p * (1 - p)), y / p + (1 - y) / (1 - p))
    assert_precise(dy, np.log1p(-p) - np.log(p), -np.log1p(-p) - np.log(p))


def test_binary_cross_entropy_at_zero_and_one():
    error, values, forward, dp, dy = binary([0, 1, 0, 1, -0.0, 0], [0, 1, 1, 0, 1, 0.5])
    assert error is None
    assert values.tolist() == [0, 0, inf, inf, inf, inf]
    assert forward.tolist() == dp.tolist() == [1, -1, -inf, inf, -inf, -inf]
    assert np.isfinite(dy).all()


def test_the_curvature_at_a_certain_label():
    slope = jax.grad(fnops.binary_cross_entropy)
    both_modes = jax.vmap(lambda p, y: (jax.jacfwd(slope)(p, y), jax.grad(slope)(p, y)))
    results = jax.jit(both_modes)(np.float32([0, 1, 1e-30, 0.5]), np.float32([0, 1, 0, 1]))
    assert_close(results, (np.array([1, 1, 1, 4]),) * 2)


@given(seed=seeds)
def test_gaussian_at_any_magnitude(seed):
    x, y, v = (of_any_size(SIZE, seed=seed + i, per_entry=True) for i in range(3))
    error, values, forward, dx, dy, dv = gaussian(x, y, abs(v), eps=1e-6)
    assert error is None
    e, clamped = float64(x) - float64(y), np.maximum(abs(float64(v)), 1e-6)
    scale = abs(np.log(clamped)) + e * e / clamped
    assert_precise(values, reference.gaussian_nll_loss(x, y, abs(v)), scale)
    for derivative in forward, dx, -dy:
        assert_precise(derivative, e / clamped)
    # A clamped variance has the gradient of one that is at `eps`.
    assert_precise(dv, (1 / clamped - (e / clamped) ** 2) / 2, 1 / clamped + (e / clamped) ** 2)


def test_gaussian_at_infinity():
    _, values, forward, dx, _, dv = gaussian([inf, -inf, 3], [0], [1, 1, inf], eps=0.0)
    assert values.tolist() == [inf] * 3
    assert forward.tolist() == dx.tolist() == [inf, -inf, 0]
    assert dv.tolist() == [-inf, -inf, 0]


def test_a_masked_variance_is_no_mistake_without_eps():
    loss = checked_derivatives(fnops.gaussian_nll_loss, (2,))
    x, v = np.float32([[1, 1], [1, nan]])
    error, values, _, dv = loss(x, 1.0, v, eps=0.0, where=np.array([True, False]))
    assert (error, values.tolist(), dv.tolist()) == (None, [0, 0], [0.5, 0])


@pytest.mark.parametrize(("shape", "as_full"), [((2,), (2, 1)), ((1, 3), (1, 3)), ((), ())])
def test_shared_variances(shape, as_full):
    x, v = normal(2, 3), 1 + normal(*shape, seed=1) ** 2
    expected = reference.gaussian_nll_loss(x, 0, np.reshape(v, as_full))
    assert_close(fnops.gaussian_nll_loss(x, 0, v), expected)


def test_a_square_batch_has_one_variance_for_each_row():
    x, v = normal(3, 3), 1 + normal(3, seed=1) ** 2
    assert_close(fnops.gaussian_nll_loss(x, 0, v), reference.gaussian_nll_loss(x, 0, v[:, None]))


@pytest.mark.parametrize(("means", "variances"), [((2, 3), (3,)), ((3,), (3, 1)), ((2, 1), (2, 3))])
def test_variances_of_a_wrong_shape(means, variances):
    with pytest.raises(ValueError, match=r"^gaussian_nll_loss: `variances` has shape .*; pass"):
        fnops.gaussian_nll_loss(np.ones(means), 0, np.ones(variances))


@given(seed=seeds)
def test_the_full_poisson_loss_keeps_its_digits_for_large_counts(seed):
    rng = np.random.default_rng(seed)
    counts = np.floor(10 ** rng.uniform(-1, 7, SIZE)).astype("f4")
    rates = np.float32((counts + 1) * np.exp(normal(SIZE, seed=seed) / np.sqrt(counts + 1)))
    t, big = float64(counts), np.maximum(float64(counts), 1)
    for log_input, x in (False, rates), (True, np.log(rates)):
        run = of_log_rates if log_input else functools.partial(of_rates, eps=0.25)
        error, values, _, dx, dt = run(x, counts)
        assert error is None
        options = {"log_input": log_input, "full": True, "eps": 0.25}
        expected = reference.poisson_loss(x, counts, **options)
        assert_precise(values, expected, abs(expected) + 1, rtol=1e-4)
        mean = np.exp(float64(x)) if log_input else float64(x) + 0.25
        unit = mean if log_input else 1
        assert_precise(dx, (1 - t / mean) * unit, (1 + t / mean) * unit)
        slope = (t > 1) * (np.log(big) + 0.5 / big) - np.log(mean)
        assert_precise(dt, slope, 1 + abs(np.log(mean)))


def test_poisson_at_rates_of_zero_and_infinity():
    counts = [0, 1, 2, 0, 2]
    _, values, forward, dx, dt = of_rates([0, 0, 0, inf, inf], counts, eps=0.0)
    assert values.tolist() == [0, inf, inf, inf, inf]
    assert forward.tolist() == dx.tolist() == [1, -inf, -inf, 1, 1]
    assert np.isfinite(dt).all()
    _, values, _, dx, _ = of_log_rates([-inf, -inf, -inf, inf, inf], counts)
    assert values.tolist() == [0, inf, inf, inf, inf]
    assert dx.tolist() == [0, -1, -2, inf, inf]


@pytest.mark.extended
def test_second_derivatives_are_finite_at_zero():
    def total(x):
        poisson = fnops.poisson_loss(x, np.float32([0, 0, 3]), log_input=False, full=True, eps=0.0)
        return poisson + fnops.gaussian_nll_loss(x, 0, x)

    assert has_finite_derivatives(total, [0, 1e-30, 2])


# A wrong entry must spoil only its own loss, the second of two. A wrong `eps` spoils both.
@pytest.mark.parametrize(
    ("run", "arrays", "options", "message"),
    [
        (binary, ([0.5, 1.5], [1]), {}, "binary_cross_entropy: `probs`"),
        (binary, ([0.5, -0.5], [0]), {}, "binary_cross_entropy: `probs`"),
        (binary, ([0.5, nan], [0]), {}, "binary_cross_entropy: `probs`"),
        (binary, ([0.5, 0.5], [1, 2]), {}, "binary_cross_entropy: `probs` and `labels`"),
        (gaussian, ([1, 1], [1], [0, -1]), {"eps": 0.1}, "gaussian_nll_loss: `variances`"),
        (gaussian, ([1, 1], [1], [1, 0]), {"eps": 0.0}, "gaussian_nll_loss: `variances`"),
        (gaussian, ([1, 1], [1], [1]), {"eps": -1.0}, "gaussian_nll_loss: `variances` and `eps`"),
        (of_rates, ([1, -1], [0]), {"eps": 2.0}, "poisson_loss: with `log_input=False`"),
        (of_rates, ([5, 5], [2]), {"eps": -1.0}, "poisson_loss: with `log_input=False`"),
        (of_rates, ([1, 1], [2, -1]), {"eps": 0.0}, "poisson_loss: `targets`"),
    ],
)
def test_a_bad_value_gives_nan_and_a_message(run, arrays, options, message):
    error, *results = run(*arrays, **options)
    assert error.startswith(message)
    assert np.isnan(results[:3]).tolist() == [[options.get("eps") == -1, True]] * 3
