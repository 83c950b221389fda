import jax
import numpy as np
import optax
import pytest

import optim
from tests.support import assert_close

PARAMS = {"body": {"stack": np.float32([[3, 4], [6, 8]])}, "head": np.float32([2]), "off": None}


def state_after_a_step(optimizer):
    ones = jax.tree.map(np.ones_like, PARAMS)
    return jax.jit(lambda g, w: optimizer.update(g, optimizer.init(w), w)[1])(ones, PARAMS)


def test_ratios_from_a_nested_state():
    lamb = optim.lamb(0.1, stacked_mask=optim.include("stack"))
    nested = optax.apply_if_finite(optim.with_master_weights(optax.chain(optax.clip(9.0), lamb)), 3)
    ratios = optim.trust_ratios(state_after_a_step(nested))
    assert jax.tree.structure(ratios) == jax.tree.structure(PARAMS)
    assert_close(ratios, [np.array([5, 10]) / 2**0.5, np.array(2)])


@pytest.mark.parametrize(("head", "ratio"), [(optim.lars(0.1), 0.002), (optax.sgd(0.1), 1)])
def test_ratios_from_a_partition(head, ratio):
    labels = {"body": "a", "head": "b", "off": None}
    parts = optax.partition({"a": optim.scale_by_trust_ratio(), "b": head}, labels)
    ratios = optim.trust_ratios(state_after_a_step(parts))
    assert jax.tree.structure(ratios) == jax.tree.structure(PARAMS)
    assert_close(ratios, [np.array(125**0.5 / 2), np.array(ratio)])


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.adam(0.1), "holds no trust ratios"),
        (optax.chain(optim.lamb(0.1), optim.scale_by_trust_ratio()), "two ratios for one leaf"),
    ],
)
def test_states_without_one_answer(optimizer, message):
    with pytest.raises(ValueError, match=f"^trust_ratios: .*{message}"):
        optim.trust_ratios(optimizer.init(PARAMS))


def test_describe():
    assert optim.describe(PARAMS, stacked=optim.include("stack"), decay=True).splitlines() == [
        "path        shape   stacked  decay",
        "body/stack  (2, 2)  yes      yes",
        "head        (1,)    no       yes",
    ]
