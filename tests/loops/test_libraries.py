"""flax NNX and equinox layers get the plan that the same model gets in plain JAX."""

import itertools

import equinox as eqx
import jax
import numpy as np
import pytest

import fnops
from tests.loops.support import assert_matches_vmap, forms, one_implementation  # noqa: F401
from tests.support import flax_nnx, normal

pytestmark = pytest.mark.extended

TOKENS, IMAGES = np.random.default_rng(0).integers(20, size=(3, 4)), normal(3, 12, 12, 2)


def flax_model(nnx):
    class FlaxModel(nnx.Module):
        def __init__(self):
            rngs = nnx.Rngs(0)
            self.embedding = nnx.Embed(20, 16, rngs=rngs)
            self.norm = nnx.LayerNorm(16, rngs=rngs)
            self.attention = nnx.MultiHeadAttention(2, 16, decode=False, rngs=rngs)
            self.dense = nnx.Linear(16, 16, rngs=rngs)
            self.convolution = nnx.Conv(2, 16, (3, 3), rngs=rngs)
            self.groups = nnx.GroupNorm(16, 4, rngs=rngs)

        def __call__(self, tokens, image):
            x = self.embedding(tokens) + self.groups(self.convolution(image[None])).mean((1, 2))
            return self.embedding.attend(self.dense(x + self.attention(self.norm(x))))

    return FlaxModel()


class EquinoxModel(eqx.Module):
    embedding: eqx.nn.Embedding
    attention: eqx.nn.MultiheadAttention
    mlp: eqx.nn.MLP
    convolution: eqx.nn.Conv2d
    groups: eqx.nn.GroupNorm

    def __init__(self, key):
        self.embedding = eqx.nn.Embedding(20, 16, key=key)
        self.attention = eqx.nn.MultiheadAttention(2, 16, key=key)
        self.mlp = eqx.nn.MLP(16, 16, 32, 1, key=key)
        self.convolution = eqx.nn.Conv2d(2, 16, 3, key=key)
        self.groups = eqx.nn.GroupNorm(4, 16)

    def __call__(self, tokens, image):
        x = (
            jax.vmap(self.embedding)(tokens)
            + self.groups(self.convolution(image.T)).mean((1, 2))[None]
        )
        return jax.vmap(self.mlp)(x + self.attention(x, x, x)) @ self.embedding.weight.T


def model_loss(model, tokens, image):
    return fnops.softmax_cross_entropy(model(tokens, image), tokens[::-1], reduction="mean")


def check(loss, params):
    """Matrices are factored. Vectors are not, nor a small kernel on a large image."""
    leaves = zip(fnops.tree.paths(params), jax.tree.leaves(params), strict=True)
    factored = {p for p, w in leaves if w.ndim > 1 and "bias" not in p and "convolution" not in p}
    assert {
        p for p, form in forms(loss, params, TOKENS, IMAGES).items() if form == "factored"
    } == factored
    assert_matches_vmap(loss, params, TOKENS, IMAGES)


def test_flax():
    nnx = flax_nnx()
    graph, params = nnx.split(flax_model(nnx))
    with jax.numpy_rank_promotion("allow"):
        check(lambda params, *example: model_loss(nnx.merge(graph, params), *example), params)


def random_like(build):
    """The module that `build(key)` gives, with weights from NumPy, which compiles nothing."""
    shapes, seeds = eqx.filter_eval_shape(build, jax.random.key(0)), itertools.count()

    def fill(x):
        is_weight = isinstance(x, jax.ShapeDtypeStruct)
        return jax.device_put(normal(*x.shape, seed=next(seeds)) / 4) if is_weight else x

    return jax.tree.map(fill, shapes)


def test_equinox_filtered_or_whole():
    model = random_like(EquinoxModel)
    params, static = eqx.partition(model, eqx.is_inexact_array)
    with jax.numpy_rank_promotion("allow"):
        check(lambda params, *example: model_loss(eqx.combine(params, static), *example), params)
    whole = fnops.per_example_grad(lambda mlp, x: mlp(x).sum())(model.mlp, normal(3, 16))
    assert whole.activation is None
    assert whole.layers[0].weight.shape == (3, 32, 16)


def test_an_equinox_modules_python_floats_are_settings():
    attention = random_like(lambda key: eqx.nn.MultiheadAttention(2, 2, key=key))
    assert isinstance(attention.dropout.p, float)
    with jax.numpy_rank_promotion("allow"):
        gradients = fnops.per_example_grad(lambda m, x: m(x, x, x).sum())(attention, IMAGES[:, 0])
    assert jax.tree.structure(gradients) == jax.tree.structure(eqx.filter(attention, eqx.is_array))


def test_a_whole_flax_module_must_hold_only_parameters():
    nnx = flax_nnx()
    norms = fnops.per_example_grad_norm(lambda model, x: model(x).sum())
    assert norms(nnx.Linear(2, 1, use_bias=False, rngs=nnx.Rngs(0)), np.float32([[3, 4]])) == 5
    with pytest.raises(TypeError, match=r"pass the `params` of .*nnx.split"):
        norms(nnx.BatchNorm(2, rngs=nnx.Rngs(0)), IMAGES)
