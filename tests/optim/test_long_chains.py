"""Starting chains apart, keeping less of them, and resuming them."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import serialization

import optim
from tests.optim.support import KEY, PARAMS, SCHEDULE
from tests.saved.bets_and_chains import loss
from tests.support import assert_close, flax_nnx, normal


def sample(num_samples, params=PARAMS, **options):
    sampler = optax.chain(optax.clip(50.0), optim.sghmc(SCHEDULE, key=KEY))
    options = {"key": KEY, "burn_in": 3, "thin": 2, "batch_size": 2} | options
    return optim.sample_chains(loss, params, sampler, normal(9), num_samples=num_samples, **options)


def through_orbax(state, folder):
    with ocp.PyTreeCheckpointer() as checkpointer:
        checkpointer.save(folder / "state", jax.device_get(state))
        return checkpointer.restore(folder / "state")


def through_msgpack(state, _):
    return serialization.msgpack_restore(serialization.to_bytes(state))


@pytest.mark.parametrize("burn_in", [0, 3])
@pytest.mark.parametrize("reload", [lambda state, _: state, through_orbax, through_msgpack])
def test_a_resumed_run_equals_an_unbroken_one(reload, burn_in, tmp_path):
    first, state = sample(3, return_state=True)
    resume, other_key = reload(state, tmp_path), jax.random.key(5)
    rest, end = sample(3, resume=resume, return_state=True, burn_in=burn_in, key=other_key)
    joined = jax.tree.map(lambda *x: np.concatenate(x, 1), first, rest)
    chex.assert_trees_all_equal((joined, end), sample(6, return_state=True))
    assert end.count == 15


@pytest.mark.extended
def test_an_nnx_state_resumes_without_a_template(tmp_path):
    nnx = flax_nnx()
    params = nnx.state(nnx.Dict(kernel=nnx.Param(jnp.ones(3))))

    def run(count, **options):
        options |= {"key": KEY, "num_samples": count, "collect": lambda p: p["kernel"][...]}
        sampler = optim.sghmc(0.1, key=KEY)
        return optim.sample_chains(lambda p: (p["kernel"] ** 2).sum(), params, sampler, **options)

    saved = through_orbax(run(1, return_state=True)[1], tmp_path)
    assert_close(run(2, resume=saved), run(3)[:, 1:])


def test_a_longer_burn_in_goes_on_under_jit():
    state = sample(1, return_state=True)[1]
    assert_close(jax.jit(lambda s: sample(3, resume=s, burn_in=9))(state), sample(3, burn_in=9))


@pytest.mark.extended
def test_a_run_resumes_on_other_devices():
    sharding = jax.NamedSharding(jax.make_mesh((4,), ("chains",)), jax.P("chains"))
    starts = jax.tree.map(lambda w: np.stack([w, 2 * w, 3 * w, 4 * w]), PARAMS)
    options = {"per_chain_params": True, "return_state": True, "collect": lambda p: p["bias"]}
    state = sample(1, starts, sharding=sharding, **options)[1]
    expected = sample(3, starts, **options)[0][:, 1:]
    for resume, placed in (state, sharding), (jax.device_get(state), None):
        assert_close(
            sample(2, starts, resume=resume, sharding=placed, **options)[0], expected, 1e-4
        )
    with pytest.raises(ValueError, match="pass that run's `sharding`"):
        sample(2, starts, resume=state, **options)


def test_each_chain_has_its_start_and_keeps_what_is_collected():
    draws = optim.sample_chains(
        lambda w: -w.sum(), np.float32([[0, 0], [10, 20]]), optax.sgd(1.0), key=KEY, num_samples=2,
        num_chains=2, per_chain_params=True, collect=lambda w: {"sum": w.sum(), "far": w[0] > 1},
    )  # fmt: skip
    assert draws["sum"].tolist() == [[2, 4], [32, 34]]
    assert draws["far"].tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize("collect", [None, jnp.sum])
def test_memory_is_the_draws_and_a_few_states(collect):
    def run(w):
        options = {"key": KEY, "num_samples": 10**7 if collect else 500, "collect": collect}
        return optim.sample_chains(lambda w: w @ w, w, optim.sgld(0.1, key=KEY), **options)

    w = np.zeros(100_000, np.float32)
    memory = jax.jit(run).lower(w).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * 4 * w.nbytes


@pytest.fixture
def compiles():
    events = []

    def listen(event, *_, **__):
        events.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("progress", [False, True])
def test_a_second_call_does_not_compile(progress, compiles):
    first = sample(7, progress=progress, key=jax.random.key(1))
    assert compiles
    compiles.clear()
    second = sample(7, progress=progress, key=jax.random.key(2))
    assert not compiles
    assert not np.array_equal(first["bias"], second["bias"])


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda w: jax.jit(lambda w: f(w))(w)])
@pytest.mark.parametrize("kind", [float, lambda x: np.full(1000, x), lambda x: jnp.full(1000, x)])
def test_a_variable_that_the_loss_reads_may_change_between_calls(kind, wrap):
    slope = {}
    sgd, falls = optax.sgd(1.0), wrap(lambda w: -jnp.sum(w * slope["now"]))
    for value in 1.0, 2.0:
        slope["now"] = kind(value)
        assert (
            optim.sample_chains(falls, np.zeros(1000), sgd, key=KEY, num_samples=1) == value
        ).all()


def test_draws_have_a_gradient_in_what_the_loss_reads():
    def run(center, **options):
        options |= {"key": KEY, "num_samples": 2, "burn_in": 1}
        return optim.sample_chains(lambda w: (w - center) ** 2, 0.0, optax.sgd(0.25), **options)

    assert_close(jax.grad(lambda center: run(center)[0, -1])(1.0), 0.875)
    state = run(1.0, return_state=True)[1]
    assert_close(jax.grad(lambda center: run(center, resume=state)[0, -1])(1.0), 0.75)


def test_mistakes():
    state = sample(1, return_state=True)[1]
    with pytest.raises(ValueError, match=r"^sample_chains: `resume` has .*\(4, 3\).*`num_chains`"):
        sample(1, resume=state, num_chains=2)
    with pytest.raises(ValueError, match=r"^sample_chains: `resume` .*`return_state=True`"):
        sample(1, resume=state.params)
    with pytest.raises(ValueError, match=r"^sample_chains: `params` has shape \(3,\) at 'bias'"):
        sample(1, per_chain_params=True)
    with pytest.raises(TypeError, match=r"^sample_chains: `loss` gives a tuple.*`collect`"):
        optim.sample_chains(lambda w: (w, {"a": w}), 0.0, optax.sgd(1.0), key=KEY, num_samples=1)


def one_step(loss, w=0.0, **options):
    options = {"key": KEY, "num_samples": 1, "num_chains": 2} | options
    return optim.sample_chains(loss, w, optax.sgd(1.0), **options)


def test_each_call_runs_its_own_callback():
    def towards(read):
        return lambda w: (w - jax.pure_callback(read, jax.ShapeDtypeStruct((), "f4"))) ** 2 / 2

    assert [one_step(towards(lambda c=c: np.float32(c)))[0, 0] for c in (1, 2)] == [1, 2]


def test_an_earlier_calls_constants_may_change():
    def towards(a):
        return lambda w: jnp.sum((w - a) ** 2) / 2

    a = np.ones(3, np.float32)
    one_step(towards(a), jnp.zeros(3))
    a[:] = 7
    for start in jnp.zeros(3), jax.device_put(jnp.zeros(3), jax.devices()[-1]):
        assert (one_step(towards(np.ones(3, np.float32)), start) == 1).all()


@pytest.mark.extended
def test_split_starts_run_on_the_devices_of_each_call():
    for devices in jax.devices("cpu")[:2], jax.devices("cpu")[2:]:
        sharding = jax.NamedSharding(jax.make_mesh((2,), ("c",), devices=devices), jax.P("c"))
        starts = jax.device_put(jnp.ones(2), sharding)
        draws = one_step(jnp.negative, starts, per_chain_params=True, sharding=sharding)
        assert (draws.tolist(), draws.devices()) == ([[2], [2]], set(devices))
