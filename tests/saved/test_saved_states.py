import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest
from flax import serialization

from tests.optim.support import OPTIMIZERS
from tests.saved import bets_and_chains, runs
from tests.support import assert_close, assert_close_normwise

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.mark.extended
def test_a_new_process_continues_bit_for_bit(tmp_path):
    middle = runs.half(runs.start(), 0)
    runs.save(tmp_path, middle)
    command = [sys.executable, "-m", "tests.saved.runs", tmp_path, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    for library in runs.LIBRARIES:
        resumed = runs.read(tmp_path / f"{library}_end.msgpack")
        chex.assert_trees_all_equal(resumed, runs.half(middle, 1), strict=True)


@pytest.mark.parametrize("library", runs.LIBRARIES)
def test_format_1_restores_and_ends_where_it_did(library):
    middle = runs.restore(FORMAT_1, library)
    chex.assert_trees_all_equal_shapes_and_dtypes(middle, runs.start())
    assert_close(runs.half(middle, 1), runs.read(FORMAT_1 / "end.msgpack"))


@pytest.mark.parametrize("name", bets_and_chains.FORMATS)
def test_bets_and_chains_restore_and_end_where_they_did(name):
    folder, like = FORMAT_1.with_name("format_1_bets_and_chains"), bets_and_chains.half()
    middle = bets_and_chains.restore(folder, name, like)
    chex.assert_trees_all_equal_shapes_and_dtypes(middle, like)
    end = serialization.from_bytes(like, (folder / "end.msgpack").read_bytes())
    assert_close_normwise(bets_and_chains.half(middle), end)


def test_format_1_noise_of_large_leaves():
    """The saved run has only small leaves, which share a draw. These are that release's numbers."""
    sampler, zeros = OPTIMIZERS["sgld"](0.5), [np.zeros(n, "f4") for n in (4096, 4097, 5000)]
    noise, _ = sampler.update(zeros, sampler.update(zeros, sampler.init(zeros))[1])
    assert_close([leaf[-1] for leaf in noise], [-1.084259, 1.035897, 0.147558])
