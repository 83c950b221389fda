"""Paths, masks and shardings of the leaves of a pytree."""
