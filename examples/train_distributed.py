"""Trains the classifier data-parallel on one or many hosts, and resumes from its checkpoints.

On one machine, `--processes 2` starts that many CPU workers on loopback. On a cluster, run this on
every host with `--processes N --coordinator HOST:PORT --process-id I`, and a shared folder.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import idx
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import train_classifier as model
from jax import Array
from jax.sharding import AxisType, NamedSharding

import optim


def make_optimizer(name: str, steps: int) -> optax.GradientTransformation:
    kernels = optim.exclude("bias", "scale")
    masks: dict[str, Any] = {"weight_decay_mask": kernels, "trust_ratio_mask": kernels}
    peak = {"lamb": 0.02, "lars": 0.2}[name]
    schedule = optax.warmup_cosine_decay_schedule(0.0, peak, steps // 10, steps)
    if name == "lamb":
        return optim.lamb(schedule, weight_decay=0.01, **masks)
    return optim.lars(schedule, weight_decay=1e-4, trust_coefficient=0.02, **masks)


def train(args: argparse.Namespace) -> None:
    """What every process runs. Under `jit`, batch norm and the mean loss span all devices."""
    (images, labels), test = model.load(args.data)
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
    whole, split = NamedSharding(mesh, jax.P()), NamedSharding(mesh, jax.P("data"))
    if args.batch_size % mesh.size or args.batch_size > len(images):
        sys.exit(
            f"error: --batch-size must be a multiple of {mesh.size}, and at most {len(images)}"
        )
    optimizer = make_optimizer(args.optimizer, args.steps)

    def say(text: str) -> None:
        if jax.process_index() == 0:
            print(text, flush=True)

    def start() -> dict[str, Any]:
        params, stats = model.init(jax.random.key(0), images.shape[1:], int(labels.max()) + 1)
        return {"params": params, "stats": stats, "optimizer": optimizer.init(params)}

    def step(state: dict[str, Any], images: Array, labels: Array) -> tuple[dict[str, Any], Array]:
        gradient = jax.value_and_grad(model.loss, has_aux=True)
        (loss, stats), grads = gradient(state["params"], state["stats"], images, labels)
        updates, inner = optimizer.update(grads, state["optimizer"], state["params"])
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "stats": stats, "optimizer": inner}, loss

    def batch(number: int) -> list[Array]:
        """It depends on the step alone, so a restart sees the same. Each host reads its rows."""
        rows = np.random.default_rng(number).choice(len(images), args.batch_size, replace=False)

        def spread(x: np.ndarray) -> Array:
            def read(own: Any) -> np.ndarray:
                return x[rows[own[0]]]

            return jax.make_array_from_callback((len(rows), *x.shape[1:]), split, read)

        return [spread(images), spread(labels)]

    state, done = jax.jit(start, out_shardings=whole)(), 0
    run = jax.jit(step, out_shardings=whole)
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    manager = args.checkpoints and ocp.CheckpointManager(
        args.checkpoints.resolve(), options=options
    )
    if manager and (latest := manager.latest_step()) is not None:
        try:
            state, done = manager.restore(latest, args=ocp.args.StandardRestore(state)), latest
        except ValueError as error:
            reason = str(error).splitlines()[0][:200]
            sys.exit(f"error: is {args.checkpoints} from another --optimizer or --data? {reason}")
        say(f"resuming after step {done}")
    for number in range(done + 1, args.steps + 1):
        state, loss = run(state, *batch(number))
        say(f"step {number} loss {float(loss):.6f}")
        if manager and (number % args.save_every == 0 or number == args.steps):
            manager.save(number, args=ocp.args.StandardSave(state))
    if manager:
        manager.close()  # Waits for the last checkpoint.
    final: Any = jax.device_get(state)
    say(f"test accuracy: {model.accuracy(final['params'], final['stats'], *test):.4f}")


def launch(processes: int) -> int:
    """Runs this command as that many workers, and stops them all if one fails."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, __file__, *sys.argv[1:], "--coordinator", address, "--process-id"]
    environment = {"JAX_PLATFORMS": "cpu", **os.environ}  # They would compete for one GPU.
    workers = [subprocess.Popen([*command, str(i)], env=environment) for i in range(processes)]
    try:
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.1)
        return int(any(codes))
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--processes", type=int, default=1, metavar="N", help="how many in all (default: 1)")
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens, on a cluster")
    add("--process-id", type=int, metavar="I", help="this host's number from 0, on a cluster")
    add("--timeout", type=int, default=100, metavar="S", help="for a silent host (default: 100)")
    add("--checkpoints", type=Path, metavar="DIR", help="save here, and resume from here")
    add("--save-every", type=int, default=50, metavar="N", help="in steps (default: 50)")
    add("--optimizer", choices=("lamb", "lars"), default="lamb", help="default: lamb")
    add("--steps", type=int, default=200, metavar="N", help="default: 200")
    add("--batch-size", type=int, default=128, metavar="N", help="in all (default: 128)")
    add("--data", type=Path, metavar="DIR", help="IDX files, as for train_classifier.py")
    args = parser.parse_args()
    if min(args.processes, args.timeout, args.save_every, args.steps, args.batch_size) < 1:
        parser.error("counts, sizes and the timeout must be at least 1")
    if (args.coordinator is None) != (args.process_id is None):
        parser.error("--coordinator and --process-id go together")
    if args.coordinator and not 0 <= args.process_id < args.processes:
        parser.error("--process-id must be from 0 to one less than --processes")
    return args


def main() -> None:
    args = parse()
    if args.coordinator:
        # By default JAX would listen on every interface, and probe for a cloud cluster.
        jax.distributed.initialize(
            args.coordinator,
            args.processes,
            args.process_id,
            coordinator_bind_address=args.coordinator,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=args.timeout,
        )
    elif args.processes > 1:
        sys.exit(launch(args.processes))
    try:
        train(args)
    except idx.DataError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
