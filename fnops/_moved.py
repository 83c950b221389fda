"""Modules that have moved, and whose names users' pickles may still hold."""

import sys

from fnops import distributions, tree

# A pickle names the file that defined a class or function. Its package has the same names.
_DISTRIBUTIONS = """
    bernoulli beta binomial categorical cauchy dirichlet exponential gamma gumbel half_normal
    independent inverse_gamma joint laplace log_normal logistic mixture multinomial
    multivariate_normal_diag multivariate_normal_tril negative_binomial normal poisson sharded
    student_t transformed truncated_normal uniform
"""

sys.modules.update({f"fnops.distributions._{old}": distributions for old in _DISTRIBUTIONS.split()})
sys.modules["fnops.tree._paths"] = tree
sys.modules["fnops.distributions.combinators._joint"] = distributions
