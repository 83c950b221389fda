import pickle
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from scipy import stats

from tests.saved import pickled, runs
from tests.support import assert_close

RELEASES = sorted((Path(__file__).parent / "pickles").glob("*.pickle"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def saved(request):
    return pickle.loads(request.param.read_bytes())


def test_states_open_whole(saved):
    assert jax.tree.structure(saved["states"]) == jax.tree.structure(runs.start())
    chex.assert_trees_all_equal_shapes_and_dtypes(saved["states"], runs.start())


def test_classes_and_functions_are_found(saved):
    assert saved["names"].items() <= pickled.public_names().items()


def test_distributions_and_selectors_open_whole(saved):
    if "instances" not in saved:
        pytest.skip("that release had no distributions")
    fresh = jax.tree.map(np.asarray, pickled.instances())
    for name, instance in saved["instances"].items():
        # A field that is newer than the pickle must have a default in its class.
        assert vars(instance).keys() <= vars(fresh[name]).keys(), name
        assert all(hasattr(instance, field) for field in vars(fresh[name])), name
        chex.assert_trees_all_close(instance, fresh[name])


def test_a_joint_from_before_observed_data_can_be_scored_and_conditioned():
    model = pickle.loads((RELEASES[0].parent / "47ef2e1.pickle").read_bytes())["instances"]["Joint"]
    x, expected = np.float32([0, 1]), np.full(2, stats.norm.logpdf(0, scale=2))
    assert_close(model.log_prob({"x": x}), expected)
    assert_close(model.condition(x=x).log_prob({}), expected)
