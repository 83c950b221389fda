"""Placeholder."""


class MultivariateNormal: ...


multivariate_normal_log_prob = None
