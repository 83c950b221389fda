"""Paths, selectors, and the other forms of a mask."""

import functools
import pickle
from typing import NamedTuple

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fnops
from fnops.tree import exclude, include, paths
from tests.support import flax_nnx

# Each leaf adds its own digit to the penalty, so the digits show which leaves were chosen.
PARAMS = {"body": {"bias": 1.0, "kernel": 10.0}, "head": [100.0], "frozen": None}


def chosen(mask):
    return round(float(fnops.l2_penalty(jax.tree.map(np.sqrt, PARAMS), 2.0, mask=mask)))


def test_paths_of_flax_variables_drop_value():
    nnx = flax_nnx()
    model = nnx.Dict(value=nnx.Linear(2, 2, rngs=nnx.Rngs(0)))
    assert paths(nnx.state(model)) == ["value/bias", "value/kernel"]
    assert paths({"kernel": nn.Partitioned(jnp.ones(2), ("x",))}) == ["kernel"]


def test_other_things_called_value_keep_their_name():
    class Attention(NamedTuple):
        query: float
        value: float

    assert paths([Attention(1.0, 2.0), {"value": 3.0}]) == ["0/query", "0/value", "1/value"]


def test_paths_of_an_equinox_model():
    model = eqx.filter(eqx.nn.MLP(2, 2, 2, 0, key=jax.random.key(0)), eqx.is_array)
    assert paths(model) == ["layers/0/weight", "layers/0/bias"]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (True, 111),
        (np.False_, 0),
        (include("bias", "^head/0$"), 101),
        (exclude("bias"), 110),
        (include("body") & exclude("bias"), 10),
        (include("head") | ~include("kernel"), 101),
        (include("absent", strict=False), 0),
        ({"body": True, "head": False, "frozen": True}, 11),
        ({"body": include("kernel"), "head": [True], "frozen": None}, 110),
        (lambda params: jax.tree.map(lambda x: x > 2, params), 110),
        (functools.partial(jax.tree.map, lambda x: x < 2), 1),
        (jax.tree_util.Partial(lambda params: True), 111),
    ],
)
def test_forms_of_a_mask(mask, expected):
    assert chosen(mask) == expected


def test_a_callable_module_of_bools_is_a_tree():
    model = eqx.nn.Linear(2, 2, key=jax.random.key(0))
    penalty = fnops.l2_penalty(model, mask=include("weight").mask(model))
    assert penalty == fnops.l2_loss(model.weight)


def test_selectors_are_plain_values():
    selector = exclude("bias") & include("body", strict=False)
    assert not callable(selector)
    assert pickle.loads(pickle.dumps(selector)) == selector
    assert repr(selector) == "(~include('bias') & include('body', strict=False))"
    assert jax.jit(lambda s: fnops.l2_penalty(PARAMS, mask=s))(selector) == 50
    assert selector.mask({}) == {}


def test_the_mask_method_serves_optax():
    decay = optax.add_decayed_weights(1.0, exclude("bias").mask)
    params = {"bias": jnp.array(1.0), "kernel": jnp.array(2.0)}
    updates, _ = decay.update({"bias": 0.0, "kernel": 0.0}, decay.init(params), params)
    assert updates == {"bias": 0, "kernel": 2}


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        (exclude("bias", "scale"), ValueError, "'scale' matches no leaf.*'body/bias', 'body/kern"),
        ({"body": True}, ValueError, "`mask` does not match the parameters"),
        ("bias", TypeError, "`include` or `exclude`"),
        ({"body": 0.5, "head": True, "frozen": None}, TypeError, "`mask` holds 0.5"),
    ],
)
def test_wrong_masks(mask, error, message):
    with pytest.raises(error, match=f"^l2_penalty: .*{message}"):
        chosen(mask)


def test_wrong_selectors():
    with pytest.raises(ValueError, match=r"^include: .*'\*bias'.* not a regular expression"):
        include("*bias")
    with pytest.raises(TypeError, match=r"^exclude: .*its own string"):
        exclude(["bias", "scale"])
    with pytest.raises(TypeError, match="use &"):
        _ = include("a") and include("b")
