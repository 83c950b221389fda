"""Optimizers, tree maths and per-example gradients, on a transformer's parameters."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

import fnops
import optim
from benchmarks import trees
from benchmarks.gpu.clipping import MEMORY_LIMIT
from benchmarks.gpu.work import Input, Program, Work, forward, ids, normal, single, tree, work

CLASSES = 8192


def parameters(width: int, blocks: int, make: Callable[..., Input] = single) -> Input:
    """Of a transformer whose output layer is tied to its embedding."""

    def dense(inputs: int, outputs: int) -> dict[str, Input]:
        return {
            "kernel": make(inputs, outputs).then(lambda w: w / inputs**0.5),
            "bias": make(outputs),
        }

    def block() -> dict[str, Any]:
        layers = {name: dense(width, width) for name in ("q", "k", "v", "out")}
        layers |= {"up": dense(width, 4 * width), "down": dense(4 * width, width)}
        return layers | {name: [make(width), make(width)] for name in ("norm_1", "norm_2")}

    embedding = make(CLASSES, width).then(lambda w: w / width**0.5)
    return tree({"embedding": embedding, "blocks": [block() for _ in range(blocks)]})


def loss(params: Any, tokens: Array, targets: Array) -> Array:
    """Of one sequence, in the dtype of the parameters."""

    def dense(layer: Any, x: Array) -> Array:
        return x @ layer["kernel"] + layer["bias"]

    x = params["embedding"][tokens]
    for block in params["blocks"]:
        y = fnops.layer_norm(x, *block["norm_1"])
        q, k, v = (dense(block[name], y).reshape(len(x), -1, 64) for name in "qkv")
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += dense(block["out"], attended.reshape(x.shape))
        y = fnops.layer_norm(x, *block["norm_2"])
        x += dense(block["down"], jax.nn.gelu(dense(block["up"], y)))
    return fnops.softmax_cross_entropy(x @ params["embedding"].T, targets, reduction="mean")


def _update(params: Input, gradients: Input, optimizer: optax.GradientTransformation) -> Program:
    def step(state: tuple, gradients: Any) -> tuple:
        updates, inner = optimizer.update(gradients, state[1], state[0])
        return optax.apply_updates(state[0], updates), inner

    def arguments() -> tuple:
        start = params.make()
        return (start, optimizer.init(start)), gradients.make()

    return Program(step, arguments, donates=True)


def many_leaves(shrink: int) -> Iterator[Work]:
    for label, shapes in trees.TREES.items():
        shapes = shapes[: max(len(shapes) // shrink, 9)][shrink > 1 :]
        params, gradients = (tree([single(*shape) for shape in shapes]) for _ in range(2))
        for name, pair in trees.PAIRS.items():
            ours, theirs = (_update(params, gradients, optimizer) for optimizer in pair)
            floor = 1.2 if "small" in label else None
            yield Work(
                f"{name}, {label}", {"fnops": ours, "optax": theirs}, floor, fewer_kernels=True
            )


def optimizers(shrink: int) -> Iterator[Work]:
    width = max(2048 // shrink, 64)
    params, gradients, key = parameters(width, 2), parameters(width, 2), jax.random.key(0)
    size = f"{fnops.tree.size(jax.eval_shape(params.make)) / 1e6:.0f} M in 33 leaves"

    update = functools.partial(_update, params, gradients)
    shared = {"learning_rate": 1e-3, "weight_decay": 0.01}
    for name, ours, theirs, floor in [
        ("lamb", optim.lamb(**shared), optax.lamb(**shared), 1),
        ("lars", optim.lars(**shared), optax.lars(**shared), 1),
        ("sgld", optim.sgld(1e-3, key=key), optax.noisy_sgd(1e-3, key=key), 0.98),
        ("adamax_clip", optim.adamax_clip(1e-3), optax.adamax(1e-3), None),
        ("psgld", optim.psgld(1e-3, key=key), None, None),
        ("sghmc", optim.sghmc(1e-3, key=key), None, None),
        ("add_langevin_noise", optim.add_langevin_noise(1e-3, key=key), None, None),
        ("scale_by_trust_ratio", optim.scale_by_trust_ratio(), optax.scale_by_trust_ratio(), None),
        ("clip_by_leaf_norm", optim.clip_by_leaf_norm(1.0), None, None),
        ("recursive_coin_betting", optim.recursive_coin_betting(), None, None),
        ("with_master_weights", optim.with_master_weights(optim.lamb(**shared)), None, None),
    ]:
        programs = {"fnops": update(ours)} | ({"optax": update(theirs)} if theirs else {})
        yield Work(f"optim.{name}, {size}", programs, floor)

    clip = optax.clip_by_global_norm(1.0)
    for name, ours, peer, floor in [
        (
            "clip_by_norm",
            lambda g: fnops.tree.clip_by_norm(g, 1.0),
            ("optax", lambda g: clip.update(g, optax.EmptyState())[0]),
            0.98,
        ),
        ("norm", fnops.tree.norm, ("optax", optax.tree.norm), None),
        ("rms", fnops.tree.rms, None, None),
        ("kinetic_energy", fnops.tree.kinetic_energy, None, None),
    ]:
        yield work(f"tree.{name}, {size}", ours, gradients, peer=peer, gradients=False, floor=floor)
    for name, ours in [
        ("add_n", lambda *trees: fnops.tree.add_n(trees)),
        ("weighted_sum", lambda *trees: fnops.tree.weighted_sum([0.9, 0.1], trees)),
    ]:
        yield work(f"tree.{name}, {size}", ours, params, gradients, gradients=False)


def per_example(shrink: int) -> Iterator[Work]:
    def plain(params: Any, *batch: Array) -> Any:
        return jax.grad(lambda params: jax.vmap(loss, (None, 0, 0))(params, *batch).sum())(params)

    def with_vmap(params: Any, *batch: Array) -> Any:
        gradients = jax.vmap(jax.grad(loss), (None, 0, 0))(params, *batch)
        return optax.per_example_global_norm_clip(jax.tree.leaves(gradients), 1.0)[0]

    def clipped(*arguments: Any) -> Any:
        return fnops.clipped_grad(loss, 1.0, memory_limit=MEMORY_LIMIT)(*arguments)[0]

    functions = {"fnops": clipped, "one gradient": plain, "vmap + optax": with_vmap}
    width = max(1024 // shrink, 64)
    for count, length, make, floor in [
        (64, 128, normal, 1 / 1.5),
        (32, 512, normal, None),
        (64, 128, single, None),
    ]:
        count = max(count // shrink, 2)
        inputs = parameters(width, 2, make), *(ids(CLASSES, count, length) for _ in range(2))
        name = f"2 blocks of width {width}, {count} x {length} tokens"
        name += ", float32" if make is single else ""
        programs = {library: forward(f, *inputs) for library, f in functions.items()}
        yield Work(f"clipped_grad, {name}", programs, floor)
        if floor:
            for op in fnops.per_example_grad_norm, fnops.per_example_grad:
                yield Work(f"{op.__name__}, {name}", {"fnops": forward(op(loss), *inputs)})

    def layer(w: Array, x: Array) -> Array:
        return jnp.tanh(x @ w)

    def mapped(w: Array, xs: Array) -> Array:
        return fnops.vectorized_map(functools.partial(layer, w), xs, chunk_size=4096, reduce="sum")

    w, x = normal(1024, 1024), normal(16384, 1024)
    yield work("vectorized_map, 16384 rows in 4 chunks", mapped, w, x)
    yield work("pfor, 1024 rows", lambda w: fnops.pfor(lambda i: layer(w, w[i]), 1024), w)
    for op, x in (fnops.jacobian, normal(1024)), (fnops.batch_jacobian, normal(64, 1024)):
        name = f"{op.__name__} of a layer of width 1024"
        yield work(name, lambda w, x, op=op: op(lambda x: layer(w, x))(x), w, x, gradients=False)
