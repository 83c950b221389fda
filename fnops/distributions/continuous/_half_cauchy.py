"""Placeholder."""


class HalfCauchy: ...


half_cauchy_log_prob = None
