"""Every op under JAX's transfer guard, with its arrays already on the device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import NamedSharding

import fnops
import optim
from tests.contracts import harness as h
from tests.contracts.table import PRODUCT
from tests.optim.support import KEY, OPTIMIZERS, SAMPLERS
from tests.support import assert_close, mesh, normal


class Guarded:
    """Stands for a module, or for what one of its functions made, and guards each call alone.

    The rows do arithmetic of their own, and hold NumPy arrays, which are moved beforehand.
    """

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        return guarded(getattr(self._target, name))

    def __call__(self, *args, **kwargs):
        args, kwargs = jax.tree.map(_on_device, (args, kwargs))
        with jax.transfer_guard("disallow"):
            return guarded(self._target(*args, **kwargs))


def guarded(value):
    is_ours = type(value).__module__.startswith("fnops") and not isinstance(value, tuple)
    return Guarded(value) if callable(value) or is_ours or type(value) is type(fnops) else value


def _on_device(x):
    if isinstance(x, Guarded):
        return x._target
    return jax.device_put(x) if isinstance(x, np.ndarray) else x


@pytest.mark.extended
@h.rows(lambda row: not row.name.startswith("optim") and not row.name.endswith(" gpu"))
def test_ops(row):
    inputs = jax.device_put(row.inputs)
    results = row.call(Guarded(PRODUCT), *inputs, **h.scalars(row))
    assert_close(jax.tree.leaves(results), h.product(row)(*inputs), 0)


@pytest.mark.extended
@pytest.mark.parametrize(
    "name", [*sorted(OPTIMIZERS.keys() - {"normalized_descent"}), "scale", "clip"]
)
@pytest.mark.parametrize("spec", [None, P("data")], ids=["one device", "mesh"])
def test_optimizers(name, spec):
    """Outside `jit`, where each number is on its own way to the device."""
    makers = OPTIMIZERS | {
        "recursive_coin_betting": lambda _: optim.recursive_coin_betting(),
        "scale": lambda eps: optim.scale_by_trust_ratio(eps=eps),
        "clip": optim.clip_by_leaf_norm,
    }
    options = {"key": jax.random.wrap_key_data(KEY)} if name in SAMPLERS else {}
    place = None if spec is None else NamedSharding(mesh(), spec)
    w, g = jax.device_put((normal(8, 2), normal(8, 2, seed=1)), place)

    def step():
        optimizer = makers[name](0.1, **options)
        return optimizer.update(g, optimizer.init(w), w)

    with jax.transfer_guard("disallow"):
        results = step()
    assert_close(results, step(), 0)


@pytest.mark.extended
def test_sample_chains():
    w, key = jnp.zeros(2), jax.random.key(0)
    with jax.transfer_guard("disallow"):
        sampler = optim.sgld(0.1, key=key)
        draws = optim.sample_chains(fnops.l2_loss, w, sampler, key=key, num_samples=3)
    assert draws.shape == (4, 3, 2)


@pytest.mark.extended
def test_calls_that_the_rows_do_not_make():
    x, key = jnp.ones((3, 2)), jax.random.key(0)
    with jax.transfer_guard("disallow"):
        fnops.batch_norm(x, fnops.RunningStats.init(2), training=True)
        fnops.distributions.Normal(0, 1.5).log_prob(x)
        fnops.vectorized_map(jnp.sin, x, reduce="mean")
        optim.reseed(optim.sgld(0.1, key=key).init(x), key)


def test_a_number_changes_without_tracing():
    x = jax.device_put(normal(8, 2), NamedSharding(mesh(), P("data")))
    expected = fnops.rms_norm(x, eps=0.5)
    with jax.transfer_guard("disallow"), jax.no_tracing(True):
        fnops.rms_norm(x)
        result = fnops.rms_norm(x, eps=0.5)
    assert_close(result, expected, 0)


def test_arrays_that_must_move_still_trip_the_guard():
    spread = jax.device_put(normal(8), NamedSharding(mesh(), P("data")))
    for elsewhere in normal(8), jnp.ones(8):
        with jax.transfer_guard("disallow"), pytest.raises(Exception, match="Disallowed"):
            fnops.huber_loss(spread, elsewhere)


@pytest.mark.extended
def test_composed_distributions():
    fd, fb, (w, key) = fnops.distributions, fnops.bijectors, (jnp.arange(2.0), jax.random.key(0))
    with jax.transfer_guard("disallow"):
        policy = fd.Transformed(fd.Normal(w, 1), fb.Chain([fb.Affine(0, 2), fb.Tanh()]))
        joint = fd.Joint({"a": fd.MixtureSameFamily(fd.Categorical(logits=w), policy)})
        draws, log_probs = joint.sample_and_log_prob(key, 3)
        results = joint.log_prob(draws), fd.kl_divergence(policy, policy)
    assert_close(results, (log_probs, np.zeros(2)), 1e-3)
