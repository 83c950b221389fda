"""What `Truncated`, `Censored`, `ZeroInflated` and `Masked` must all do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special, stats

from fnops import distributions as fd
from tests.reference import tails as true
from tests.support import assert_close, mesh

INF, NAN, KEY = np.inf, np.nan, jax.random.key(0)
extended = pytest.mark.extended
TWO = stats.poisson(2)


@extended
@pytest.mark.parametrize(
    ("d", "log_prob"),
    [
        (fd.Truncated(fd.Poisson(2.0), 1), lambda k: true.truncated_log_prob(TWO, k, 1, INF)),
        (fd.Censored(fd.Poisson(2.0), 1, 4), lambda k: true.censored_log_prob(TWO, k, 1, 4)),
        (
            fd.ZeroInflated(fd.Poisson(2.0), probs=0.25),
            lambda k: true.zero_inflated_log_prob(TWO, k, 0.25),
        ),
    ],
    ids=["Truncated", "Censored", "ZeroInflated"],
)
def test_counts_agree_in_every_method(d, log_prob):
    k, q = np.arange(-1, 30), np.array([0.1, 0.4, 0.7, 0.99], "f4")

    def run(d):
        return d.sample(KEY, 4000), d.log_prob(k), d.cdf(k), d.icdf(q), d.support.contains(k)

    draws, log_probs, cdf, quantiles, contained = jax.jit(run)(d)
    masses = np.exp(log_prob(k))
    assert_close((log_probs, cdf), (log_prob(k), masses.cumsum()))
    np.testing.assert_array_equal(quantiles, k[np.searchsorted(masses.cumsum(), q)])
    np.testing.assert_array_equal(contained, masses > 0)
    assert draws.dtype == np.int32
    counts = np.bincount(draws + 1, minlength=len(k))
    assert (stats.binom.cdf(counts, 4000, masses) > 1e-4).all()
    assert (stats.binom.sf(counts - 1, 4000, masses) > 1e-4).all()


MAKERS = {
    "Truncated": lambda loc, s: fd.Truncated(fd.Logistic(loc, 1.0), -s, 4.0),
    "Censored": lambda loc, s: fd.Censored(fd.Logistic(loc, 1.0), -s, 1.0),
    "ZeroInflated": lambda loc, s: fd.ZeroInflated(fd.Logistic(loc, 1.0), logits=s),
    "Masked": lambda loc, s: fd.Masked(fd.Logistic(loc, 1.0), s > 1),
}


@extended
@pytest.mark.parametrize("name", MAKERS)
def test_they_compose(name):
    make, loc, s = MAKERS[name], np.float32([0, 1, 2]), np.float32([0.5, 2])

    def run(loc, s):
        d, weights = make(loc[None], s[:, None]), fd.Categorical(logits=jnp.zeros(3))
        model = fd.Joint({"m": fd.Normal(0.0, 1.0), "x": lambda m: make(m, s[1])})
        return (
            d.log_prob(1.0),
            jax.vmap(make, (None, 0))(loc, s).log_prob(1.0),
            fd.Independent(d, 1).log_prob(jnp.ones(3)),
            fd.MixtureSameFamily(weights, d).log_prob(1.0),
            model.log_prob({"m": 1.0, "x": 1.0}),
        )

    plain, mapped, summed, mixed, joint = jax.tree.map(np.asarray, jax.jit(run)(loc, s))
    expected = plain, plain.sum(1), special.logsumexp(plain, 1, 1 / 3)
    assert_close((mapped, summed, mixed), jax.tree.map(np.float64, expected), atol=1e-6)
    assert_close(joint, plain[1, 1] + stats.norm.logpdf(1))


@extended
@pytest.mark.parametrize("name", MAKERS)
def test_draws_follow_an_explicit_sharding(name):
    def run(loc):
        return MAKERS[name](loc, 2.0).sample(KEY, 2)

    loc = np.arange(4, dtype="f4")
    with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
        draws = jax.jit(run)(jax.device_put(loc, jax.P("data")))
    assert jax.typeof(draws).sharding.spec == jax.P(None, "data")
    assert_close(draws, np.asarray(jax.jit(run)(loc), float))


def test_wrong_arguments_raise():
    normal = fd.Normal(np.zeros(2), 1.0)
    with pytest.raises(ValueError, match=r"Truncated: .* event shape \(2,\); pass a scalar"):
        fd.Truncated(fd.Independent(normal, 1), 0)
    with pytest.raises(ValueError, match=r"Censored: .*`distribution` \(2,\), `low` \(3,\)"):
        fd.Censored(normal, np.zeros(3))
    with pytest.raises(ValueError, match="ZeroInflated: got neither of `logits` and `probs`"):
        fd.ZeroInflated(normal)
    with pytest.raises(TypeError, match="Masked: `where` has dtype int32; pass a boolean"):
        fd.Masked(normal, 1)
    with pytest.raises(ValueError, match="draws have no gradient in `logits` or `probs`"):
        jax.jit(jax.grad(lambda p: fd.ZeroInflated(normal, probs=p).sample(KEY)[0]))(0.5)


@extended
@pytest.mark.parametrize(
    ("d", "message"),
    [
        (fd.Truncated(fd.Exponential(1.0), high=-1.0), "Truncated: no mass lies"),
        (fd.Censored(fd.Exponential(1.0), 2, 1), "Censored: `low` must not be above `high`"),
        (fd.ZeroInflated(fd.Exponential(1.0), probs=2), "ZeroInflated: `probs` must be from 0"),
    ],
    ids=["Truncated", "Censored", "ZeroInflated"],
)
def test_wrong_values_give_nan_and_a_message(d, message):
    error, value = jax.jit(checkify.checkify(lambda d: d.log_prob(1.0)))(d)
    assert np.isnan(value)
    assert message in error.get()
