"""Workarounds for JAX, one to a file. A test in `tests/compat` fails when one can go."""
