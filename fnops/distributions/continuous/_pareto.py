"""Placeholder."""


class Pareto: ...


pareto_log_prob = None
