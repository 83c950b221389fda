"""Versions that are tuned for CPUs."""
