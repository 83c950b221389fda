"""Opacus's ghost clipping of the models in `models.py`, at their sizes but with other weights.

It refuses a weight that is used twice. So its GPT has a head of its own, and it has no GRU. Its
LoRA is two thin layers, since it knows layers and not expressions.
"""

import itertools
import warnings

import jax
import torch
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.harness import Contestant
from benchmarks.models import HEAD_WIDTH, LORA_RANK
from benchmarks.torch_peer import tensor


def gpt(
    tokens: jax.Array,
    targets: jax.Array,
    *,
    layers: int,
    width: int,
    classes: int,
    lora: bool = False,
) -> Contestant:
    model = _GPT(layers, width, classes, lora)
    for name, weight in model.named_parameters():
        weight.requires_grad = not lora or "adapter" in name
    return _contestant(model, tensor(tokens).long(), tensor(targets).long())


def resnet(images: jax.Array, labels: jax.Array, *, width: int) -> Contestant:
    widths = itertools.pairwise(width * k for k in (1, 1, 1, 2, 2, 4, 4, 8, 8))
    model = nn.Sequential(
        _convolution(3, 3, width, 1),
        nn.ReLU(),
        *itertools.starmap(_Residual, widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8 * width, 10),
    )
    return _contestant(model, tensor(images).movedim(-1, 1).contiguous(), tensor(labels).long())


def _contestant(model: nn.Module, inputs: Tensor, labels: Tensor) -> Contestant:
    """The two backward passes of Opacus's `DPTensorFastGradientClipping`, without the noise."""
    model = GradSampleModuleFastGradientClipping(model.to(inputs.device), loss_reduction="sum")

    def run() -> None:
        losses = functional.cross_entropy(
            model(inputs).flatten(0, -2), labels.ravel(), reduction="none"
        )
        losses = losses.reshape(len(labels), -1).mean(1)
        with warnings.catch_warnings(action="ignore"):  # About its hook on the first layer.
            losses.sum().backward(retain_graph=True)
            model.zero_grad()
            scales = model.get_clipping_coef()
            model.disable_hooks()
            (scales * losses).sum().backward()
        model.enable_hooks()
        if inputs.is_cuda:
            torch.cuda.synchronize()

    return Contestant("Opacus", run, None)


class _Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, lora: bool) -> None:
        super().__init__()
        thin = nn.Linear(inputs, LORA_RANK, bias=False), nn.Linear(LORA_RANK, outputs, bias=False)
        self.layer, self.adapter = (
            nn.Linear(inputs, outputs),
            nn.Sequential(*thin) if lora else None,
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x) + self.adapter(x) if self.adapter else self.layer(x)


class _Block(nn.Module):
    def __init__(self, width: int, lora: bool) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), _Dense(width, 3 * width, lora))
        self.out = _Dense(width, width, lora)
        up, down = _Dense(width, 4 * width, lora), _Dense(4 * width, width, lora)
        self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU("tanh"), down)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _GPT(nn.Module):
    def __init__(self, layers: int, width: int, classes: int, lora: bool) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Embedding(classes, width), nn.Embedding(1024, width)
        blocks = (_Block(width, lora) for _ in range(layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, classes, False))

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device).repeat(len(tokens), 1)
        return self.body(self.embedding(tokens) + self.positions(positions))


def _convolution(size: int, inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(16, outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        first = _convolution(3, inputs, outputs, stride)
        self.path = nn.Sequential(first, nn.ReLU(), _convolution(3, outputs, outputs, 1))
        self.skip = nn.Identity() if stride == 1 else _convolution(1, inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.path(x) + self.skip(x))
