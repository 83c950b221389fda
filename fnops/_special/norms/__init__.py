"""The norm of arrays, trees, optimizers and per-example clipping.

`scaled_norm.py` is the entry point, and `formulas.py` has the maths. The other files hold tuned
versions of the Euclidean norm.
"""
