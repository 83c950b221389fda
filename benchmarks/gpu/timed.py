"""Times the work that has a floor on JAX's default device, beside flax, optax and PyTorch."""

import functools
import importlib.util
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import jax

from benchmarks.gpu import table
from benchmarks.gpu.work import Program, Work
from benchmarks.harness import Contestant, measure

CALLS = 5  # Queued before each wait, so that the host's latency counts for little.
HEADING = "| Work | Peers | Measured ms | Speed-up | Floor |\n|---|---|--:|--:|--:|"


def main() -> None:
    parser = table.parser("timed", __doc__)
    parser.add_argument("--all", action="store_true", help="also the work that has no floor")
    parser.add_argument("--minutes", type=float, default=7, help="start no work after (default: 7)")
    parser.add_argument("--shrink", type=int, metavar="N", help="divide the sizes, as for a CPU")
    args, deadline = parser.parse_args(), time.monotonic()
    deadline += 60 * args.minutes
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")
    device = jax.devices()[0]
    if args.shrink is not None and not 1 <= args.shrink <= 256:
        parser.error("--shrink must be from 1 to 256")
    if device.platform == "cpu" and not args.shrink:
        parser.error("JAX finds no GPU or TPU; to try this on the CPU, pass --shrink 256")
    works = table.chosen(parser, args, args.shrink or 1)
    works = [w for w in works if args.all or args.only or w.floor or w.most_kernels]
    torch = _torch(device)
    versions = f"jax {jax.__version__}" + (f" and PyTorch {torch.__version__}" if torch else "")
    print(f"Measured on {device.device_kind}, with {versions}. Cells are ours / the peers'.\n")
    print(HEADING)
    notes = []
    for work in works:
        if time.monotonic() > deadline:
            notes.append(f"Not run, out of time: {work.name}.")
            continue
        ms = {}
        for name, build in _contestants(work, torch).items():
            try:  # One at a time, so that each has the device's memory to itself.
                ms[name] = 1e3 * measure([build()], rounds=2)[0] / CALLS
            except RuntimeError as error:
                ms[name] = math.nan
                notes.append(f"Failed: {work.name} in {name}: {str(error)[:200]}")
        if torch and torch.cuda.is_available():
            torch.cuda.empty_cache()
        ours, *peers = ms.values()
        ratios = [peer / ours for peer in peers]
        cells = list(ms)[1:], [f"{t:.3f}" for t in ms.values()]
        cells += [f"{ratio:.2f}x" for ratio in ratios], [f"{work.floor:.2g}x"] if work.floor else []
        print(f"| {' | '.join([work.name, *map(' / '.join, cells)])} |", flush=True)
        if work.floor and ratios[0] < work.floor:
            notes.append(f"Missed: {work.name} is {ratios[0]:.2f}x its peer.")
    print("\n" + ("\n".join(notes) or "No floor was missed."))
    sys.exit(args.strict and bool(notes))


def _contestants(work: Work, torch: Any) -> dict[str, Callable[[], Contestant]]:
    builds = {name: functools.partial(_in_jax, name, p) for name, p in work.programs.items()}
    return builds | ({"PyTorch": lambda: _in_torch(torch, work)} if torch and work.torch else {})


def _in_jax(name: str, program: Program) -> Contestant:
    arguments = list(jax.jit(program.arguments)())
    function = jax.jit(program.function, donate_argnums=(0,) if program.donates else ())

    def call() -> Any:
        result = function(*arguments)
        if program.donates:
            arguments[0] = result
        return result

    return _queued(name, call, jax.block_until_ready)


def _in_torch(torch: Any, work: Work) -> Contestant:
    arrays = jax.block_until_ready(jax.jit(work.programs["fnops"].arguments)())
    inputs = [torch.from_dlpack(x) for x in arrays]
    cotangent = inputs.pop() if work.gradients else None
    learned = [x.requires_grad_() for x in inputs if work.gradients and x.is_floating_point()]

    def call() -> Any:
        result = work.torch(torch, *inputs)
        return torch.autograd.grad(result, learned, cotangent) if learned else result

    return _queued("PyTorch", call, lambda _: inputs[0].is_cuda and torch.cuda.synchronize())


def _queued(name: str, call: Callable[[], Any], wait: Callable[[Any], Any]) -> Contestant:
    def run() -> None:
        for _ in range(CALLS - 1):
            call()
        wait(call())

    return Contestant(name, run, None)


def _torch(device: Any) -> Any:
    """PyTorch, if it is installed and can use the device."""
    if importlib.util.find_spec("torch") is None:
        return None
    torch = importlib.import_module("torch")
    is_usable = device.platform == "cpu" or (device.platform == "gpu" and torch.cuda.is_available())
    return torch if is_usable else None


if __name__ == "__main__":
    main()
