"""Plain `vmap(grad)` and NumPy as the judge of ghost clipping."""

import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnops
from fnops._tuning.choice import local_implementation
from fnops.loops import _chunking
from tests.support import assert_close, float64


@pytest.fixture(autouse=True)
def one_implementation(_implementation):
    """Importing this halves a module's tracing, since "auto" traces the code of each platform."""
    with fnops.implementation(local_implementation()):
        yield


def forms(loss, params, *batch):
    """Each leaf's form, by its path."""
    lines = fnops.per_example_plan(loss)(params, *batch).split("\n\n")[0].splitlines()
    rows = [re.split(r"\s{2,}", " " + line) for line in lines[1:]]
    return {row[0].strip(): row[2] for row in rows}


@functools.cache
def _vmapped(loss):
    gradient = jax.value_and_grad(lambda params, example: loss(params, *example))
    return jax.jit(jax.vmap(gradient, (None, 0)))


def by_vmap(loss, params, *batch):
    """Each example's loss, norm and gradient, in float64."""
    losses, grads = float64(_vmapped(loss)(params, batch))
    squares = sum((g * g).reshape(len(g), -1).sum(1) for g in jax.tree.leaves(grads))
    assert np.isfinite(squares).all()
    return losses, np.sqrt(squares), grads


def assert_clipped_sum(total, grads, norms, max_norm, keep=True, rtol=1e-4):
    """The examples' gradients may cancel in the sum, so errors are relative to a leaf's largest."""
    scales = keep * np.where(norms > max_norm, max_norm / np.where(norms, norms, 1), 1)
    expected = jax.tree.map(lambda g: np.tensordot(scales, g, 1), grads)
    assert jax.tree.structure(total) == jax.tree.structure(expected)
    # A whole leaf may cancel to rounding errors, as the bias of attention's keys does.
    floor = max(abs(x).max() for x in jax.tree.leaves(expected)) / 100
    for path, ours, theirs in zip(
        fnops.tree.paths(total), jax.tree.leaves(total), jax.tree.leaves(expected), strict=True
    ):
        atol = rtol * max(abs(theirs).max(), floor)
        np.testing.assert_allclose(float64(ours), theirs, rtol, atol, err_msg=path, strict=True)


def assert_matches_vmap(loss, params, *batch, rtol=1e-4, **options):
    """At a limit that clips about half of the examples. The programs are compiled once per loss."""
    losses, norms, grads = by_vmap(loss, params, *batch)
    max_norm = float(np.median(norms))
    total, info = fnops.clipped_grad(loss, max_norm, **options)(params, *batch)
    assert_close((info.losses, info.norms), (losses, norms), rtol)
    assert_clipped_sum(total, grads, norms, max_norm, rtol=rtol)


def check_layers(layers, params, inputs, expected_forms=None, **options):
    """Checks a dict of layers in one program. `params` and `inputs` have an entry for each.

    The batch is repeated once for each layer with all others off, so that each layer's norms are
    checked alone, and once with all on.
    """

    def loss(params, inputs, is_on):
        outputs = {name: layer(params[name], *inputs[name]) for name, layer in layers.items()}
        return sum(is_on[name] * (2 + jnp.sin(y + 1)).sum() for name, y in outputs.items())

    count, repeats = len(jax.tree.leaves(inputs)[0]), len(layers) + 1
    switches = np.c_[np.eye(len(layers)), np.ones(len(layers))].astype("f4").repeat(count, 1)
    batch = (
        jax.tree.map(lambda x: np.concatenate([x] * repeats), inputs),
        dict(zip(layers, switches, strict=True)),
    )
    if expected_forms:
        assert forms(loss, params, *batch) == expected_forms
    assert_matches_vmap(loss, params, *batch, **options)


def only_plan(*, replays):
    """Small models would always keep their factors. Use it with a loss that is new to the test."""
    choose = _chunking.choose_schedule

    def choose_chunks(plans, *args, **options):
        return choose(plans[-1:] if replays else plans[:1], *args, **options)

    return mock.patch.object(_chunking, "choose_schedule", choose_chunks)


@pytest.fixture(params=["keeps factors", "replays"])
def either_plan(request):
    with only_plan(replays=request.param == "replays"):
        yield request.param
