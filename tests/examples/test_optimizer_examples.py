import sys

import bayesian_logistic
import large_batch
import numpy as np
import pytest

from tests.parity.fixtures import load

pytestmark = [pytest.mark.extended, pytest.mark.optimized]


def table(example, monkeypatch, capsys, tmp_path, *arguments):
    plot = tmp_path / "plot.png"
    monkeypatch.setattr(sys, "argv", ["example", "--plot", str(plot), *arguments])
    example.main()
    assert plot.read_bytes().startswith(b"\x89PNG")
    rows = [line.replace("+-", "").split()[1:] for line in capsys.readouterr().out.splitlines()]
    return np.array(rows[1:], float)


def test_every_optimizer_learns(monkeypatch, capsys, tmp_path):
    accuracies = table(large_batch, monkeypatch, capsys, tmp_path, "--batch-sizes", "256")
    assert accuracies.shape == (4, 1)
    assert (accuracies > 0.93).all()


def test_both_samplers_agree_with_nuts(monkeypatch, capsys, tmp_path):
    (nuts,) = load("nuts")
    columns = table(bayesian_logistic, monkeypatch, capsys, tmp_path).T
    for mean, std, r_hat in columns.reshape(2, 3, -1):
        assert (r_hat < 1.05).all()
        np.testing.assert_array_less(abs(mean - nuts["mean"]), 0.1 * nuts["std"])
        np.testing.assert_allclose(std, nuts["std"], rtol=0.07)
