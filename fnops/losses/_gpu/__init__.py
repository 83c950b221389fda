"""Losses tuned for GPUs."""
