"""Placeholder."""


class Ordered: ...
