"""Real processes, on loopback."""

import re
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import train_distributed

from tests import compiler
from tests.support import assert_close, assert_close_normwise

pytestmark = pytest.mark.extended

STEPS = 60
COMMAND = [
    sys.executable,
    train_distributed.__file__,
    f"--steps={STEPS}",
    "--save-every=10",
    "--optimizer=lars",
]


@pytest.fixture(autouse=True)
def _fast_cpu_processes(_compiler, monkeypatch, request):
    compiler.share_with_subprocesses(monkeypatch, request.config)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def finish(*flags):
    result = subprocess.run(
        [*COMMAND, *map(str, flags)], capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def losses(output):
    return np.array(re.findall(r"loss (\S+)", output), float)


def weights(folder):
    with ocp.PyTreeCheckpointer() as reader:
        path = folder / str(STEPS) / "default"
        as_numpy = jax.tree.map(
            lambda _: ocp.RestoreArgs(np.ndarray), reader.metadata(path).item_metadata.tree
        )
        return reader.restore(path, restore_args=as_numpy)


def test_two_processes_match_one_and_survive_the_loss_of_a_worker(tmp_path):
    unbroken = finish("--processes", 2, "--checkpoints", tmp_path / "unbroken")
    alone = finish()
    assert len(losses(unbroken)) == STEPS
    assert_close_normwise(losses(unbroken)[:10], losses(alone)[:10], 1e-4)
    # Rounding grows through ReLU and pooling.
    assert_close_normwise(losses(unbroken), losses(alone), 1e-2)
    assert float(unbroken.split()[-1]) > 0.9

    folder = tmp_path / "broken"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = [
            "--processes=2",
            "--timeout=20",
            f"--checkpoints={folder}",
            f"--coordinator=127.0.0.1:{probe.getsockname()[1]}",
        ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    workers = [subprocess.Popen([*COMMAND, *flags, f"--process-id={i}"], **quiet) for i in (0, 1)]
    try:
        deadline = time.monotonic() + 400
        while not (folder / "10").exists():
            assert time.monotonic() < deadline
            assert all(worker.poll() is None for worker in workers)
            time.sleep(0.01)
        workers[1].kill()
        assert workers[0].wait(400) != 0
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()

    resumed = finish("--processes", 2, "--checkpoints", folder)
    assert 10 <= int(re.search(r"resuming after step (\d+)", resumed)[1]) < STEPS
    assert_close(weights(folder), weights(tmp_path / "unbroken"), 0)
