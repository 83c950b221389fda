"""One training step of a small CNN: two blocks of convolution, batch norm, ReLU and max pool."""

from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

import fnops
import optim
from benchmarks.harness import Case, Contestant, forward_backward, normal, stepper

WIDTHS = (32, 64)


def cases() -> Iterator[Case]:
    # A GPU's default precision for convolutions is about 1e-3.
    yield Case("CNN step, (256, 28, 28, 1)", _step, {"flax + optax": 1.7}, tolerance=1e-2)


class _FlaxNetwork(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in WIDTHS:
            x = nn.Conv(width, (3, 3), use_bias=False)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=False)(x))
            x = nn.max_pool(x, (2, 2), (2, 2))
        return nn.Dense(10, name="out")(
            nn.relu(nn.Dense(128, name="hidden")(x.reshape(len(x), -1)))
        )


def _flax_loss(params: Any, stats: Any, images: Array, labels: Array) -> tuple[Array, Any]:
    variables = {"params": params, "batch_stats": stats}
    logits, changed = _FlaxNetwork().apply(variables, images, mutable=["batch_stats"])
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return losses.mean(), changed["batch_stats"]


def _convolve(x: Array, kernel: Array) -> Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layouts)


def _convolutions(params: Any, images: Array) -> Contestant:
    """The step's convolutions with nothing between them: the part that neither library changes."""
    first = forward_backward(
        "", lambda kernel: _convolve(images, kernel), params["Conv_0"]["kernel"]
    )
    second = forward_backward("", _convolve, normal(256, 14, 14, 32), params["Conv_1"]["kernel"])
    return Contestant("convolutions", lambda: (first.run(), second.run()), result=None)


def _our_loss(params: Any, stats: Any, x: Array, labels: Array) -> tuple[Array, Any]:
    new_stats = []
    for i, old in enumerate(stats):
        kernel, norm = params[f"Conv_{i}"]["kernel"], params[f"BatchNorm_{i}"]
        x, new = fnops.batch_norm(
            _convolve(x, kernel), old, norm["scale"], norm["bias"], training=True
        )
        x = fnops.max_pool(jax.nn.relu(x), (2, 2))
        new_stats.append(new)
    x = jax.nn.relu(x.reshape(len(x), -1) @ params["hidden"]["kernel"] + params["hidden"]["bias"])
    logits = x @ params["out"]["kernel"] + params["out"]["bias"]
    return fnops.softmax_cross_entropy(logits, labels, reduction="mean"), new_stats


def _step() -> list[Contestant]:
    batch = normal(256, 28, 28, 1), jnp.arange(256) % 10
    variables = _FlaxNetwork().init(jax.random.key(0), batch[0])
    params = variables["params"]

    def contestant(name: str, loss: Callable, optimizer: Any, stats: Any) -> Contestant:
        def step(state: tuple, batch: tuple) -> tuple:
            _, stats, params, inner = state
            (value, stats), gradients = jax.value_and_grad(loss, has_aux=True)(
                params, stats, *batch
            )
            updates, inner = optimizer.update(gradients, inner, params)
            return value, stats, optax.apply_updates(params, updates), inner

        start = jnp.zeros(()), stats, params, optimizer.init(params)
        return stepper(name, step, start, batch, observe=lambda state: state[:2])

    our_stats = [fnops.RunningStats.init(width) for width in WIDTHS]
    return [
        contestant("fnops", _our_loss, optim.lamb(1e-2), our_stats),
        contestant("flax + optax", _flax_loss, optax.lamb(1e-2), variables["batch_stats"]),
        _convolutions(params, batch[0]),
    ]
