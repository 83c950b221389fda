"""Versions that are tuned for CPUs. A GPU runs them too, wherever `_gpu/` has no version."""
