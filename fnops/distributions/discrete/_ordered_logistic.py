"""Placeholder."""


class OrderedLogistic: ...


ordered_logistic_log_prob = None
