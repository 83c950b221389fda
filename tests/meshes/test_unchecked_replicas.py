"""Norms under `check_vma=False`, where types do not say which leaves are replicated."""

import functools

import jax
import numpy as np
import pytest
from jax import P

import optim
from fnops import tree
from tests.support import assert_close, mesh, normal, quick_jit

LEAVES = {"both": normal(4, 6), "one": normal(4, seed=1), "none": normal(3, seed=2)}
SPECS = {"both": P("a", "b"), "one": P("a"), "none": P()}
NAMES = ("a", "b")


def step(make):
    def run(leaves, axis_name=None):
        optimizer = make(axis_name=axis_name)
        return optimizer.update(
            jax.tree.map(lambda w: w**3, leaves), optimizer.init(leaves), leaves
        )[0]

    return run


FUNCTIONS = {
    "norm": tree.norm,
    "1-norm": functools.partial(tree.norm, ord=1),
    "rms": tree.rms,
    "clip_by_norm": functools.partial(tree.clip_by_norm, max_norm=0.1),
    "clip_by_leaf_norm": step(functools.partial(optim.clip_by_leaf_norm, 0.1)),
    "lars": step(functools.partial(optim.lars, 0.1, eps=0.5)),
    "scale_by_trust_ratio": step(functools.partial(optim.scale_by_trust_ratio, eps=0.5)),
}


def extended(*names):
    return [pytest.param(name, marks=pytest.mark.extended) for name in names]


def unchecked(function, layout, specs=SPECS, leaves=LEAVES):
    is_tree = isinstance(jax.eval_shape(function, leaves), dict)
    return jax.shard_map(
        functools.partial(function, axis_name=layout),
        mesh=mesh((2, 2), NAMES),
        in_specs=(specs,),
        out_specs=specs if is_tree else P(),
        check_vma=False,
    )


@pytest.mark.parametrize(
    "name", extended("norm", "rms", "clip_by_norm", "clip_by_leaf_norm", "lars")
)
def test_specs_give_one_devices_values_and_gradients(name):
    def value_and_gradient(function):
        def total(leaves):
            result = function(leaves)
            return sum(jax.numpy.sin(y).sum() for y in jax.tree.leaves(result)), result

        return quick_jit(jax.grad(total, has_aux=True))(LEAVES)

    sharded = unchecked(FUNCTIONS[name], SPECS)
    assert_close(value_and_gradient(sharded), value_and_gradient(FUNCTIONS[name]), 1e-4)


@pytest.mark.parametrize(
    "name", ["norm", "lars", *extended(*sorted(FUNCTIONS.keys() - {"norm", "lars"}))]
)
def test_names_suffice_only_for_shards_that_differ(name):
    """Each of the four shards gets two entries, and cannot tell a repeated pair from a replica."""
    # These shards differ only in their order, or only in their signs along one row of the mesh.
    leaves = {
        "order": np.float32([1, 2, 2, 1, 2, 1, 1, 2]),
        "signs": np.float32([1, 1, -1, -1, 1, 1, 1, 1]),
    }
    function = FUNCTIONS[name]
    sharded = quick_jit(unchecked(function, NAMES, P(NAMES), leaves))
    assert_close(sharded(leaves), quick_jit(function)(leaves))
    for replicated in [1, 2] * 4, [1, 2] * 2 + [3, 4] * 2, [1, 2, 3, 4] * 2:
        result = sharded(leaves | {"order": np.float32(replicated)})
        assert np.isnan(result["order"] if isinstance(result, dict) else result).all()


@pytest.mark.extended
@pytest.mark.parametrize(
    "function",
    [
        functools.partial(tree.norm, ord=np.inf),
        functools.partial(tree.clip_by_norm, max_norm=100),
        lambda leaves, **k: tree.norm([leaves["both"], 0 * leaves["none"]], **k),
        lambda leaves, **k: tree.rms(leaves["one"], **k),
        step(functools.partial(optim.lamb, 0.1)),
        step(functools.partial(optim.lars, 0.1)),
        step(optim.scale_by_trust_ratio),
    ],
    ids=["largest", "within the limit", "zeros", "one leaf", "lamb", "lars", "trust ratio"],
)
def test_names_suffice_where_replicas_change_nothing(function):
    assert_close(quick_jit(unchecked(function, NAMES))(LEAVES), quick_jit(function)(LEAVES))


def test_mistakes():
    with pytest.raises(ValueError, match=r"^norm: `axis_name` has the structure"):
        tree.norm(LEAVES, axis_name=[P()])
    with pytest.raises(TypeError, match=r"^norm: `axis_name` is .* `PartitionSpec`s"):
        tree.norm(LEAVES, axis_name={"both": "a"})
    with pytest.raises(ValueError, match=r"^lamb: `axis_name` has the structure"):
        jax.eval_shape(unchecked(step(functools.partial(optim.lamb, 0.1)), {"one": P()}), LEAVES)
    stacked = functools.partial(optim.lamb, 0.1, stacked_mask=optim.include("both"))
    with pytest.raises(ValueError, match=r"^lamb: .*stacked leaf 'both'.*PartitionSpec"):
        jax.eval_shape(unchecked(step(stacked), NAMES), LEAVES)
