"""`Masked`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fnops import distributions as fd
from tests.distributions.support import value_and_gradients
from tests.reference import tails as true
from tests.support import assert_close

INF, NAN, KEY = np.inf, np.nan, jax.random.key(0)


class Rayleigh(fd.Distribution):
    scale: jax.Array

    @property
    def batch_shape(self):
        return jnp.shape(self.scale)

    def log_prob(self, x):
        return jnp.log(x / self.scale**2) - (x / self.scale) ** 2 / 2


@pytest.mark.parametrize(
    ("make", "twin"), [(fd.HalfNormal, stats.halfnorm), (Rayleigh, stats.rayleigh)]
)
def test_a_masked_value_changes_nothing(make, twin):
    x = np.float32([1, NAN, INF, -INF, -1, 0, 2])
    where = np.array([True, *[False] * 5, True])
    value, gradients = value_and_gradients(
        lambda x, scale: fd.Masked(make(scale), where).log_prob(x), x, np.full(7, 3, "f4")
    )
    assert_close(
        value, true.masked_log_prob(twin(0, 3), np.where(where, x, 1.0).astype(float), where)
    )
    assert not gradients[:, ~where].any()
    assert (gradients[:, where] != 0).all()


def test_a_masked_parameter_of_a_family_may_be_nan():
    def total(loc):
        return fd.Masked(fd.Normal(loc, [1.0, NAN]), [True, False]).log_prob([2.0, NAN]).sum()

    assert_close(jax.jit(jax.value_and_grad(total))(0.0), (stats.norm.logpdf(2), np.array(2.0)))


def test_a_mask_enlarges_the_batch_and_covers_whole_events():
    where, x = np.array([True, False, True]), np.float32([[1, 2], [NAN, -1], [1, -1]])
    d = fd.Masked(fd.Independent(fd.Exponential(np.ones(2, "f4")), 1), where)

    def run(d):
        return d.log_prob(x), d.support.contains(x), d.support._rules_out(x), d.sample(KEY)

    log_prob, contained, ruled_out, draws = jax.jit(run)(d)
    np.testing.assert_array_equal(log_prob, [-3, 0, -INF])
    np.testing.assert_array_equal(contained, [True, True, False])
    np.testing.assert_array_equal(np.argwhere(ruled_out), [[2, 1]])
    assert (d.batch_shape, draws.shape, len(np.unique(draws))) == ((3,), (3, 2), 6)


def test_kl_and_ratio_pass_through_a_mask():
    def run(where, other):
        p, q = fd.Masked(fd.Normal(1e-4, 1.0), where), fd.Masked(fd.Normal(0.0, 1.0), other)
        x = jnp.where(where, 1.0, NAN)
        return fd.kl_divergence(p, q), fd.log_prob_ratio(p, x, q, 1.0)

    kl, ratio = jax.jit(run)(np.array([True, False, False]), np.array([True, False, True]))
    assert_close(kl, np.array([5e-9, 0, NAN]))
    assert_close(ratio, np.array([1e-4 - 5e-9, 0, -stats.norm.logpdf(1)]))
