"""Placeholder."""


class LKJCholesky: ...


lkj_cholesky_log_prob = None
