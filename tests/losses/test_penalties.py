import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnops
from tests.reference import losses as reference
from tests.support import assert_close, normal, seeds

l2_loss_and_gradient = jax.jit(jax.value_and_grad(fnops.l2_loss))


@given(st.sampled_from([(), (0, 2), (2, 3, 4)]), seeds, st.sampled_from([1e-15, 1, 1e15]))
def test_l2_loss_against_the_reference(shape, seed, size):
    x = normal(*shape, seed=seed) * np.float32(size)
    assert_close(l2_loss_and_gradient(x), (reference.l2_loss(x), x))


@given(st.sampled_from([[], [False, False], [True, False, True, True]]), st.floats(0.125, 10))
def test_l2_penalty_against_the_reference(mask, scale):
    params = [normal(2, 3), normal(4), normal(), normal(0)][: len(mask)]
    expected = reference.l2_penalty([p for p, on in zip(params, mask, strict=True) if on], scale)
    assert_close(fnops.l2_penalty(params, scale, mask=mask), expected)


def test_l2_loss_neither_overflows_nor_wraps():
    assert fnops.l2_loss(np.float16([300, 400])).item() == 125_000
    assert fnops.l2_loss(np.uint8([200])).item() == 20_000
    assert fnops.l2_loss(3 + 4j).item() == 12.5
    assert_close(l2_loss_and_gradient(np.float32(2e19))[0], 2e38)


def test_a_negative_scale_gives_nan():
    assert np.isnan(jax.jit(jax.value_and_grad(fnops.l2_penalty))(1.0, -1.0)).all()


def test_a_traced_mask_hides_nan():
    gradient = jax.jit(jax.grad(lambda params, mask: fnops.l2_penalty(params, mask=mask)))
    assert_close(gradient([2.0, np.nan], [True, False]), [2, 0])


def test_mistakes():
    with pytest.raises(TypeError, match=r"^l2_penalty: `params` holds a function at 'act'"):
        fnops.l2_penalty({"w": 1.0, "act": lambda x: x})
    with pytest.raises(ValueError, match=r"^l2_penalty: `scale` must be a scalar"):
        fnops.l2_penalty({"w": 1.0}, [1.0, 2.0])


@pytest.mark.parametrize(
    ("w", "scale", "expected"), [(1e20, 0, 0), (1e20, 1e-10, 5e29), (1e-25, 1e20, 5e-31)]
)
def test_the_scale_comes_before_the_square(w, scale, expected):
    assert_close(fnops.l2_penalty([w], scale), expected)
    assert_close(jax.jit(lambda w: fnops.l2_penalty(w, scale))(np.full(5000, w)), 5000 * expected)
