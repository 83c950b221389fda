"""Versions that are tuned for GPUs and TPUs."""
