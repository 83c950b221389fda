"""Records where PyTorch differs from us: spectral norm in evaluation, and repeated indices.

Run by hand: python -m tests.parity.record_torch_differences
"""

import torch
import torch.nn.functional as F

from tests.parity.fixtures import cotangent, data, save
from tests.parity.record_torch import case

SPECTRAL = {
    "hook": (torch.nn.utils.spectral_norm, "weight_orig", "weight_"),
    "parametrization": (
        torch.nn.utils.parametrizations.spectral_norm,
        "parametrizations.weight.original",
        "parametrizations.weight.0._",
    ),
}


def spectral_norm(name):
    """Three calls in training and one in evaluation. The weight moves between them."""
    wrap, weight_name, prefix = SPECTRAL[name]
    torch.manual_seed(0)
    layer = wrap(torch.nn.Linear(4, 5, bias=False))
    weight, calls = layer.get_parameter(weight_name), []
    for step in range(4):
        weight.data = torch.tensor(data(5, 4) + data(5, 4, seed=1 + step) / 4)
        stored = {vector: layer.get_buffer(prefix + vector).numpy().copy() for vector in "uv"}
        output = layer.train(step < 3)(torch.eye(4)).T
        (gradient,) = torch.autograd.grad(output, weight, torch.tensor(cotangent((5, 4))))
        arrays = {"weight": weight, "output": output, "gradient": gradient}
        calls.append(stored | {key: x.detach().numpy() for key, x in arrays.items()})
    return {"name": name, "training": calls[:3], "evaluation": calls[3]}


def unpooling():
    indices = torch.tensor([[[1, 1, 3, 1]]])

    def repeated(y):
        return F.max_unpool1d(y, indices, 2, 1, output_size=(5,))

    def overlapping(x):
        y, found = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        return F.max_unpool2d(y, found, 3, 2, 1, output_size=x.shape[2:])

    options = {"indices": indices.tolist(), "spatial_shape": [5]}
    yield {"name": "repeated", **case("max_unpool", options, repeated, data(1, 1, 4))}
    yield {"name": "overlapping", **case("pool_and_unpool", {}, overlapping, data(2, 2, 7, 6))}


if __name__ == "__main__":
    save("torch_differences", torch.__version__, [*map(spectral_norm, SPECTRAL), *unpooling()])
