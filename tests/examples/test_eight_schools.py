import re

import eight_schools as example
import jax
import pytest

pytestmark = [pytest.mark.extended, pytest.mark.optimized]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_it_prints_the_summary_and_loo_and_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--draws", "500", "--plot", str(tmp_path / "fit.png")])
    with jax.numpy_rank_promotion("allow"):
        example.main()
    first_column = dict(re.findall(r"^(\w+) +(-?[\d.]+)", capsys.readouterr().out, re.MULTILINE))
    assert float(first_column["tau"]) == pytest.approx(3.6, abs=0.4)
    assert float(first_column["elpd_loo"]) == pytest.approx(-30.7, abs=0.4)
    assert (tmp_path / "fit.png").stat().st_size > 5000
