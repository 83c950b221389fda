import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental import checkify
from numpy import inf

import fnops
from tests.losses.support import has_finite_derivatives, numerical_gradients
from tests.reference import losses as reference
from tests.support import assert_close, assert_close_normwise, assert_precise, normal, seeds


def token_stats(ops, head, labels, **options):
    return ops.linear_token_stats(*head[:2], labels, bias=head[2], chunk_size=3, **options)


def total(stats, cotangents):
    return sum((x * c).sum() for x, c in zip(stats[:3], cotangents, strict=True))


@jax.jit
def stats_and_gradients(learned, labels, where, cotangents):
    def loss(learned):
        stats = token_stats(fnops, learned[0], labels, where=where, ignore_index=-100, **learned[1])
        return total(stats, cotangents), stats

    return jax.grad(loss, has_aux=True)(learned)


@pytest.mark.gpu
@pytest.mark.also_under("gpu", "reference", extended=True)
@settings(max_examples=8)
@given(seed=seeds, temperature=st.sampled_from([0.5, 3.0]), cap=st.sampled_from([2.0, 30.0]))
def test_against_the_reference(seed, temperature, cap):
    rng = np.random.default_rng(seed)
    head = 2 * normal(2, 3, 4, seed=seed), normal(4, 7, seed=seed + 1), normal(7, seed=seed + 2)
    labels, where = rng.choice([-100, *range(7)], (2, 3)), rng.random((2, 3)) > 0.2
    scalars, cotangents = {"temperature": temperature, "soft_cap": cap}, normal(3, 2, 3)
    spoiled = np.where(where[..., None], head[0], np.nan), *head[1:]
    gradients, stats = stats_and_gradients((spoiled, scalars), labels, where, cotangents)

    def truth(x):
        return token_stats(reference, x[0], labels, where=where, ignore_index=-100, **x[1])

    assert isinstance(stats, fnops.TokenStats)
    assert_close_normwise(tuple(stats), truth((head, scalars)))
    expected = numerical_gradients(lambda x: total(truth(x), cotangents), (head, scalars))
    assert_close_normwise(gradients, expected, 1e-4)


def of_logits(logits, label, ops=fnops, **options):
    head = np.ones(1, "f4"), np.zeros((1, len(logits)), "f4"), logits
    return token_stats(ops, head, label, **options)


@jax.jit
def stats_and_jacobian(logits, label):
    return jax.jacrev(lambda x: (lambda s: (s[:3], s))(of_logits(x, label)), has_aux=True)(logits)


LOW = np.finfo("f4").min


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("logits", "label"),
    [
        ([21, 0, 0, 0, 0, 0, 0], 0),
        ([-50, -40, -45, -60, 0, -70, -41], 4),
        ([0, 1, 2, 0, 0, 0, 60], 2),
        ([1e8] * 6 + [1e8 - 8], 1),
        ([0, 3, 0, 0, 3, 1, 3], 4),
        *(([x, x, x, 0, 1, 2.5, x], 3) for x in (-inf, LOW, -1e9)),
    ],
)
def test_each_entry_keeps_its_digits(logits, label):
    logits = np.float32(logits)
    jacobian, stats = jax.device_get(stats_and_jacobian(logits, label))
    log_probs, entropy, *_ = expected = of_logits(logits, label, reference)
    assert_close(tuple(stats), expected, 2e-5)
    log_p = np.array([of_logits(logits, i, reference)[0] for i in range(7)])
    p = np.exp(log_p)
    assert_precise(jacobian[0], np.where(np.arange(7) == label, -np.expm1(log_probs), -p))
    assert_precise(jacobian[1], -p * (np.where(p > 0, log_p, 0) + entropy), rtol=1e-3)
    assert_precise(jacobian[2], p)


def test_a_label_that_is_ruled_out_and_an_infinite_logit():
    _, stats = stats_and_jacobian(np.float32([0, 0, -inf, -inf, -inf, -inf, -inf]), 3)
    assert_close(tuple(stats), (-inf, np.log(2), np.log(2), 0))
    _, stats = stats_and_jacobian(np.float32([0, 0, 0, 0, inf, 0, 0]), 4)
    assert_close(tuple(stats), (0, 0, inf, 4))


@pytest.mark.extended
def test_second_derivatives_are_finite_where_classes_are_ruled_out():
    logits = [-inf, -inf, -inf, 0, 1, LOW, 90]
    assert has_finite_derivatives(lambda x: sum(of_logits(x, 4, soft_cap=99.0)[:3]), logits)


def test_wrong_values_give_nan_and_a_message():
    @jax.jit
    @checkify.checkify
    def run(logits, label, temperature, cap):
        def first(x):
            stats = of_logits(x, label, temperature=temperature, soft_cap=cap)
            return stats.log_probs, stats

        return jax.grad(first, has_aux=True)(logits)

    logits = normal(4)
    assert run(logits, 1, 1.0, 9.0)[0].get() is None
    for arguments, message in [
        ((logits, 4, 1.0, 9.0), "`labels` must be ids from 0 to 3"),
        ((logits, -1, 1.0, 9.0), "`labels` must be ids from 0 to 3"),
        ((logits, 1, 0.0, 9.0), "`temperature` must be above 0"),
        ((logits, 1, 1.0, -9.0), "`soft_cap` must be above 0"),
        ((logits - inf, 1, 1.0, 9.0), "a row of `logits` holds NaN or only -inf"),
    ]:
        error, (gradient, stats) = jax.device_get(run(*arguments))
        assert f"linear_token_stats: {message}" in error.get()
        assert np.isnan(stats.log_probs)
        assert np.isnan(gradient).any()
        assert np.isnan(stats.entropy) == ("labels" not in message)
        assert 0 <= stats.argmax < 4


def test_labels_must_be_ids():
    with pytest.raises(ValueError, match=r"^linear_token_stats: `labels` has shape \(4,\)"):
        of_logits(normal(4), np.ones(4))
