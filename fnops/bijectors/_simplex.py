"""Placeholder."""


class Simplex: ...
