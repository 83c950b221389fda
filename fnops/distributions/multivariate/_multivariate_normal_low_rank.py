"""Placeholder."""


class MultivariateNormalLowRank: ...


multivariate_normal_low_rank_log_prob = None
