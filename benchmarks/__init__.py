"""Benchmarks beside flax, optax and PyTorch. Run `python -m benchmarks --help`."""
