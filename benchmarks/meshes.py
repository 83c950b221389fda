"""Memory per device and bytes communicated, on 1 to 8 CPU devices.

Run `python -m benchmarks.meshes`. Both are read from the compiled program, so nothing is timed.
"""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, P
from jax.sharding import AxisType, NamedSharding

import fnops
import optim
from benchmarks.optimizers import transformer
from tests import hlo

COUNTS = 1, 2, 4, 8
DATA = P("data")
Work = tuple[Callable, tuple, tuple]  # A function, its inputs' shapes, and their specs.


def array(*shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def training() -> Work:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    model = importlib.import_module("train_classifier")
    params, stats = jax.eval_shape(lambda: model.init(jax.random.key(0), (28, 28), 10))
    inputs = params, stats, array(256, 28, 28), array(256, dtype=jnp.int32)
    return jax.grad(model.loss, has_aux=True), inputs, (P(), P(), DATA, DATA)


def language_head(classes: bool) -> Work:
    def loss(hidden: Array, kernel: Array, labels: Array) -> Array:
        return fnops.linear_cross_entropy(hidden, kernel, labels, reduction="mean")

    inputs = array(4096, 256), array(256, 32000), array(4096, dtype=jnp.int32)
    specs = (P(), P(None, "data"), P()) if classes else (DATA, P(), DATA)
    return jax.grad(loss, (0, 1)), inputs, specs


def clipping() -> Work:
    def loss(kernels: list[Array], x: Array) -> Array:
        return jnp.square(jnp.tanh(x @ kernels[0]) @ kernels[1]).mean()

    inputs = [array(784, 1024), array(1024, 10)], array(8192, 784)
    return fnops.clipped_grad(loss, 1.0, chunk_size=2048), inputs, (P(), DATA)


def stepping(optimizer: optax.GradientTransformation) -> Work:
    params = jax.eval_shape(lambda: transformer(0))
    inputs = params, jax.eval_shape(optimizer.init, params), params
    return optimizer.update, inputs, jax.tree.map(lambda x: DATA if x.ndim > 1 else P(), inputs)


def measured(work: Work, count: int, kind: AxisType) -> str:
    function, inputs, specs = work
    mesh = jax.make_mesh((count,), ("data",), (kind,), devices=jax.devices("cpu"))

    def place(spec: P, tree: Any) -> Any:
        return jax.tree.map(lambda x: x.update(sharding=NamedSharding(mesh, spec)), tree)

    with jax.set_mesh(mesh):
        program = jax.jit(function).lower(*jax.tree.map(place, specs, inputs)).compile()
    memory: Any = program.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    moved = hlo.moved(program)
    summed = sum(collective.bytes for collective in hlo.collectives(program)) - moved
    return f"{held / 1e6:.0f} / {summed / 1e6:.1f}" + (
        f" + {moved / 1e6:.3f} gathered" if moved else ""
    )


def main() -> None:
    jax.config.update("jax_num_cpu_devices", max(COUNTS))
    works = {
        "CNN gradient, batch of 256 split": training(),
        "Linear cross-entropy, 4096 tokens split": language_head(False),
        "Linear cross-entropy, 32000 classes split": language_head(True),
        "`clipped_grad` in 4 chunks, batch of 8192 split": clipping(),
        "LAMB, 13.8 M parameters split": stepping(optim.lamb(1e-3)),
        "SGLD, the same": stepping(optim.sgld(1e-3, key=jax.random.key(0))),
    }
    print(f"jax {jax.__version__}. Each cell is MB held / MB all-reduced, per device.\n")
    print(f"| Work | Axes | {' | '.join(map(str, COUNTS))} |\n|---|---|{'--:|' * len(COUNTS)}")
    for name, work in works.items():
        for kind in AxisType.Auto, AxisType.Explicit:
            cells = " | ".join(measured(work, count, kind) for count in COUNTS)
            print(f"| {name} | {kind.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
