"""Placeholder."""


class RelaxedOneHotCategorical: ...


relaxed_one_hot_categorical_log_prob = None
