"""A key gives the same draws in every implementation."""

import jax
import numpy as np
import pytest
from scipy import stats

import fnops
import optim
from fnops import distributions as fd
from tests.support import assert_close, assert_close_normwise, normal

pytestmark = pytest.mark.gpu


def under(name, function, *arguments):
    with fnops.implementation(name):
        return jax.jit(function)(*arguments)


def test_the_noise_of_a_sampler():
    params = [normal(70, 3, 30), normal(5), normal(4, 4), normal()]
    sgld = optim.sgld(0.5, key=jax.random.key(0))
    update, state = sgld.update, jax.tree.map(np.array, sgld.init(params))
    for word in 7, 2**32 - 1:
        for stream in (x for x in jax.tree.leaves(state) if x.ndim):
            stream[1] = word
        # An update is a step plus noise, which may cancel.
        assert_close_normwise(*(under(n, update, params, state) for n in ("gpu", "cpu")), 1e-6)


def test_a_word_of_all_ones_in_the_key_of_a_leaf():
    key = np.uint32([1, 2**32 - 1, 2**31, 0])
    draws = [
        under(n, lambda k: optim._noise._normal(k, (99,), np.float32), key) for n in ("gpu", "cpu")
    ]
    assert_close(*draws, 1e-6)


@pytest.mark.parametrize(
    "classes", [37, *(pytest.param(n, marks=pytest.mark.extended) for n in (2, 600))]
)
def test_multinomial_counts(classes):
    trials, probs = np.array([0, 1, 90, 2**24, 2**30]), np.exp(normal(classes))

    def draw(key):
        return fd.Multinomial(trials, probs=probs).sample(key, 20)

    counts, plain = (
        np.asarray(under(name, draw, jax.random.key(0, impl="rbg"))) for name in ("gpu", "cpu")
    )
    assert (counts.sum(-1) == trials).all()
    assert (counts >= 0).all()
    assert (counts == plain)[:, :3].mean() > 0.99  # Rounding may move a count.
    expected = trials[3:, None] * (np.float64(probs) / np.float64(probs).sum())
    statistic = ((counts[:, 3:] - expected) ** 2 / expected).sum()
    assert 1e-4 < stats.chi2(40 * (classes - 1)).cdf(statistic) < 1 - 1e-4
