"""Moments and other small numerics."""

from fnops.numerics._moments import moments as moments
