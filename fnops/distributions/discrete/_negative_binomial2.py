"""Placeholder."""


class NegativeBinomial2: ...


negative_binomial2_log_prob = None
