"""Placeholder."""


class Deterministic: ...


class Factor: ...
