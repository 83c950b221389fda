"""The sum of clipped per-example gradients, beside its peers and one plain batch gradient."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax_privacy
import numpy as np
import optax
from jax import Array, lax

import fnops
from benchmarks.harness import Case, Contestant, forward, normal

PEERS, PLAIN = ("vmap + optax", "microbatching", "jax-privacy"), "plain gradient"
MICROBATCH = 1  # jax-privacy's fastest on the CPU, of 1, 8, 32 and the whole batch.


def cases() -> Iterator[Case]:
    near_plain = {"floors": {PLAIN: 1 / 1.5}, "memory": lambda used: 3 * used[PLAIN] + 20e6}
    near_peers = {"floors": dict.fromkeys(PEERS, 1.0), "memory": lambda used: used[PEERS[0]]}
    for name, model, limits in [
        ("MLP 784-1024-1024-10, batch 256", mlp, near_plain),
        ("2 transformer blocks, 32 x 32 tokens", transformer, near_plain),
        ("CNN with group norm, (128, 28, 28, 1)", cnn, near_peers),
    ]:
        yield Case(name, functools.partial(_contestants, model), tolerance=1e-3, **limits)


def _contestants(model: Callable[[], tuple]) -> list[Contestant]:
    loss, *arguments = model()

    def with_vmap(params: Any, *batch: Array) -> Any:
        gradients = jax.vmap(jax.grad(loss), (None, 0, 0))(params, *batch)
        return optax.per_example_global_norm_clip(jax.tree.leaves(gradients), 1.0)[0]

    def clip(gradient: Any) -> Any:
        return optax.clip_by_global_norm(1.0).update(gradient, optax.EmptyState())[0]

    def plain(params: Any, *batch: Array) -> Any:
        return jax.grad(lambda params: jax.vmap(loss, (None, 0, 0))(params, *batch).sum())(params)

    options = {"batch_argnums": (1, 2), "keep_batch_dim": False, "microbatch_size": MICROBATCH}
    micro = optax.microbatching.micro_grad(loss, transform_fn=clip, **options)
    private = jax_privacy.clipped_grad(loss, l2_clip_norm=1.0, **options)
    functions = {
        "fnops": lambda *arguments: fnops.clipped_grad(loss, 1.0)(*arguments)[0],
        "vmap + optax": with_vmap,
        "microbatching": lambda *arguments: micro(*arguments)[0],
        "jax-privacy": lambda *arguments: private(*arguments),
        PLAIN: plain,
    }
    return gradient_contestants(functions, arguments)


def gradient_contestants(functions: dict[str, Callable], arguments: Sequence) -> list[Contestant]:
    """All but the plain gradient must agree."""
    contestants = [forward(name, f, *arguments) for name, f in functions.items()]
    for contestant in contestants:  # As one vector, since the keys' bias has only rounding error.
        whole = np.concatenate(contestant.result or [], axis=None)
        contestant.result = None if contestant.name == PLAIN else [whole]
    return contestants


def _layers() -> Callable[..., dict[str, Array]]:
    seeds = itertools.count(1)

    def layer(*shape: int) -> dict[str, Array]:
        kernel = normal(*shape, seed=next(seeds))
        return {"kernel": kernel * (shape[-1] / kernel.size) ** 0.5, "bias": jnp.zeros(shape[-1])}

    return layer


def _dense(layer: Any, x: Array) -> Array:
    return x @ layer["kernel"] + layer["bias"]


def _affine(width: int) -> list[Array]:
    return [jnp.ones(width), jnp.zeros(width)]


def mlp() -> tuple:
    def loss(params: Any, x: Array, label: Array) -> Array:
        for layer in params[:-1]:
            x = jax.nn.relu(_dense(layer, x))
        return fnops.softmax_cross_entropy(_dense(params[-1], x), label)

    params = list(itertools.starmap(_layers(), itertools.pairwise((784, 1024, 1024, 10))))
    return loss, params, normal(256, 784), jnp.arange(256) % 10


def transformer() -> tuple:
    """With 8 heads, and the output layer tied to the embedding."""

    def loss(params: Any, tokens: Array, targets: Array) -> Array:
        x = params["embedding"][tokens]
        for block in params["blocks"]:
            y = fnops.layer_norm(x, *block["norm_1"])
            q, k, v = (_dense(block[name], y).reshape(-1, 8, 64) for name in "qkv")
            attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
            x += _dense(block["out"], attended.reshape(x.shape))
            y = fnops.layer_norm(x, *block["norm_2"])
            x += _dense(block["down"], jax.nn.gelu(_dense(block["up"], y)))
        return fnops.softmax_cross_entropy(x @ params["embedding"].T, targets, reduction="mean")

    layer = _layers()
    blocks = [
        {name: layer(512, 512) for name in ("q", "k", "v", "out")}
        | {"up": layer(512, 2048), "down": layer(2048, 512)}
        | {"norm_1": _affine(512), "norm_2": _affine(512)}
        for _ in range(2)
    ]
    tokens = jax.random.randint(jax.random.key(0), (32, 33), 0, 8000)
    params = {"embedding": normal(8000, 512) / 25, "blocks": blocks}
    return loss, params, tokens[:, :-1], tokens[:, 1:]


def cnn() -> tuple:
    def loss(params: Any, image: Array, label: Array) -> Array:
        x, layouts = image[None], ("NHWC", "HWIO", "NHWC")
        for kernel, affine in params["blocks"]:
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layouts)
            x = fnops.max_pool(jax.nn.relu(fnops.group_norm(x, 8, *affine)), (2, 2))
        x = jax.nn.relu(_dense(params["hidden"], x.ravel()))
        return fnops.softmax_cross_entropy(_dense(params["out"], x), label)

    layer = _layers()
    blocks = [(layer(3, 3, m, n)["kernel"], _affine(n)) for m, n in ((1, 32), (32, 64))]
    params = {"blocks": blocks, "hidden": layer(3136, 128), "out": layer(128, 10)}
    return loss, params, normal(128, 28, 28, 1), jnp.arange(128) % 10
