"""Optimizers' steps tuned for GPUs."""
