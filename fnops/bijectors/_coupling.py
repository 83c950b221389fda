"""Placeholder."""


class MaskedCoupling: ...
