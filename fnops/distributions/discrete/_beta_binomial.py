"""Placeholder."""


class BetaBinomial: ...


beta_binomial_log_prob = None
