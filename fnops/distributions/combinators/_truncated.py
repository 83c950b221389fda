"""Placeholder."""


class Truncated: ...
