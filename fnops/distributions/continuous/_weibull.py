"""Placeholder."""


class Weibull: ...


weibull_log_prob = None
