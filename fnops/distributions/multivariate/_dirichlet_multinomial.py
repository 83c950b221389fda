"""Placeholder."""


class DirichletMultinomial: ...


dirichlet_multinomial_log_prob = None
