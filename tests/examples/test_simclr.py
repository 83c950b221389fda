import pytest
import simclr

from tests.examples.test_optimizer_examples import table

pytestmark = [pytest.mark.extended, pytest.mark.optimized]


def test_pretraining_beats_the_untrained_encoder(monkeypatch, capsys, tmp_path):
    untrained, trained = table(simclr, monkeypatch, capsys, tmp_path, "--steps", "150")[:, 0]
    assert trained > untrained + 0.02
