"""Placeholder."""


class CorrCholesky: ...
