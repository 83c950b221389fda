"""Workarounds for JAX, one to a file. The matching test in `tests/compat` fails when one can go."""
