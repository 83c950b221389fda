import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify

import fnops
from tests.reference import modeling as reference
from tests.support import assert_close, float64, mesh, normal, seeds

attack = functools.partial(fnops.adversarial_perturbation, epsilon=1.0)
WEIGHTS = normal(3, 4, seed=1)


@given(
    seeds, st.integers(1, 5), st.sampled_from([None, 0.1, 3.0]), st.sampled_from([1e-25, 1, 1e25])
)
def test_follows_the_reference_whatever_the_size_of_the_loss(seed, steps, step_size, scale):
    def loss(x):
        return scale * (WEIGHTS * x * x).sum()

    x, options = normal(3, 4, seed=seed), {"epsilon": 0.7, "steps": steps, "step_size": step_size}
    delta = attack(loss, x, **options)
    expected = reference.adversarial_perturbation(loss, float64(x), **options)
    assert_close(delta, expected, 1e-4)
    assert np.linalg.norm(delta) <= 0.7 * (1 + 1e-6)


def test_a_flat_loss_no_radius_or_no_steps_give_0():
    x = np.ones(2, "f4")
    deltas = (
        attack(lambda x: 0 * x.sum(), x),
        attack(jnp.sum, x, epsilon=0),
        attack(jnp.sum, x, steps=0),
    )
    assert_close(deltas, (np.zeros(2),) * 3)


def test_lengths_may_be_traced_and_changing_them_compiles_nothing(caplog):
    def run(size):
        return attack(jnp.sum, np.zeros(4, "f4"), epsilon=size, step_size=size / 4)

    assert_close([run(1.0), jax.jit(run)(1.0)], [np.full(4, 0.25)] * 2)
    with jax.log_compiles(True):
        assert_close(run(2.0), np.full(4, 0.5))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text


def test_sees_what_the_loss_closes_over_now():
    model = {}

    def loss(x):
        return x @ model["w"]

    for w in np.eye(2, dtype="f4"):
        model["w"] = w
        assert_close(attack(loss, np.zeros(2)), w)


@pytest.mark.parametrize("transform", ["vmap", "shard_map"])
def test_each_example_gets_its_own_attack_on_a_shared_input(transform):
    def one(w):
        return attack(lambda x: (w * x).sum(), jnp.zeros(w.shape))

    rows = normal(4, 3)
    sharded = jax.shard_map(one, mesh=mesh(), in_specs=jax.P("data"), out_specs=jax.P("data"))
    deltas = jax.jit(jax.vmap(one) if transform == "vmap" else sharded)(rows)
    assert_close(deltas, rows / np.linalg.norm(rows, axis=1, keepdims=True))


@pytest.mark.parametrize("name", ["epsilon", "step_size"])
def test_a_negative_length(name):
    error, delta = checkify.checkify(lambda x: attack(jnp.sum, x, **{name: -1.0}))(jnp.ones(2))
    assert np.isnan(delta).all()
    assert f"`{name}` must not be negative" in error.get()


def test_mistakes():
    with pytest.raises(ValueError, match=r"adversarial_perturbation: `loss` gives shape \(2,\)"):
        attack(jnp.sin, np.ones(2))
    with pytest.raises(TypeError, match="adversarial_perturbation: `loss` is a ndarray"):
        attack(np.ones(2), np.ones(2))
    with pytest.raises(ValueError, match=r"adversarial_perturbation: `steps` is 2\.0"):
        attack(jnp.sum, np.ones(2), steps=2.0)
    with pytest.raises(ValueError, match="adversarial_perturbation: `epsilon` must be a scalar"):
        attack(jnp.sum, np.ones(2), epsilon=[1.0, 2.0])
