"""Plain `vmap` as the judge of the factored forms."""

import re

import jax
import numpy as np

import fnops
from tests.support import assert_close, float64, quick_jit


def forms(loss, params, *batch):
    """Each leaf's form, by its path."""
    rows = [
        re.split(r"\s{2,}", " " + line)
        for line in fnops.per_example_plan(loss)(params, *batch).splitlines()
    ]
    return {row[0].strip(): row[2] for row in rows[1:]}


def assert_matches_vmap(loss, params, *batch, rtol=1e-4, **options):
    """At a limit that clips about half of the examples."""
    plain = jax.vmap(jax.value_and_grad(loss), (None, *[0] * len(batch)))
    losses, gradients = float64(quick_jit(plain)(params, *batch))
    norms = np.sqrt(sum((g * g).reshape(len(g), -1).sum(1) for g in jax.tree.leaves(gradients)))
    limit = float(np.median(norms))
    factors = np.where(norms > limit, limit / np.where(norms, norms, 1), 1)
    expected = [np.tensordot(factors, g, 1) for g in jax.tree.leaves(gradients)]
    total, info = quick_jit(fnops.clipped_grad(loss, limit, **options))(params, *batch)
    assert jax.tree.structure(total) == jax.tree.structure(params)
    assert_close(info.losses, losses, rtol)
    assert_close(info.norms, norms, rtol, atol=0)
    assert_close(
        jax.tree.leaves(total), expected, rtol, atol=rtol * max(abs(g).max() for g in expected)
    )
