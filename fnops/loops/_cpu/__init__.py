"""Per-example gradients tuned for CPUs."""
