"""Python loops over examples. Derivatives are by complex steps, so functions must be analytic."""

import numpy as np


def vectorized_map(fn, xs, *, chunk_size=None, reduce=None):
    results = np.stack([fn(x) for x in xs])
    return results if reduce is None else getattr(results, reduce)(0)


def pfor(fn, iters, *, chunk_size=None):
    return vectorized_map(fn, np.arange(iters))


def jacobian(fn, *, chunk_size=None):
    def evaluate(x, *args):
        steps = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
        columns = np.stack([np.imag(fn(x + step, *args)) * 1e30 for step in steps], -1)
        return columns.reshape(columns.shape[:-1] + x.shape)

    return evaluate


def batch_jacobian(fn, *, chunk_size=None):
    return lambda x: np.stack([jacobian(lambda row: fn(row[None])[0])(row) for row in x])


def per_example_grad(loss, *, chunk_size=None):
    return lambda w, xs: np.stack([jacobian(loss)(w, x) for x in xs])


def per_example_grad_norm(loss, *, chunk_size=None):
    return lambda w, xs: np.array([np.linalg.norm(g) for g in per_example_grad(loss)(w, xs)])


def clipped_grad(loss, max_norm, *, chunk_size=None):
    def evaluate(w, xs):
        gradients, norms = per_example_grad(loss)(w, xs), per_example_grad_norm(loss)(w, xs)
        total = np.tensordot(np.minimum(1, max_norm / norms), gradients, 1)
        return total, (np.array([loss(w, x) for x in xs]), norms)

    return evaluate
