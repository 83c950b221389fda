"""Placeholder."""


class Flat: ...
