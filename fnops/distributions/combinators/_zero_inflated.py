"""Placeholder."""


class ZeroInflated: ...
