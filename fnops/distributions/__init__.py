"""Distributions whose log-probs are accurate in float32, with ratios and KL divergences."""

from fnops.distributions._bernoulli import Bernoulli as Bernoulli
from fnops.distributions._bernoulli import bernoulli_log_prob as bernoulli_log_prob
from fnops.distributions._beta import Beta as Beta
from fnops.distributions._beta import beta_log_prob as beta_log_prob
from fnops.distributions._binomial import Binomial as Binomial
from fnops.distributions._binomial import binomial_log_prob as binomial_log_prob
from fnops.distributions._categorical import Categorical as Categorical
from fnops.distributions._categorical import categorical_log_prob as categorical_log_prob
from fnops.distributions._cauchy import Cauchy as Cauchy
from fnops.distributions._cauchy import cauchy_log_prob as cauchy_log_prob
from fnops.distributions._dirichlet import Dirichlet as Dirichlet
from fnops.distributions._dirichlet import dirichlet_log_prob as dirichlet_log_prob
from fnops.distributions._distribution import Distribution as Distribution
from fnops.distributions._exponential import Exponential as Exponential
from fnops.distributions._exponential import exponential_log_prob as exponential_log_prob
from fnops.distributions._gamma import Gamma as Gamma
from fnops.distributions._gamma import gamma_log_prob as gamma_log_prob
from fnops.distributions._gumbel import Gumbel as Gumbel
from fnops.distributions._gumbel import gumbel_log_prob as gumbel_log_prob
from fnops.distributions._half_normal import HalfNormal as HalfNormal
from fnops.distributions._half_normal import half_normal_log_prob as half_normal_log_prob
from fnops.distributions._independent import Independent as Independent
from fnops.distributions._inverse_gamma import InverseGamma as InverseGamma
from fnops.distributions._inverse_gamma import inverse_gamma_log_prob as inverse_gamma_log_prob
from fnops.distributions._joint import Joint as Joint
from fnops.distributions._kl import kl_divergence as kl_divergence
from fnops.distributions._kl import register_kl as register_kl
from fnops.distributions._laplace import Laplace as Laplace
from fnops.distributions._laplace import laplace_log_prob as laplace_log_prob
from fnops.distributions._log_normal import LogNormal as LogNormal
from fnops.distributions._log_normal import log_normal_log_prob as log_normal_log_prob
from fnops.distributions._logistic import Logistic as Logistic
from fnops.distributions._logistic import logistic_log_prob as logistic_log_prob
from fnops.distributions._mixture import Mixture as Mixture
from fnops.distributions._mixture import MixtureSameFamily as MixtureSameFamily
from fnops.distributions._multinomial import Multinomial as Multinomial
from fnops.distributions._multinomial import multinomial_log_prob as multinomial_log_prob
from fnops.distributions._multivariate_normal_diag import (
    MultivariateNormalDiag as MultivariateNormalDiag,
)
from fnops.distributions._multivariate_normal_diag import (
    multivariate_normal_diag_log_prob as multivariate_normal_diag_log_prob,
)
from fnops.distributions._multivariate_normal_tril import (
    MultivariateNormalTriL as MultivariateNormalTriL,
)
from fnops.distributions._multivariate_normal_tril import (
    multivariate_normal_tril_log_prob as multivariate_normal_tril_log_prob,
)
from fnops.distributions._negative_binomial import NegativeBinomial as NegativeBinomial
from fnops.distributions._negative_binomial import (
    negative_binomial_log_prob as negative_binomial_log_prob,
)
from fnops.distributions._normal import Normal as Normal
from fnops.distributions._normal import normal_log_prob as normal_log_prob
from fnops.distributions._poisson import Poisson as Poisson
from fnops.distributions._poisson import poisson_log_prob as poisson_log_prob
from fnops.distributions._ratio import log_prob_ratio as log_prob_ratio
from fnops.distributions._ratio import register_log_prob_ratio as register_log_prob_ratio
from fnops.distributions._sharded import Sharded as Sharded
from fnops.distributions._sharded import sharded_log_prob as sharded_log_prob
from fnops.distributions._student_t import StudentT as StudentT
from fnops.distributions._student_t import student_t_log_prob as student_t_log_prob
from fnops.distributions._transformed import Transformed as Transformed
from fnops.distributions._truncated_normal import TruncatedNormal as TruncatedNormal
from fnops.distributions._truncated_normal import (
    truncated_normal_log_prob as truncated_normal_log_prob,
)
from fnops.distributions._uniform import Uniform as Uniform
from fnops.distributions._uniform import uniform_log_prob as uniform_log_prob
