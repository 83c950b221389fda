"""The samplers as samplers: on posteriors known in closed form, and the noise that drives them."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import optim
from tests.optim.support import KEY, OPTIMIZERS, SAMPLERS
from tests.support import assert_close, float64, mesh, normal

N = 200
INPUTS = normal(N, 3) @ np.float32([[1, 0.5, 0], [0, 1, 0], [0, 0, 1.5]])
TARGETS = INPUTS @ np.float32([1, -2, 0.5]) + normal(N, seed=1)


def regression_loss(w, batch):
    inputs, targets = batch
    return jnp.mean((inputs @ w - targets) ** 2) / 2 + w @ w / 2 / N


def standard_normal(w):
    return jnp.sum(w**2) / 2


def assert_follows(draws, mean, std):
    draws = float64(draws).reshape(-1, len(mean))
    np.testing.assert_array_less(np.abs(draws.mean(0) - mean), 0.1 * std)
    np.testing.assert_allclose(draws.std(0), std, rtol=0.07)


@pytest.mark.parametrize(
    ("sampler", "batch_size"),
    [
        (optim.sgld(5e-3, key=KEY, num_data=N), 50),
        (optim.psgld(5e-4, key=KEY, num_data=N, adapt_steps=2000), 50),
        (optim.sghmc(5e-4, key=KEY, num_data=N), None),
        (optax.chain(optax.sgd(5e-3), optim.add_langevin_noise(5e-3, key=KEY, num_data=N)), None),
    ],
    ids=SAMPLERS,
)
@pytest.mark.extended
@pytest.mark.optimized
def test_bayesian_linear_regression(sampler, batch_size):
    covariance = np.linalg.inv(float64(INPUTS).T @ INPUTS + np.eye(3))
    options = {"num_samples": 100, "num_chains": 64, "burn_in": 3000, "thin": 100}
    draws = optim.sample_chains(
        regression_loss,
        np.float32([0.5, -1.5, 0]),  # Over five standard deviations from the mean.
        sampler,
        (INPUTS, TARGETS),
        key=KEY,
        batch_size=batch_size,
        **options,
    )
    assert_follows(draws, covariance @ INPUTS.T @ TARGETS, np.sqrt(np.diag(covariance)))


@pytest.mark.parametrize(
    "sampler",
    [
        optim.sgld(8e-4, key=KEY, num_data=8),
        optim.psgld(4e-3, key=KEY, num_data=8, adapt_steps=2000),
        optim.sghmc(1e-4, key=KEY, num_data=8),
    ],
    ids=SAMPLERS[:3],
)
@pytest.mark.extended
@pytest.mark.optimized
def test_a_gaussian_with_condition_number_100(sampler):
    scales = np.float32([0.1, 1])
    center = (normal(8, 2) * scales).mean(0)

    # Each row of `w` is an independent copy of the problem, which costs less than a chain.
    def loss(w):
        return jnp.sum(((w - center[None]) / scales[None]) ** 2) / 2

    options = {"num_samples": 10, "burn_in": 8000, "thin": 300}
    draws = optim.sample_chains(loss, np.zeros((512, 2)), sampler, key=KEY, **options)
    assert_follows(draws, center, scales / 8**0.5)


@pytest.mark.extended
@pytest.mark.optimized
def test_freezing_the_preconditioner_removes_psglds_bias():
    def variance(adapt_steps):
        sampler = optim.psgld(0.01, key=KEY, decay=0.9, adapt_steps=adapt_steps)
        options = {"num_samples": 100, "burn_in": 2000, "thin": 100}
        draws = optim.sample_chains(standard_normal, np.zeros(100), sampler, key=KEY, **options)
        return float64(draws).var()

    assert variance(None) > 1.3
    assert_close(variance(500), 1, atol=0.04)


@pytest.mark.optimized
def test_chains_of_bfloat16_weights_are_unbiased_and_independent():
    w, sampler = jnp.zeros(10_000, jnp.bfloat16), optim.sgld(0.01, key=KEY)
    draws = optim.sample_chains(standard_normal, w, sampler, key=KEY, num_samples=1, burn_in=250)
    assert draws.dtype == jnp.bfloat16
    draws = float64(draws)[:, 0]
    assert abs(draws.mean()) < 0.02
    assert_close(draws.var(), 1, 0.04)
    assert_close(np.corrcoef(draws), np.eye(4), atol=0.04)


@pytest.mark.also_under("gpu", extended=True)
@pytest.mark.parametrize("size", [4000, 5000], ids=["shared draw", "own draws"])
def test_noise_is_normal_and_independent_across_leaves_steps_and_chains(size):
    sampler, zeros = optim.sgld(0.5, key=KEY), [np.zeros(size, np.float32)] * 2

    def two_steps(key):
        def step(state, _):
            updates, state = sampler.update(zeros, state)
            return state, jnp.stack(updates)

        return jax.lax.scan(step, optim.reseed(sampler.init(zeros), key), length=2)[1]

    keys = np.uint32([[0, 1], [0, 2], [0, 3]])
    noise = np.asarray(jax.jit(jax.vmap(two_steps))(keys)).reshape(12, -1)
    assert np.abs(np.corrcoef(noise) - np.eye(12)).max() < 0.065
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3


@pytest.mark.extended
@pytest.mark.also_under("gpu")
def test_noise_does_not_depend_on_the_sharding():
    sampler, zeros = OPTIMIZERS["sgld"](0.5), [np.zeros((8, 1000), "f4"), np.zeros(8, "f4")]
    noise = jax.jit(lambda zeros: sampler.update(zeros, sampler.init(zeros))[0])
    for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
        sharded = jax.device_put(zeros, jax.NamedSharding(mesh(kind=kind), jax.P("data")))
        assert_close(noise(sharded), noise(zeros))


def test_typed_and_legacy_keys_give_the_same_stream():
    def stream(key):
        return optim.sgld(0.5, key=key).init(0.0).key.tolist()

    assert stream(jax.random.key(3)) == stream(jax.random.PRNGKey(3)) != stream(jax.random.key(4))


def test_reseed_changes_every_stream_and_nothing_else():
    ours = [OPTIMIZERS[name](0.1) for name in ("sghmc", "sgld", "psgld")]
    sampler = optim.with_master_weights(optax.chain(*ours, optax.add_noise(1.0, 0.0, key=0)))

    def unlike_init(x):
        return x if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else np.asarray(x) + 1

    state = jax.tree.map(unlike_init, sampler.init(np.ones(3, np.float32)))
    reseeded = optim.reseed(state, jax.random.key(1))
    pairs = zip(jax.tree.leaves_with_path(state), jax.tree.leaves(reseeded), strict=True)
    changed = [path[-1].name for (path, old), new in pairs if not np.asarray(old == new).all()]
    assert changed == ["key", "key", "key", "rng_key"]
    assert len(np.unique([part.key for part in reseeded.inner_state[:3]])) == 12


def test_reseeding_stacked_states_separates_them():
    states = jax.vmap(optim.sgld(0.1, key=KEY).init)(jnp.zeros(3))
    assert len(np.unique(optim.reseed(states, KEY).key, axis=0)) == 3


def test_draws_come_after_the_burn_in_and_every_thin_steps():
    options = {"num_samples": 3, "num_chains": 2, "burn_in": 5, "thin": 4}
    draws = optim.sample_chains(lambda p: -p["w"], {"w": 0}, optax.sgd(1.0), key=KEY, **options)
    assert draws["w"].tolist() == [[9, 13, 17]] * 2


def test_each_chain_draws_its_own_batches():
    def loss(w, batch):
        return (w - batch.mean()) ** 2 / 2

    draws = optim.sample_chains(
        loss, 0.0, optax.sgd(1.0), np.arange(5), key=KEY, num_samples=200, batch_size=1
    )
    assert set(np.asarray(draws).flat) == {0, 1, 2, 3, 4}
    assert len(np.unique(draws, axis=0)) == 4


def test_memory_does_not_grow_with_the_steps():
    def temporary_bytes(thin):
        def sample(w):
            options = {"num_samples": 5, "thin": thin, "burn_in": thin}
            return optim.sample_chains(standard_normal, w, optax.sgd(0.1), key=KEY, **options)

        return jax.jit(sample).lower(np.zeros(1000)).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(10_000) == temporary_bytes(10)


def test_a_chain_whose_loss_diverges_is_named():
    def loss(w, batch):  # Each step moves `w` to its batch.
        return (w - batch[0]) ** 2 / 2 + jnp.where(w > 0, jnp.inf, 0)

    options = {"num_samples": 2, "num_chains": 8, "batch_size": 1}
    with pytest.warns(RuntimeWarning) as caught:
        draws = optim.sample_chains(
            loss, 0.0, optax.sgd(1.0), np.float32([-1, 1]), key=KEY, **options
        )
    positive = np.flatnonzero(np.asarray(draws)[:, 0] > 0)
    assert 0 < len(positive) < 8
    assert [str(w.message).split(" diverged")[0] for w in caught] == [
        f"sample_chains: chain {i}" for i in positive
    ]


def test_a_chain_whose_last_draw_diverges_is_named():
    with pytest.warns(RuntimeWarning, match="chain 0 diverged") as caught:
        optim.sample_chains(jnp.sqrt, 0.0, optax.sgd(1.0), key=KEY, num_samples=1, num_chains=1)
    assert caught[0].filename == __file__


def test_progress_changes_no_draw(capsys, monkeypatch):
    def sample(progress):
        options = {"num_samples": 205, "progress": progress}
        return optim.sample_chains(standard_normal, 1.0, optax.sgd(0.1), key=KEY, **options)

    assert_close(sample(True), sample(False), 0)
    assert "205/205" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="needs tqdm"):
        sample(True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thin": 0}, "`thin` is 0"),
        ({"burn_in": 1e3}, "`burn_in` is 1000.0"),
        ({"batch_size": 2}, "`batch_size` needs `data`"),
        ({"batch_size": 2, "data": {"x": np.ones(3), "y": np.ones(4)}}, "same number of examples"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=f"^sample_chains: .*{message}"):
        optim.sample_chains(standard_normal, 0.0, optax.sgd(0.1), key=KEY, num_samples=1, **options)


def test_mistaken_kinds_of_argument():
    sampler = OPTIMIZERS["sgld"](0.1)
    with pytest.raises(TypeError, match=r"^sample_chains: `loss` gives shape \(2,\)"):
        optim.sample_chains(jnp.sin, jnp.ones(2), sampler, key=KEY, num_samples=1)
    with pytest.raises(TypeError, match=r"^sample_chains: `sampler` is"):
        optim.sample_chains(jnp.sin, 0.0, optim.sgld, key=KEY, num_samples=1)
    with pytest.raises(TypeError, match=r"^reseed: `state` is the sampler itself"):
        optim.reseed(sampler, KEY)
    with pytest.raises(ValueError, match=r"`num_data` .*hyperparam_dtype"):
        optim.sgld(0.1, key=KEY, num_data=jnp.float16(jnp.inf))


def test_multi_steps_counts_as_a_transform():
    sampler = optax.MultiSteps(optax.sgd(1.0), 2)
    for wrapped in sampler, optim.with_master_weights(sampler):
        draws = optim.sample_chains(jnp.negative, 0.0, wrapped, key=KEY, num_samples=4)
        assert draws.tolist()[0] == [0, 1, 1, 2]
