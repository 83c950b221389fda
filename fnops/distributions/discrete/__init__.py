"""Families of counts and classes."""
