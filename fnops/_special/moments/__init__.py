"""Means and variances, for `moments` and the normalizations. Start at `statistics.py`."""
