"""BlackJAX's NUTS on our `log_density` finds the posteriors that Stan and NumPyro find."""

import json
from pathlib import Path

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as nd

from fnops import distributions as fd
from tests.models import posteriordb
from tests.support import assert_close_normwise

pytestmark = [pytest.mark.extended, pytest.mark.optimized]
POSTERIORS = json.loads(Path(__file__).with_name("posteriordb.json").read_text())


def nuts(model, count):
    free = model.unconstrained()

    def run(key):
        start_key, warm_key, key = jax.random.split(key, 3)
        warm_up = blackjax.window_adaptation(
            blackjax.nuts, free.log_density, False, target_acceptance_rate=0.9
        )
        (state, settings), _ = warm_up.run(warm_key, free.init(start_key), 1000)
        kernel = blackjax.nuts(free.log_density, **settings)

        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        return free.constrain(jax.lax.scan(step, state, jax.random.split(key, count))[1])

    with jax.numpy_rank_promotion("allow"):
        return jax.device_get(jax.jit(run)(jax.random.key(0)))


def assert_matches(draws, mean, deviation, name):
    assert np.all(np.abs(draws.mean(0, np.float64) - mean) < 0.1 * deviation), name
    assert np.all(np.abs(draws.std(0, np.float64) / deviation - 1) < 0.1), name


@pytest.mark.parametrize("build", posteriordb.MODELS, ids=lambda build: build.__name__)
def test_posteriordb(build):
    posterior = POSTERIORS[build.__name__]
    with jax.enable_x64(build is posteriordb.gp_pois_regr):
        data = {n: jnp.array(x) if isinstance(x, list) else x for n, x in posterior["data"].items()}
        draws = nuts(build(**data), 8000)
    for label, (mean, deviation) in posterior["reference"].items():
        name, _, index = label.rstrip("]").partition("[")
        values = draws[name][:, int(index) - 1] if index else draws[name]
        assert_matches(values, mean, deviation, label)


def test_correlated_normals_match_numpyro():
    root = np.linalg.cholesky([[1.0, 0.7, -0.3], [0.7, 1.0, 0.1], [-0.3, 0.1, 1.0]])
    y = (np.random.default_rng(0).normal(size=(20, 3)) @ root.T * [0.5, 1, 3]).astype(np.float32)

    def likelihood(scale, factor):
        normal = fd.MultivariateNormalTriL(jnp.zeros(3), scale[:, None] * factor)
        return fd.Independent(normal.expand(len(y)), 1)

    def peer():
        scale = numpyro.sample("scale", nd.HalfCauchy(2.5).expand([3]).to_event(1))
        factor = numpyro.sample("factor", nd.LKJCholesky(3, 2.0))
        numpyro.sample("y", nd.MultivariateNormal(0.0, scale_tril=scale[:, None] * factor), obs=y)

    scale = fd.Independent(fd.HalfCauchy(2.5).expand(3), 1)
    model = fd.Joint({"scale": scale, "factor": fd.LKJCholesky(3, 2.0), "y": likelihood})
    ours = nuts(model.condition(y=y), 8000)
    chain = numpyro.infer.MCMC(
        numpyro.infer.NUTS(peer), num_warmup=1000, num_samples=8000, progress_bar=False
    )
    with jax.numpy_rank_promotion("allow"):
        chain.run(jax.random.key(1))
        theirs = jax.device_get(chain.get_samples())
        point = {name: x[0] for name, x in theirs.items()}
        expected = numpyro.infer.util.log_density(peer, (), {}, point)[0]
    assert_close_normwise(model.log_prob(point | {"y": y}), expected)
    for name, entries in ("scale", np.s_[:]), ("factor", (..., *np.tril_indices(3, -1))):
        reference = theirs[name][entries]
        assert_matches(ours[name][entries], reference.mean(0), reference.std(0), name)
