"""Placeholder."""


class Masked: ...
