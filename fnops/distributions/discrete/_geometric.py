"""Placeholder."""


class Geometric: ...


geometric_log_prob = None
