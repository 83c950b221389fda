import hmc_poisson as example
import pytest
from scipy import stats

pytestmark = [pytest.mark.extended, pytest.mark.optimized]


def test_only_the_ratio_finds_the_exact_posterior():
    exact = stats.norm(example.MEAN, example.DEVIATION)
    errors = {
        name: stats.kstest(x.ravel(), exact.cdf).statistic for name, x in example.sample().items()
    }
    assert errors["log_prob_ratio"] < 0.02
    # How far off the subtraction is depends on how this version of XLA rounds.
    assert errors["naive subtraction"] > 3 * max(errors["log_prob_ratio"], 0.02)
