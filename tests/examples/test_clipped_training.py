import sys

import clipped_training
import pytest

pytestmark = [pytest.mark.extended, pytest.mark.optimized]


def test_it_learns_and_finds_the_corrupted_labels(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["example", "--plot", str(tmp_path / "plot.png")])
    clipped_training.main()
    *_, accuracy, found = map(str.split, capsys.readouterr().out.splitlines())
    assert float(accuracy[-1]) > 0.93
    assert int(found[0]) > 0.7 * clipped_training.CORRUPTED
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
