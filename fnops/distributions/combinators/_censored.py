"""Placeholder."""


class Censored: ...
