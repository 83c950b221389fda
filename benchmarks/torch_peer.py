"""PyTorch as a contestant, on a GPU if both it and JAX have one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.harness import Contestant, normal

ON_GPU = jax.default_backend() == "gpu" and torch.cuda.is_available()


def tensor(x: jax.Array) -> torch.Tensor:
    if x.dtype == jnp.bfloat16:
        return tensor(x.astype(jnp.float32)).bfloat16()
    return torch.from_numpy(np.array(x)).to("cuda" if ON_GPU else "cpu")


def channels_last(function: Callable) -> Callable:
    """Gives `function` an NCHW view of NHWC memory, which is PyTorch's fastest layout."""
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1)


def forward_backward(function: Callable, *arrays: jax.Array) -> Contestant:
    """The counterpart of `harness.forward_backward`."""
    inputs = [tensor(x).requires_grad_() for x in arrays]
    output = function(*inputs)
    cotangent = tensor(normal(*output.shape, seed=99)).to(output.dtype)

    def run() -> tuple[torch.Tensor, ...]:
        output = function(*inputs)
        gradients = torch.autograd.grad(output, inputs, cotangent)
        if ON_GPU:
            torch.cuda.synchronize()
        return output, *gradients

    return Contestant("PyTorch", run, [x.detach().float().cpu().numpy() for x in run()])
