"""Flax models whose parameters carry sharding annotations, which a trust ratio must not inherit."""

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import linen, serialization
from jax.sharding import AxisType

import optim
from tests.support import assert_close, flax_nnx, mesh, normal

X = normal(4, 4)
layerwise = pytest.mark.parametrize(
    "optimizer",
    [
        optim.lamb(0.1),
        optim.lars(0.1, stacked_mask=optim.include("kernel")),
        optim.scale_by_trust_ratio(),
    ],
    ids=["lamb", "stacked lars", "scale_by_trust_ratio"],
)


def nnx_step(optimizer, annotate):
    nnx = flax_nnx()
    model = nnx.Linear(4, 8, rngs=nnx.Rngs(0), kernel_init=annotate(nnx.initializers.ones))
    wrapped = nnx.Optimizer(model, optimizer, wrt=nnx.Param)
    step = nnx.jit(lambda m, o: o.update(m, nnx.grad(lambda m: jnp.sin(m(X)).sum())(m)))
    step(model, wrapped)
    return jax.tree.leaves(nnx.state(model))


@layerwise
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_nnx(optimizer, kind):
    nnx = flax_nnx()
    expected = nnx_step(optimizer, lambda init: init)
    with jax.set_mesh(mesh(kind=kind)):
        assert_close(
            nnx_step(optimizer, lambda init: nnx.with_partitioning(init, (None, "data"))), expected
        )


@layerwise
def test_linen(optimizer):
    model = linen.Dense(
        8, kernel_init=linen.with_partitioning(linen.initializers.ones, (None, "data"))
    )
    params = model.init(jax.random.key(0), X)
    shardings = linen.get_sharding(jax.eval_shape(optimizer.init, params), mesh())
    state = jax.jit(optimizer.init, out_shardings=shardings)(params)
    updates, new = jax.jit(optimizer.update, out_shardings=(None, shardings))(params, state, params)
    bare = linen.unbox(params)
    assert_close(linen.unbox(updates), optimizer.update(bare, optimizer.init(bare), bare)[0])
    assert jax.tree.structure(new) == jax.tree.structure(state)
    # As in format 1, a ratio is saved in its parameter's box.
    assert serialization.to_state_dict(new)["trust_ratios"]["params"]["kernel"].keys() == {"value"}


def test_reported_ratios_have_the_parameters_structure():
    params = {"w": linen.Partitioned(jnp.ones((2, 4)), (None, "data"))}
    ratios = optim.trust_ratios(optax.chain(optim.lamb(0.1)).init(params))
    assert jax.tree.structure(ratios) == jax.tree.structure(params)


def test_masks_match_by_path_whatever_the_containers():
    nnx = flax_nnx()

    def step(mask):
        return nnx_step(
            optim.lamb(0.1, weight_decay=1.0, weight_decay_mask=mask), lambda init: init
        )

    kernels, boxed = optim.exclude("bias"), nnx.state(nnx.Linear(4, 8, rngs=nnx.Rngs(0)))
    for mask in kernels.mask(boxed), {"kernel": True, "bias": False}:
        assert_close(step(mask), step(kernels), 0)
