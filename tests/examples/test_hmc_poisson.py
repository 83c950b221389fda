import hmc_poisson as example
import pytest
from scipy import stats

pytestmark = pytest.mark.extended


def test_only_the_ratio_finds_the_exact_posterior():
    exact = stats.norm(example.MEAN, example.DEVIATION)
    errors = {
        name: stats.kstest(x.ravel(), exact.cdf).statistic for name, x in example.sample().items()
    }
    assert errors["log_prob_ratio"] < 0.02
    assert errors["naive subtraction"] > 0.1
