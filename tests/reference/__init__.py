"""Float64 NumPy, written from the formulas. It imports neither JAX nor the product."""
