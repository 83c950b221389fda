import functools

import numpy as np

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.contracts.rows.row import Row
from tests.reference.distributions import BIJECTORS
from tests.reference.distributions import distributions as true
from tests.support import normal

Wide = functools.partial(Row, dtypes=("wide",), extended=True)
X, LOC = normal(8, 3), normal(3, seed=1) / 2
SIZES, SCALE, SHAPE = (
    0.5 + np.abs(normal(*s, seed=i + 2)) for i, s in enumerate([(8, 3), (3,), (3,)])
)
SHARES, COUNTS = SIZES / 8, np.array([0, 2, 5], np.int32)
LOW, HIGH, FACTOR = -3 - SCALE, 3 + SHAPE, np.diag(SCALE) + np.tril(normal(3, 3), -1) / 2
CUTPOINTS = np.float32([-2.25, 0.5, 3.25])
CORRELATION_FACTOR = np.float32([[1, 0, 0], [0.6, 0.8, 0], [-2 / 7, 3 / 7, 6 / 7]])


def family(name, *inputs, call=None, **options):
    """`call` takes the function, and then the inputs."""

    def run(ops, *inputs):
        function = getattr(ops.distributions, f"{name}_log_prob")
        return call(function, *inputs) if call else function(*inputs)

    return Wide(f"fnops.distributions.{name}_log_prob", run, inputs, **options)


def composed(name, ours, truth, *inputs, **options):
    """For what the references spell in another way."""

    def run(ops, *inputs):
        return (truth if ops.distributions is true else ours)(*inputs)

    return Wide(f"fnops.{name}", run, inputs, **options)


def bijector(name):
    forward, _, slope = BIJECTORS[name]
    b = getattr(fb, name)()
    return composed(
        f"bijectors.{name}",
        lambda x: (b.forward(x), b.forward_log_det_jacobian(x)),
        lambda x: (forward(x), np.log(slope(x))),
        X,
        dtypes=("same", "wide"),
        smooth=2,
    )


def mixed(logits, log_probs):
    return np.log((np.exp(logits + log_probs)).sum(-1) / np.exp(logits).sum(-1))


def joint(loc):
    return fd.Joint({"w": fd.LogNormal(loc, 1), "x": lambda w: fd.Gamma(2, w)})


