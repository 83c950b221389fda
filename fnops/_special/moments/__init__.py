"""The one routine for means and variances, under `moments` and every normalization."""
