"""The choice between plain and tuned code, and hints to XLA."""
