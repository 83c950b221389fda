"""Families of real scalars."""
