import jax
import numpy as np
import pytest
import spline_flow as example
from scipy import stats

pytestmark = [pytest.mark.extended, pytest.mark.optimized]


def test_the_flow_beats_a_normal_and_its_density_integrates_to_one():
    bijector, axis = example.train(steps=150, depth=2), np.linspace(-5, 5, 200)
    points = np.asarray(example.two_moons(jax.random.key(1), 200 * 200))
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    mass = np.exp(example.log_density(bijector, grid)).sum() * (axis[1] - axis[0]) ** 2
    assert abs(mass - 1) < 0.005
    normal = stats.multivariate_normal(points.mean(0), np.cov(points.T))
    assert example.log_density(bijector, points).mean() > normal.logpdf(points).mean() + 0.5
