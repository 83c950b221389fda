"""Pooling tuned for GPUs."""
