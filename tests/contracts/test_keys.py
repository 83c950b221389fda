"""An `rbg` key draws the same on a mesh and in chunks, though `vmap` changes JAX's own draws."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import NamedSharding

import fnops
import optim
from fnops._core.keys import example_keys, mappable_key
from tests.contracts.test_surface import public_objects
from tests.support import assert_close, mesh, normal, quick_jit

pytestmark = pytest.mark.extended
generators = pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])

X, WEIGHT = normal(8, 3), normal(3, 3, seed=1)
SAMPLERS = ["sgld", "psgld", "sghmc", "add_langevin_noise"]
PER_EXAMPLE = {
    "shake_shake": lambda x, **k: fnops.shake_shake([x, -x], training=True, **k),
    "gradient_penalty": lambda x, **k: fnops.gradient_penalty(lambda x: x @ x, x, -x, **k),
}


def dropout_loss(w, x, key):
    return jnp.tanh((x * jax.random.uniform(jax.random.split(key)[1], x.shape)) @ w).sum()


LOOPS = {
    "vectorized_map": lambda *batch, **k: fnops.vectorized_map(
        lambda example: dropout_loss(WEIGHT, *example), batch, **k
    ),
    "per_example_grad": lambda *b, **k: fnops.per_example_grad(dropout_loss, **k)(WEIGHT, *b),
    "clipped_grad": lambda *b, **k: fnops.clipped_grad(dropout_loss, 1, **k)(WEIGHT, *b)[1].norms,
}


def on_shards(function, *specs):
    return jax.shard_map(function, mesh=mesh(), in_specs=specs, out_specs=P("data"))


def test_every_function_that_takes_a_key_is_here():
    """`simhash_decompose` makes one draw, which is `jax.random.normal`'s."""
    names = {
        name.split(".")[-1]
        for name, f in public_objects().items()
        if inspect.isfunction(f) and "key" in inspect.signature(f).parameters
    }
    assert names == {*PER_EXAMPLE, *SAMPLERS, "reseed", "sample_chains", "simhash_decompose"}


def test_a_threefry_key_is_kept():
    key = jax.random.key(0)
    assert mappable_key(key) is key
    assert example_keys(key, 3, None)[2] == jax.random.fold_in(key, 2)


@generators
def test_every_word_of_the_key_counts(generator):
    keys = jax.random.wrap_key_data(np.eye(5, 4, dtype=np.uint32), impl=generator)
    words = quick_jit(jax.vmap(lambda key: jax.random.key_data(mappable_key(key))))(keys)
    assert len(np.unique(words, axis=0)) == 5


@generators
@pytest.mark.parametrize("name", PER_EXAMPLE)
def test_shards_draw_what_one_device_would(name, generator):
    op, key = PER_EXAMPLE[name], jax.random.key(0, impl=generator)
    sharded = on_shards(lambda x, key: op(x, key=key, axis_name="data"), P("data"), P())
    assert_close(*quick_jit(lambda x, key: (sharded(x, key), op(x, key=key)))(X, key))


@pytest.mark.parametrize(
    ("name", "generator"), [*((name, "rbg") for name in LOOPS), ("vectorized_map", "unsafe_rbg")]
)
def test_examples_draw_from_their_own_keys(name, generator):
    loop, keys = LOOPS[name], jax.random.split(jax.random.key(0, impl=generator), len(X))
    ways = loop, lambda *batch: loop(*batch, chunk_size=4), on_shards(loop, P("data"), P("data"))
    whole, *split = quick_jit(lambda *batch: [way(*batch) for way in ways])(X, keys)
    assert_close(split, [whole] * 2)


@generators
def test_a_loop_returns_keys_of_the_kind_that_it_got(generator):
    keys = jax.random.split(jax.random.key(0, impl=generator), 4)
    same, derived = fnops.vectorized_map(lambda k: (k, jax.random.split(k)), keys, chunk_size=2)
    assert (same == keys).all()
    assert derived.dtype == keys.dtype


@generators
def test_a_samplers_stream_depends_on_its_own_key_alone(generator):
    def streams(key):
        states = [getattr(optim, name)(0.1, key=key).init(X) for name in SAMPLERS]
        return jnp.stack([state.key for state in (*states, optim.reseed(states[0], key))])

    keys = jax.random.split(jax.random.key(0, impl=generator), 2)
    together, alone = quick_jit(lambda keys: (jax.vmap(streams)(keys)[1], streams(keys[1])))(keys)
    np.testing.assert_array_equal(together, alone)


def test_chains_on_a_mesh_draw_what_one_device_would():
    key = jax.random.key(0, impl="unsafe_rbg")

    def draws(**options):
        sampler, options = optim.sgld(0.1, key=key), options | {"num_samples": 2, "batch_size": 2}
        return optim.sample_chains(lambda w, x: (w * x).sum(), 0.0, sampler, X, key=key, **options)

    assert_close(draws(sharding=NamedSharding(mesh(), P("data"))), draws())
