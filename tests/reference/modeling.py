"""The model-building ops, from their formulas."""

import numpy as np


def nearest_code(x, codebook, straight_through=False):
    indices = ((x[..., None, :] - codebook) ** 2).sum(-1).argmin(-1)
    return codebook[indices], indices


def shake_shake(branches, key=None, training=False):
    """In training, this holds only for equal branches."""
    return np.mean(branches, 0)


def adversarial_perturbation(loss, x, epsilon, steps=2, step_size=None):
    """The gradient is taken by complex steps, so `loss` must be analytic."""
    delta, step_size = np.zeros(x.shape), epsilon / steps if step_size is None else step_size
    for _ in range(steps):
        moves = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
        gradient = np.reshape([loss(x + delta + move).imag for move in moves], x.shape)
        delta = delta + step_size * gradient / np.linalg.norm(gradient)
        delta = delta * min(1, epsilon / np.linalg.norm(delta))
    return delta


def orthonormalize(vectors):
    rows = []
    for row in np.moveaxis(vectors, -2, 0):
        for earlier in rows * 2:  # The second pass removes the first's rounding.
            row = row - (row * earlier).sum(-1, keepdims=True) * earlier
        rows.append(row / np.linalg.norm(row, axis=-1, keepdims=True))
    return np.stack(rows, -2)


def rodrigues(axis_angle):
    angle = np.linalg.norm(axis_angle, axis=-1)[..., None, None]
    k = np.cross(np.eye(3), axis_angle[..., None, :])
    return np.eye(3) + np.sinc(angle / np.pi) * k + np.sinc(angle / np.pi / 2) ** 2 / 2 * (k @ k)


def simhash_factors(matrix, r):
    """`S` and `d` for a given `R`."""
    s = np.where(r.T @ matrix < 0, -1.0, 1.0)
    return s, np.linalg.norm(matrix, axis=0) / np.linalg.norm(r @ s, axis=0)


def sobel_magnitude(images):
    padded = np.pad(images, [(0, 0)] * (images.ndim - 3) + [(1, 1), (1, 1), (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (-3, -2))
    kernel = np.outer([1, 2, 1], [-1, 0, 1])
    return np.hypot((windows * kernel).sum((-2, -1)), (windows * kernel.T).sum((-2, -1)))
