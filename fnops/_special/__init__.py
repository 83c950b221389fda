"""Numerically stable maths that has no public name."""
