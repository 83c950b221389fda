"""`expand` gives what broadcast parameters give, alone and inside every combinator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fnops import bijectors
from fnops import distributions as fd
from tests.support import assert_close, normal

KEY, SHAPE = jax.random.key(0), (2, 3)
X = np.abs(normal(*SHAPE))
HALVES = [0.5, 0.5]
USES = {
    "alone": lambda d: d,
    "Independent": lambda d: fd.Independent(d, 1),
    "Transformed": lambda d: fd.Transformed(d, bijectors.Exp()),
    "Truncated": lambda d: fd.Truncated(d, 0.0, 9.0),
    "Censored": lambda d: fd.Censored(d, high=0.5),
    "ZeroInflated": lambda d: fd.ZeroInflated(d, probs=0.25),
    "Masked": lambda d: fd.Masked(d, np.array([True, False, True])),
    "Mixture": lambda d: fd.Mixture(fd.Categorical(probs=HALVES), [d, fd.Laplace(0.0, 1.0)]),
}


def pair(loc):
    return fd.Normal(loc, 2.0).expand(SHAPE), fd.Normal(jnp.broadcast_to(loc, SHAPE), 2.0)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_it_scores_as_broadcast_parameters_do(use):
    def scores(loc, which):
        return use(pair(loc)[which]).log_prob(X).sum()

    score = jax.jit(jax.value_and_grad(scores), static_argnums=1)
    assert_close(score(normal(3), 0), score(normal(3), 1))
    assert use(pair(1.0)[0]).batch_shape == use(pair(1.0)[1]).batch_shape


@pytest.mark.extended
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_copies_draw_apart(use):
    draws = jax.jit(lambda: use(pair(0.0)[0]).sample(KEY, 4000))()
    assert draws.shape == (4000, *SHAPE)
    assert abs(np.corrcoef(draws[:, 0, 0], draws[:, 1, 0])[0, 1]) < 0.06


def test_every_method_has_the_new_shape():
    @jax.jit
    def results(d):
        of_x = [getattr(d, m)(0.25) for m in ("log_prob", "cdf", "log_cdf", "log_survival", "icdf")]
        other = fd.Normal(0.0, 1.0)
        closed = fd.kl_divergence(d, other), fd.log_prob_ratio(other, 0.5, d, 0.25)
        return *of_x, *closed, d.mean(), d.variance(), d.mode(), d.entropy()

    assert_close(*map(results, pair(1.0)))


def test_it_follows_vmap_and_keeps_events():
    stacked = jax.vmap(lambda loc: fd.Normal(loc, 1.0).expand(3))(jnp.arange(2.0))
    assert stacked.batch_shape == SHAPE
    assert_close(stacked.mean(), [[0, 0, 0], [1, 1, 1]])
    shares = fd.Dirichlet(np.ones(4)).expand(3).expand(SHAPE)
    assert jax.eval_shape(shares.sample, KEY).shape == (*SHAPE, 4)


def test_a_mixture_takes_expanded_weights_and_components():
    d = fd.MixtureSameFamily(fd.Categorical(probs=HALVES).expand(3), fd.Normal(1.0, 2.0).expand(2))
    assert_close(jax.jit(d.log_prob)(0.0), np.full(3, fd.normal_log_prob(0.0, 1.0, 2.0)))


@pytest.mark.parametrize("shape", [(), (2,), (3, 2)])
def test_a_shape_that_does_not_hold_the_batch_is_refused(shape):
    with pytest.raises(ValueError, match="pass the whole new shape"):
        fd.Normal(np.zeros(3), 1.0).expand(shape)
