import sys

import numpy as np
import port_resnet
import pytest
from safetensors.numpy import save_file

from tests.parity.fixtures import data, load, made_up_weights
from tests.support import assert_close_normwise

pytestmark = pytest.mark.extended

(RECORDING,) = load("timm")


@pytest.fixture
def folder(tmp_path):
    save_file(made_up_weights(RECORDING["shapes"]), tmp_path / "model.safetensors")
    return tmp_path


def test_matches_timm_on_a_narrow_network(folder):
    logits = port_resnet.resnet18(port_resnet.load_weights(folder), data(2, 64, 50, 3))
    assert_close_normwise(logits, RECORDING["logits"])


def test_prints_the_five_likeliest_classes(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["port_resnet.py", "--weights", str(folder)])
    port_resnet.main()
    probabilities = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(probabilities) == 5
    assert probabilities == sorted(probabilities, reverse=True)


def test_bad_files_are_named(folder):
    path = folder / "model.safetensors"
    with pytest.raises(SystemExit, match=r"model\.safetensors: not a readable image"):
        port_resnet.load_image(path)
    save_file({"other": np.ones(1)}, path)
    with pytest.raises(SystemExit, match=r"model\.safetensors: not a ResNet-18"):
        port_resnet.load_weights(folder)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(SystemExit, match=r"^error: .*model\.safetensors: "):
        port_resnet.load_weights(folder)
