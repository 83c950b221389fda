"""Objects that users pickle. A pickle names the module of each class, so a move could break it.

The files in `pickles` were written by the commits that name them, and never change. To add one for
the present release: python -m tests.saved.pickled FILE
"""

import inspect
import pickle
import sys
from pathlib import Path

import jax
import numpy as np

import fnops
import optim
from tests.distributions.families import FORMS
from tests.saved import runs


def states():
    return runs.half(runs.start(), 0)


def public_names():
    modules = fnops, fnops.tree, fnops.distributions, fnops.bijectors, fnops.constraints, optim
    return {
        (module.__name__, name): value
        for module in modules
        for name, value in vars(module).items()
        if name[0] != "_" and not inspect.ismodule(value)
    }


def instances():
    d, b, rng = fnops.distributions, fnops.bijectors, np.random.default_rng(0)
    normal, pair = d.Normal(np.float32([0, 1]), 2.0), d.Categorical(probs=np.float32([0.2, 0.8]))
    links = [b.Affine(1.0, 2.0), b.Inverse(b.Exp()), b.Softplus(), b.Tanh(), b.Sigmoid()]
    return {
        **{str(form): form.cls(**form.parameters(lambda: 3.0, rng)) for form in FORMS},
        "LKJCholesky": d.LKJCholesky(3, 2.0),
        "RelaxedOneHotCategorical": d.RelaxedOneHotCategorical(0.5, probs=np.float32([0.2, 0.8])),
        "Independent": d.Independent(normal, 1),
        "Joint": d.Joint({"x": normal}),
        "Mixture": d.Mixture(pair, [d.Normal(0.0, 1.0), d.Cauchy(1.0, 2.0)]),
        "MixtureSameFamily": d.MixtureSameFamily(pair, normal),
        "Sharded": d.Sharded(normal, "data"),
        "Transformed": d.Transformed(normal, b.Chain(links)),
        "Truncated": d.Truncated(normal, 0.0),
        "Censored": d.Censored(normal, high=1.0),
        "ZeroInflated": d.ZeroInflated(normal, probs=0.25),
        "Masked": d.Masked(normal, np.array([True, False])),
        "bijectors over events": b.Chain([b.CorrCholesky(), b.Simplex(), b.Ordered()]),
        "RationalQuadraticSpline": b.RationalQuadraticSpline(np.zeros(7, "f4"), -1.0, 1.0),
        "Selector": fnops.tree.include("kernel") & fnops.tree.exclude("head"),
    }


if __name__ == "__main__":
    arrays = jax.tree.map(np.asarray, {"states": states(), "instances": instances()})
    Path(sys.argv[1]).write_bytes(pickle.dumps(arrays | {"names": public_names()}))
