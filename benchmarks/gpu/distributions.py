"""Log-probs, cdfs, samplers and bijectors, in float32."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import stats

from benchmarks.gpu.work import KEY, Work, ids, positive, shares, single, work
from fnops import bijectors as fb
from fnops import distributions as fd


def log_probs(shrink: int) -> Iterator[Work]:
    """Each of 4 M values has parameters of its own."""
    shape = 65536 // shrink, 64
    x, loc, p, counts = single(*shape), single(*shape), shares(*shape), ids(10, *shape)
    size, a, b = (positive(*shape) for _ in range(3))
    low, high = a.then(lambda a: -6 - a), b.then(lambda b: 6 + b)
    covariance = single(64, 64).then(lambda m: m @ m.T + 8 * jnp.eye(64))
    for name, inputs, peer in [
        ("normal", (x, loc, a), stats.norm.logpdf),
        ("half_normal", (size, a), None),
        ("log_normal", (size, loc, a), None),
        ("truncated_normal", (x, loc, a, low, high), None),
        ("laplace", (x, loc, a), stats.laplace.logpdf),
        ("logistic", (x, loc, a), stats.logistic.logpdf),
        ("cauchy", (x, loc, a), stats.cauchy.logpdf),
        ("gumbel", (x, loc, a), None),  # That of jax.scipy has no gradient in its scale.
        ("student_t", (x, b, loc, a), stats.t.logpdf),
        ("half_cauchy", (size, a), None),
        ("half_student_t", (size, b, a), None),
        ("weibull", (size, a, b), None),
        ("pareto", (high, a, p), lambda x, a, scale: stats.pareto.logpdf(x, a, scale=scale)),
        ("von_mises", (x, loc, a), lambda x, loc, kappa: stats.vonmises.logpdf(x - loc, kappa)),
        ("uniform", (x, low, high), None),
        ("exponential", (size, a), None),
        ("gamma", (size, a, b), lambda x, a, rate: stats.gamma.logpdf(x, a, scale=1 / rate)),
        ("inverse_gamma", (size, a, b), None),
        ("beta", (p, a, b), stats.beta.logpdf),
        ("poisson", (counts, a), stats.poisson.logpmf),
        ("negative_binomial2", (counts, a, b), None),
        ("ordered_logistic", (counts, x, shares(9).then(jnp.cumsum)), None),
        ("dirichlet", (x.then(jax.nn.softmax), a), None),
        ("multivariate_normal_diag", (x, loc, a), None),
        (
            "multivariate_normal_tril",
            (x, loc, shares(64, 64).then(lambda m: m + 8 * jnp.eye(64))),
            None,
        ),
        ("multivariate_normal", (x, loc, covariance), stats.multivariate_normal.logpdf),
        ("multivariate_normal_low_rank", (x, loc, single(64, 8), positive(64)), None),
    ]:
        ours = getattr(fd, f"{name}_log_prob")
        yield work(f"{name}_log_prob", ours, *inputs, peer=peer and ("jax.scipy", peer))
    for name, given in [
        ("bernoulli", lambda k: (k % 2,)),
        ("categorical", lambda k: (k[:, 0],)),
        ("binomial", lambda k: (k, 10)),
        ("negative_binomial", lambda k: (k, 10)),
        ("geometric", lambda k: (k,)),
        ("multinomial", lambda k: (k, k.sum(1))),
    ]:
        ours = getattr(fd, f"{name}_log_prob")
        yield work(f"{name}_log_prob", lambda k, z, f=ours, g=given: f(*g(k), logits=z), counts, x)
    yield work(
        "lkj_cholesky_log_prob",
        lambda factor, a: fd.lkj_cholesky_log_prob(factor, 8, a),
        single(shape[0], 28).then(fb.CorrCholesky().forward),
        positive(shape[0]),
    )
    yield work(
        "relaxed_one_hot_categorical_log_prob",
        lambda x, t, z: fd.relaxed_one_hot_categorical_log_prob(x, t, logits=z),
        x.then(jax.nn.softmax),
        positive(shape[0]),
        loc,
    )

    def beta_binomial(k: Array, a: Array, b: Array) -> Array:
        return fd.beta_binomial_log_prob(k, 10, a, b)

    def dirichlet_multinomial(k: Array, a: Array) -> Array:
        return fd.dirichlet_multinomial_log_prob(k, k.sum(1), a)

    peer = "jax.scipy", lambda k, a, b: stats.betabinom.logpmf(k, 10, a, b)
    yield work("beta_binomial_log_prob", beta_binomial, counts, a, b, peer=peer)
    yield work("dirichlet_multinomial_log_prob", dirichlet_multinomial, counts, a)

    def joint(w: Array, x: Array) -> Array:
        model = fd.Joint({"w": fd.LogNormal(0, 1), "x": lambda w: fd.Normal(0, w)})
        return model.log_prob({"w": w, "x": x})

    def mixture(z: Array, loc: Array) -> Array:
        parts = [fd.Normal(loc[:, 0], 1), fd.Cauchy(loc[:, 1], 1)]
        return fd.Mixture(fd.Categorical(logits=z[:, :2]), parts).log_prob(1)

    def same_family(z: Array, loc: Array) -> Array:
        return fd.MixtureSameFamily(fd.Categorical(logits=z), fd.Normal(loc, 1)).log_prob(1)

    for name, ours, inputs in [
        ("Independent", lambda x, m: fd.Independent(fd.Normal(m, 1), 1).log_prob(x), (x, loc)),
        (
            "Transformed",
            lambda y, m: fd.Transformed(fd.Normal(m, 1), fb.Tanh()).log_prob(y),
            (p, x),
        ),
        ("Mixture", mixture, (x, loc)),
        ("MixtureSameFamily", same_family, (x, loc)),
        ("Joint", joint, (a, x)),
        ("kl_divergence", lambda m, s: fd.kl_divergence(fd.Normal(m, s), fd.Normal(0, 1)), (x, a)),
        (
            "log_prob_ratio",
            lambda x, a, b: fd.log_prob_ratio(fd.Gamma(a, 1), x, fd.Gamma(b, 1), x),
            (size, a, b),
        ),
        (
            "inverse_log_det_jacobian_ratio",
            lambda x, y: fb.inverse_log_det_jacobian_ratio(fb.Exp(), x, fb.Exp(), y),
            (a, b),
        ),
    ]:
        yield work(name, ours, *inputs)
    for bijector in fb.Affine(1.0, 2.0), fb.Exp(), fb.Softplus(), fb.Sigmoid(), fb.Tanh():
        name = f"{type(bijector).__name__} and its log-det"
        yield work(name, lambda x, f=bijector: (f.forward(x), f.forward_log_det_jacobian(x)), x)


def cdfs_and_samplers(shrink: int) -> Iterator[Work]:
    shape = 16384 // shrink, 64
    x, a, b, p, counts = *(positive(*shape) for _ in range(3)), shares(*shape), ids(10, *shape)
    for name, ours, inputs in [
        ("Gamma", lambda x, a, b: fd.Gamma(a, b).cdf(x), (x, a, b)),
        ("Beta", lambda x, a, b: fd.Beta(a, b).cdf(x), (p, a, b)),
        ("StudentT", lambda x, df: fd.StudentT(df, 0, 1).cdf(x), (x, a)),
        ("Poisson", lambda k, rate: fd.Poisson(rate).cdf(k), (counts, a)),
        ("Binomial", lambda k, p: fd.Binomial(10, probs=p).cdf(k), (counts, p)),
    ]:
        yield work(f"{name}.cdf, 1 M", ours, *inputs, most_kernels=60)
    for name, family in [
        ("Gamma", lambda a: fd.Gamma(a, 1)),
        ("Dirichlet", fd.Dirichlet),
        ("VonMises", lambda a: fd.VonMises(0, a)),
    ]:
        yield work(f"{name}.sample, 1 M", lambda key, a, f=family: f(a).sample(key), KEY, a)
    for name, family, parameter, most in [
        ("Poisson.sample, 1 M", fd.Poisson, a, None),
        ("Binomial.sample, 1 M", lambda p: fd.Binomial(100, probs=p), p, None),
        (
            "Categorical.sample, (256, 50000)",
            lambda z: fd.Categorical(logits=z),
            single(256, 50000),
            60,
        ),
        (
            "Multinomial.sample, (256, 5000)",
            lambda z: fd.Multinomial(10**5, logits=z),
            single(256, 5000),
            60,
        ),
    ]:
        options = {"gradients": False, "most_kernels": most}
        yield work(name, lambda key, x, f=family: f(x).sample(key), KEY, parameter, **options)
