"""What several tests of losses share."""

import jax
import numpy as np
from jax.experimental import checkify
from scipy.special import logsumexp, softmax

from tests.support import float64, normal, numerical_gradient


def head_gradients(head, labels, cotangent, label_smoothing=0.0, z_loss=0.0):
    """The gradients of `linear_cross_entropy` in `(hidden, kernel, bias)`, by NumPy in float64."""
    hidden, kernel, bias = float64(tuple(head))
    logits, (width, classes) = hidden @ kernel + bias, kernel.shape
    one_hot = np.asarray(labels)[..., None] == np.arange(classes)
    targets = (1 - label_smoothing) * one_hot + label_smoothing / classes
    dlogits = softmax(logits, -1) * (1 + 2 * z_loss * logsumexp(logits, -1)[..., None]) - targets
    dlogits *= np.asarray(cotangent)[..., None]
    rows = dlogits.reshape(-1, classes)
    return dlogits @ kernel.T, hidden.reshape(-1, width).T @ rows, rows.sum(0)


def checked_derivatives(loss, argnums=(0,)):
    """One program for many cases of `loss`. Every argument and option is an array or a number.

    It gives `checkify`'s message, the losses, their derivatives by forward mode as every entry of
    the first argument moves at speed 1, and the gradients of their sum in each of `argnums`.
    """

    @jax.jit
    @checkify.checkify
    def program(x, *rest, **options):
        speeds = np.ones(x.shape, x.dtype)
        values, forward = jax.jvp(lambda x: loss(x, *rest, **options), (x,), (speeds,))
        gradients = jax.grad(lambda *arrays: loss(*arrays, **options).sum(), argnums)(x, *rest)
        return values, forward, *gradients

    def run(*arrays, **options):
        error, results = program(*arrays, **options)
        return error.get(), *jax.device_get(results)

    return run


def numerical_gradients(function, tree):
    """`numerical_gradient` in each leaf of a pytree."""
    leaves, treedef = jax.tree.flatten(tree)

    def in_leaf(i):
        def of_leaf(x):
            return function(treedef.unflatten([*leaves[:i], x, *leaves[i + 1 :]]))

        return numerical_gradient(of_leaf, leaves[i])

    return treedef.unflatten(map(in_leaf, range(len(leaves))))


def has_finite_derivatives(function, x):
    """Whether the value, the gradient and Hessian-vector products of the sum are all finite.

    No entry of the vector is 0, so the products show any entry of the Hessian that is not finite.
    """
    x, vector = np.float32(x), normal(*np.shape(x))
    value_and_grad = jax.value_and_grad(lambda x: function(x).sum())

    def derivatives(x):
        reverse = jax.grad(lambda x: (value_and_grad(x)[1] * vector).sum())(x)
        return jax.jvp(value_and_grad, (x,), (vector,)), reverse

    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.jit(derivatives)(x)))
