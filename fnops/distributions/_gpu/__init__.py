"""Samplers tuned for GPUs."""
