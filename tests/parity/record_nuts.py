"""Records NUTS's posterior for the logistic regression example, and compares our samplers with it.

Run by hand, with numpyro installed: PYTHONPATH=examples python -m tests.parity.record_nuts
"""

import bayesian_logistic
import jax
import numpy as np
import numpyro
from numpyro import distributions, infer

from tests.parity.fixtures import save


def model(x, labels):
    w = numpyro.sample("w", distributions.Normal(np.zeros(x.shape[1]), 1))
    numpyro.sample("labels", distributions.Bernoulli(logits=x @ w), obs=labels)


if __name__ == "__main__":
    nuts = infer.MCMC(infer.NUTS(model), num_warmup=1000, num_samples=20_000, progress_bar=False)
    nuts.run(jax.random.key(0), *bayesian_logistic.load())
    mean, std = nuts.get_samples()["w"].mean(0), nuts.get_samples()["w"].std(0)
    save("nuts", numpyro.__version__, [{"mean": mean, "std": std}])
    for name, draws in bayesian_logistic.sample().items():
        shift, stretch = (draws.mean((0, 1)) - mean) / std, draws.std((0, 1)) / std - 1
        print(
            f"{name}: means within {abs(shift).max():.3f} std, stds within {abs(stretch).max():.1%}"
        )