ROWS = [
    *(family(name, X, LOC, SCALE) for name in ("normal", "laplace", "logistic", "cauchy")),
    family("gumbel", X / 2, LOC, SCALE),
    family("half_normal", SIZES, SCALE),
    family("log_normal", SIZES, LOC, SCALE),
    family("truncated_normal", X, LOC, 3 * SCALE, LOW, HIGH),
    family("student_t", X, 3 * SHAPE, LOC, SCALE),
    family("half_cauchy", SIZES, SCALE),
    family("half_student_t", SIZES, 3 * SHAPE, SCALE),
    family("weibull", SIZES, SHAPE, 2 * SCALE),
    family("pareto", 4 + SIZES, 2 * SHAPE, SCALE),
    family("von_mises", X, LOC, SCALE),
    family("uniform", X, LOW, HIGH),
    family("exponential", SIZES, SCALE),
    family("gamma", SIZES, 2 * SHAPE, SCALE),
    family("inverse_gamma", SIZES, 2 * SHAPE, SCALE),
    family("beta", SHARES, SHAPE, 3 * SCALE, integers=None, cancels=True),
    family("bernoulli", X, call=lambda f, z: f(COUNTS % 2, logits=z)),
    family("categorical", X, call=lambda f, z: f(1, logits=z)),
    family("binomial", SHARES, call=lambda f, p: f(COUNTS, 5, probs=p), integers=None),
    family("multinomial", X, call=lambda f, z: f(COUNTS, 7, logits=z)),
    family("negative_binomial", X, SHAPE, call=lambda f, z, r: f(COUNTS, r, logits=z)),
    family("negative_binomial2", SIZES, SHAPE, call=lambda f, mean, r: f(COUNTS, mean, r)),
    family("geometric", X, call=lambda f, z: f(COUNTS, logits=z)),
    family("beta_binomial", SIZES, SHAPE, call=lambda f, a, b: f(COUNTS, 5, a, b)),
    family("ordered_logistic", X, CUTPOINTS, call=lambda f, loc, c: f(COUNTS % 4 + 1, loc, c)),
    family("dirichlet_multinomial", 2 * SIZES, call=lambda f, a: f(COUNTS, 7, a)),
    family("poisson", SIZES, call=lambda f, rate: f(COUNTS, rate)),
    family("dirichlet", 2 * SIZES, call=lambda f, a: f(np.float32([0.125, 0.25, 0.625]), a)),
    family("multivariate_normal_diag", X, LOC, SCALE),
    family("multivariate_normal_tril", X, LOC, FACTOR),
    family("multivariate_normal", X, LOC, FACTOR @ FACTOR.T + 3 * np.eye(3, dtype=np.float32)),
    family("multivariate_normal_low_rank", X, LOC, FACTOR[:, :2], 2 * SCALE),
    family("lkj_cholesky", 2 * SIZES, call=lambda f, a: f(CORRELATION_FACTOR, 3, a)),
    family(
        "relaxed_one_hot_categorical",
        X,
        2 * SCALE[0],
        call=lambda f, z, t: f(np.float32([0.125, 0.25, 0.625]), t, logits=z),
    ),
    composed(
        "distributions.Independent",
        lambda x, loc: fd.Independent(fd.Logistic(loc, 1), 1).log_prob(x),
        lambda x, loc: true.logistic_log_prob(x, loc, 1).sum(-1),
        X,
        LOC,
    ),
    composed(
        "distributions.Transformed",
        lambda x, loc, scale: fd.Transformed(
            fd.Normal(0, 1), fb.Chain([fb.Exp(), fb.Affine(loc, scale)])
        ).log_prob(x),
        true.log_normal_log_prob,
        SIZES,
        LOC,
        SCALE,
    ),
    composed(
        "distributions.Mixture",
        lambda x, z: fd.Mixture(
            fd.Categorical(logits=z), [fd.Normal(0, 1), fd.Cauchy(1, 2)]
        ).log_prob(x),
        lambda x, z: mixed(
            z, np.stack([true.normal_log_prob(x, 0, 1), true.cauchy_log_prob(x, 1, 2)], -1)
        ),
        X,
        LOC[:2],
    ),
    composed(
        "distributions.MixtureSameFamily",
        lambda z, loc: fd.MixtureSameFamily(fd.Categorical(logits=z), fd.Normal(loc, 1)).log_prob(
            1
        ),
        lambda z, loc: mixed(z, true.normal_log_prob(1, loc, 1)),
        X,
        LOC,
    ),
    composed(
        "distributions.Joint",
        lambda w, loc: joint(loc).log_prob({"w": w, "x": 2}),
        lambda w, loc: true.log_normal_log_prob(w, loc, 1) + true.gamma_log_prob(2, 2, w),
        SIZES,
        LOC,
    ),
    composed(
        "distributions.log_prob_ratio",
        lambda x, a, b: fd.log_prob_ratio(fd.Gamma(a, 2), x, fd.Gamma(b, 1), 1),
        lambda x, a, b: true.gamma_log_prob(x, a, 2) - true.gamma_log_prob(1, b, 1),
        SIZES,
        SHAPE,
        SCALE,
    ),
    composed(
        "distributions.kl_divergence",
        lambda x, scale: fd.kl_divergence(fd.Normal(x, scale), fd.Normal(0, 1)),
        lambda x, scale: (x**2 + scale**2 - 1) / 2 - np.log(scale),
        X,
        SCALE,
    ),
    *map(bijector, BIJECTORS),
    composed(
        "bijectors.Affine",
        lambda x, *parameters: fb.Affine(*parameters).inverse(x),
        lambda x, shift, scale: (x - shift) / scale,
        X,
        LOC,
        SCALE,
        dtypes=("same",),
    ),
    composed(
        "bijectors.inverse_log_det_jacobian_ratio",
        lambda x, y: fb.inverse_log_det_jacobian_ratio(
            fb.Chain([fb.Affine(0, 3), fb.Exp()]), x, fb.Chain([fb.Affine(0, 2), fb.Exp()]), y
        ),
        lambda x, y: np.log(y / x),
        SIZES,
        SHAPE,
        cancels=True,
    ),
]
