"""Distributions whose log-probs are accurate in float32, with ratios and KL divergences."""

from fnops.distributions._distribution import Distribution
from fnops.distributions._flat import Flat
from fnops.distributions._kl import kl_divergence, register_kl
from fnops.distributions._ratio import log_prob_ratio, register_log_prob_ratio
from fnops.distributions.combinators._censored import Censored
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._masked import Masked
from fnops.distributions.combinators._mixture import Mixture, MixtureSameFamily
from fnops.distributions.combinators._sharded import Sharded, sharded_log_prob
from fnops.distributions.combinators._transformed import Transformed
from fnops.distributions.combinators._truncated import Truncated
from fnops.distributions.combinators._zero_inflated import ZeroInflated
from fnops.distributions.continuous._beta import Beta, beta_log_prob
from fnops.distributions.continuous._cauchy import Cauchy, cauchy_log_prob
from fnops.distributions.continuous._exponential import Exponential, exponential_log_prob
from fnops.distributions.continuous._gamma import Gamma, gamma_log_prob
from fnops.distributions.continuous._gumbel import Gumbel, gumbel_log_prob
from fnops.distributions.continuous._half_cauchy import HalfCauchy, half_cauchy_log_prob
from fnops.distributions.continuous._half_normal import HalfNormal, half_normal_log_prob
from fnops.distributions.continuous._half_student_t import HalfStudentT, half_student_t_log_prob
from fnops.distributions.continuous._inverse_gamma import InverseGamma, inverse_gamma_log_prob
from fnops.distributions.continuous._laplace import Laplace, laplace_log_prob
from fnops.distributions.continuous._log_normal import LogNormal, log_normal_log_prob
from fnops.distributions.continuous._logistic import Logistic, logistic_log_prob
from fnops.distributions.continuous._normal import Normal, normal_log_prob
from fnops.distributions.continuous._pareto import Pareto, pareto_log_prob
from fnops.distributions.continuous._student_t import StudentT, student_t_log_prob
from fnops.distributions.continuous._truncated_normal import (
    TruncatedNormal,
    truncated_normal_log_prob,
)
from fnops.distributions.continuous._uniform import Uniform, uniform_log_prob
from fnops.distributions.continuous._von_mises import VonMises, von_mises_log_prob
from fnops.distributions.continuous._weibull import Weibull, weibull_log_prob
from fnops.distributions.discrete._bernoulli import Bernoulli, bernoulli_log_prob
from fnops.distributions.discrete._beta_binomial import BetaBinomial, beta_binomial_log_prob
from fnops.distributions.discrete._binomial import Binomial, binomial_log_prob
from fnops.distributions.discrete._categorical import Categorical, categorical_log_prob
from fnops.distributions.discrete._geometric import Geometric, geometric_log_prob
from fnops.distributions.discrete._negative_binomial import (
    NegativeBinomial,
    negative_binomial_log_prob,
)
from fnops.distributions.discrete._negative_binomial2 import (
    NegativeBinomial2,
    negative_binomial2_log_prob,
)
from fnops.distributions.discrete._ordered_logistic import (
    OrderedLogistic,
    ordered_logistic_log_prob,
)
from fnops.distributions.discrete._poisson import Poisson, poisson_log_prob
from fnops.distributions.models._joint import Joint
from fnops.distributions.models._parts import Deterministic, Factor
from fnops.distributions.multivariate._dirichlet import Dirichlet, dirichlet_log_prob
from fnops.distributions.multivariate._dirichlet_multinomial import (
    DirichletMultinomial,
    dirichlet_multinomial_log_prob,
)
from fnops.distributions.multivariate._lkj_cholesky import LKJCholesky, lkj_cholesky_log_prob
from fnops.distributions.multivariate._multinomial import Multinomial, multinomial_log_prob
from fnops.distributions.multivariate._multivariate_normal_diag import (
    MultivariateNormalDiag,
    multivariate_normal_diag_log_prob,
)
from fnops.distributions.multivariate._multivariate_normal_full import (
    MultivariateNormal,
    multivariate_normal_log_prob,
)
from fnops.distributions.multivariate._multivariate_normal_low_rank import (
    MultivariateNormalLowRank,
    multivariate_normal_low_rank_log_prob,
)
from fnops.distributions.multivariate._multivariate_normal_tril import (
    MultivariateNormalTriL,
    multivariate_normal_tril_log_prob,
)
from fnops.distributions.multivariate._relaxed_one_hot_categorical import (
    RelaxedOneHotCategorical,
    relaxed_one_hot_categorical_log_prob,
)

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Deterministic",
    "Dirichlet",
    "DirichletMultinomial",
    "Distribution",
    "Exponential",
    "Factor",
    "Flat",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Independent",
    "InverseGamma",
    "Joint",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Masked",
    "Mixture",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateNormalDiag",
    "MultivariateNormalLowRank",
    "MultivariateNormalTriL",
    "NegativeBinomial",
    "NegativeBinomial2",
    "Normal",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "RelaxedOneHotCategorical",
    "Sharded",
    "StudentT",
    "Transformed",
    "Truncated",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "bernoulli_log_prob",
    "beta_binomial_log_prob",
    "beta_log_prob",
    "binomial_log_prob",
    "categorical_log_prob",
    "cauchy_log_prob",
    "dirichlet_log_prob",
    "dirichlet_multinomial_log_prob",
    "exponential_log_prob",
    "gamma_log_prob",
    "geometric_log_prob",
    "gumbel_log_prob",
    "half_cauchy_log_prob",
    "half_normal_log_prob",
    "half_student_t_log_prob",
    "inverse_gamma_log_prob",
    "kl_divergence",
    "laplace_log_prob",
    "lkj_cholesky_log_prob",
    "log_normal_log_prob",
    "log_prob_ratio",
    "logistic_log_prob",
    "multinomial_log_prob",
    "multivariate_normal_diag_log_prob",
    "multivariate_normal_log_prob",
    "multivariate_normal_low_rank_log_prob",
    "multivariate_normal_tril_log_prob",
    "negative_binomial2_log_prob",
    "negative_binomial_log_prob",
    "normal_log_prob",
    "ordered_logistic_log_prob",
    "pareto_log_prob",
    "poisson_log_prob",
    "register_kl",
    "register_log_prob_ratio",
    "relaxed_one_hot_categorical_log_prob",
    "sharded_log_prob",
    "student_t_log_prob",
    "truncated_normal_log_prob",
    "uniform_log_prob",
    "von_mises_log_prob",
    "weibull_log_prob",
]
