"""Placeholder."""


class RationalQuadraticSpline: ...
