"""Per-example gradients tuned for GPUs."""
