import pickle
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from tests.saved import pickled, runs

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
        assert vars(instance).keys() == vars(fresh[name]).keys()
        chex.assert_trees_all_close(instance, fresh[name])
