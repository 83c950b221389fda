"""Pooling by slices, tuned for CPUs. A GPU runs its maximum too. Start at `unrolled.py`."""
