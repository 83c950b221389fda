"""Placeholder."""


class VonMises: ...


von_mises_log_prob = None
