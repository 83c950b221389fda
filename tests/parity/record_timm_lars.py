"""Records timm's LARS. Run by hand, with timm installed: python -m tests.parity.record_timm_lars"""

import importlib
import importlib.metadata
import importlib.util
import sys
import types
from pathlib import Path

import torch

from tests.parity.fixtures import data, save

CONSTANT, FALLING = [0.5] * 6, [0.5, 0.5, 0.2, 0.2, 0.05, 0.05]
RUNS = {
    "defaults": (CONSTANT, {}),
    "no decay": (CONSTANT, {"momentum": 0.9}),
    "always adapt": (CONSTANT, {"momentum": 0.9, "trust_coeff": 0.1, "always_adapt": True}),
    "decay": (CONSTANT, {"momentum": 0.9, "trust_coeff": 0.1, "weight_decay": 0.1}),
    "schedule": (FALLING, {"momentum": 0.9, "trust_coeff": 0.1, "weight_decay": 0.1}),
    "nesterov": (FALLING, {"momentum": 0.8, "weight_decay": 0.1, "nesterov": True, "eps": 0.5}),
}


def timm_lars():
    """Imported apart from the rest of timm, which needs torchvision."""
    package = sys.modules["timm_optim"] = types.ModuleType("timm_optim")
    package.__path__ = [str(Path(importlib.util.find_spec("timm").origin).with_name("optim"))]
    return importlib.import_module("timm_optim.lars").Lars


def run(name, rates, options):
    """The bias is in a group without decay. One weight starts at 0, and one gradient is 0."""
    start = {"kernel": data(3, 2), "zeros": 0 * data(3), "bias": data(2, seed=1)}
    gradients = {key: data(6, *w.shape, seed=2) for key, w in start.items()}
    gradients["kernel"][3] = 0
    params = {key: torch.tensor(w) for key, w in start.items()}
    groups = [
        {"params": [params["kernel"], params["zeros"]]},
        {"params": [params["bias"]], "weight_decay": 0.0},
    ]
    optimizer = timm_lars()(groups, **options)
    for step, rate in enumerate(rates):
        for group in optimizer.param_groups:
            group["lr"] = rate
        for key, w in params.items():
            w.grad = torch.tensor(gradients[key][step])
        optimizer.step()
    return {
        "name": name,
        "rates": rates,
        "options": optimizer.defaults,
        "start": start,
        "gradients": gradients,
        "end": {key: w.numpy() for key, w in params.items()},
    }


if __name__ == "__main__":
    cases = [run(name, *settings) for name, settings in RUNS.items()]
    save("timm_lars", importlib.metadata.version("timm"), cases)
