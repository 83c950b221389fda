"""Flax models whose parameters carry sharding annotations, which a trust ratio must not inherit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, serialization
from jax.sharding import AxisType

import optim
from tests.reference import optimizers as reference
from tests.support import assert_close, flax_nnx, float64, mesh, normal

W, G = 6 + normal(4, 8), normal(4, 8, seed=1)
_STEP = float64(W), float64(G[None])
# Each optimizer, and the weights after its first step.
CASES = {
    "lamb": (optim.lamb(0.1), reference.lamb(*_STEP, [0.1])),
    "stacked lars": (
        optim.lars(0.1, trust_coefficient=0.1, stacked_mask=optim.include("kernel")),
        reference.lars(*_STEP, [0.1], trust_coefficient=0.1, stacked=True),
    ),
    "scale_by_trust_ratio": (
        optim.scale_by_trust_ratio(trust_coefficient=0.1),
        reference.scale_by_trust_ratio(*_STEP, trust_coefficient=0.1),
    ),
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("lamb", AxisType.Auto),
        ("stacked lars", AxisType.Explicit),
        ("scale_by_trust_ratio", AxisType.Explicit),
    ],
)
def test_nnx(name, kind):
    nnx, (optimizer, expected) = flax_nnx(), CASES[name]

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda model: (model.kernel[...] * G).sum())(model))

    with jax.set_mesh(mesh(kind=kind)):
        init = nnx.with_partitioning(lambda: jnp.asarray(W), (None, "data"))
        model = nnx.Dict(kernel=nnx.Param(init()))
        step(model, nnx.Optimizer(model, optimizer, wrt=nnx.Param))
        assert_close(model.kernel[...], expected)


@pytest.mark.parametrize("name", CASES)
def test_linen(name):
    optimizer, expected = CASES[name]
    params, gradients = ({"kernel": linen.Partitioned(x, (None, "data"))} for x in (W, G))
    state = jax.eval_shape(optimizer.init, params)
    shardings = linen.get_sharding(state, mesh())

    @jax.jit(out_shardings=(shardings, (None, shardings)))
    def first_step(params, gradients):
        state = optimizer.init(params)
        return state, optimizer.update(gradients, state, params)

    _, (updates, new) = first_step(params, gradients)
    assert_close(W + np.asarray(updates["kernel"].value), expected)
    assert jax.tree.structure(new) == jax.tree.structure(state)
    # As in format 1, a ratio is saved in its parameter's box.
    assert serialization.to_state_dict(new)["trust_ratios"]["kernel"].keys() == {"value"}


def test_reported_ratios_have_the_parameters_structure():
    params = {"w": linen.Partitioned(jnp.ones((2, 4)), (None, "data"))}
    ratios = optim.trust_ratios(optax.chain(optim.lamb(0.1)).init(params))
    assert jax.tree.structure(ratios) == jax.tree.structure(params)


def test_masks_match_by_path_whatever_the_containers():
    nnx = flax_nnx()

    def linear():
        return nnx.Dict(bias=nnx.Param(jnp.ones(3)), kernel=nnx.Param(jnp.ones(3)))

    for mask in optim.exclude("bias").mask(nnx.state(linear())), {"kernel": True, "bias": False}:
        model, lamb = linear(), optim.lamb(0.1, weight_decay=1.0, weight_decay_mask=mask)
        zeros = jax.tree.map(jnp.zeros_like, nnx.state(model))
        nnx.Optimizer(model, lamb, wrt=nnx.Param).update(model, zeros)
        assert_close([model.bias[...], model.kernel[...]], [np.ones(3), np.full(3, 0.9)])
