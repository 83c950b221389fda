"""Compiles JAX programs for an H100 on a machine that has none, and counts what they would do.

The counts are read from XLA's optimized program. The time is a model: each kernel takes the longest
of a launch, its memory traffic and its matrix products or convolutions. The model ignores
elementwise arithmetic, caches, atomics and the tiling of products. It takes the cheaper branch of a
`cond`, and one pass of a loop whose length depends on data.
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

LAUNCH_US, SYNC_US, BYTES_PER_US = 2, 10, 3.0e6
FLOPS_PER_US = {"half": 700e6, "tf32": 350e6, "float32": 55e6}

# The H100 SXM's figures, as in XLA's own description of that device.
DEVICE = """
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000 device_memory_size: 84942979072 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.10.0"
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""

# Instructions that launch no kernel.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_FREE |= {"opt-barrier", "copy-done", "async-done", "fusion-done"}
_STEP = re.compile(r"\s*(ROOT )?%([\w.\-]+) = (\(.*?\)|\S+) ([\w\-]+)\((.*?)\)(?:, (.*))?$")


class Cost(NamedTuple):
    kernels: int
    traffic_mb: float
    host_syncs: int
    temporary_mb: float
    modelled_ms: float


class _Step(NamedTuple):
    """One HLO instruction."""

    is_root: bool
    type: str
    op: str
    operands: list[str]
    options: str

    def callee(self, key: str) -> str:
        return re.findall(key + r"=%([\w.\-]+)", self.options)[0]


Body = dict[str, _Step]


def compile_for_h100(function: Callable, *arguments: Any, **jit_options: Any) -> Any:
    """Arguments are pytrees of anything with a shape and a dtype."""
    topology = topologies.get_topology_desc(platform="cuda", target_config=DEVICE, topology="1x1x1")
    place = jax.sharding.SingleDeviceSharding(topology.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments
    )
    return jax.jit(function, **jit_options).lower(*shapes).compile()


def cost(compiled: Any, show: bool = False) -> Cost:
    """With `show`, also prints each kernel."""
    computations, entry = _parse(compiled.as_text())

    def walk(name: str, indent: str) -> Counter:
        total, body = Counter(), computations[name]
        for label, step in body.items():
            if step.op == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', step.options)
                trips = int(known[1]) if known else 1
                if show:
                    print(f"{indent}loop of {trips if known else 'unknown length'}")
                inner = walk(step.callee("body"), indent + "  ")
                total.update({key: value * trips for key, value in inner.items()})
                total.update({} if known else {"syncs": 2, "us": 2 * SYNC_US})
            elif step.op == "conditional":
                branches = []
                for branch in re.findall(r"%([\w.\-]+)", step.options):
                    if branch in computations:
                        if show:
                            print(f"{indent}branch")
                        branches.append(walk(branch, indent + "  "))
                total.update(min(branches, key=lambda counts: counts["us"]))
                total.update(syncs=1, us=SYNC_US)
            elif step.op in ("call", "async-start"):
                total.update(walk(step.callee("(?:to_apply|calls)"), indent))
            elif step.op not in _FREE:
                moved = _traffic(computations, body, step)
                products = _products(computations, body, step)
                multiplying = sum(flops / FLOPS_PER_US[kind] for kind, flops in products)
                us = max(LAUNCH_US, moved / BYTES_PER_US, multiplying)
                total.update(kernels=1, bytes=moved, us=us)
                if show:
                    kinds = " ".join(kind for kind, _ in products)
                    result = re.sub(r"\{.*?\}", "", step.type)[:90]
                    print(f"{indent}{us:.0f} us, {moved / 1e6:.0f} MB: {label} {result} {kinds}")
        return total

    total, held = walk(entry, ""), compiled.memory_analysis().temp_size_in_bytes
    return Cost(
        total["kernels"], total["bytes"] / 1e6, total["syncs"], held / 1e6, total["us"] / 1e3
    )


def _parse(text: str) -> tuple[dict[str, Body], str]:
    computations, entry = {}, ""
    for line in text.splitlines():
        if header := re.match(r"(ENTRY )?%([\w.\-]+) \(.*\{$", line):
            body = computations[header[2]] = {}
            entry = header[2] if header[1] else entry
        elif found := _STEP.match(line):
            operands = re.findall(r"%([\w.\-]+)", found[5])
            step = _Step(bool(found[1]), found[3], found[4], operands, found[6] or "")
            if step.op == "fusion-start":  # Its type also lists its operands, which it only slices.
                inner = computations[step.callee("calls")].values()
                step = step._replace(op="fusion", type=next(s.type for s in inner if s.is_root))
            body[found[2]] = step
    return computations, entry


def _shape(type_: str) -> list[int]:
    return [int(n) for n in re.search(r"\[([\d,]*)\]", type_)[1].split(",") if n]


def _bytes(type_: str) -> float:
    arrays = re.findall(r"(pred|[a-z]+?(\d+)\w*)(\[[\d,]*\])", type_)
    return sum(int(bits or 8) / 8 * math.prod(_shape(shape)) for _, bits, shape in arrays)


def _products(computations: dict[str, Body], body: Body, step: _Step) -> list[tuple[str, int]]:
    """Each matrix product's kind of arithmetic, and its operations."""
    if step.op == "fusion":
        inner = computations[step.callee("calls")]
        return [product for s in inner.values() for product in _products(computations, inner, s)]
    if labels := re.search(r"dim_labels=\w+_(\w+)->", step.options):
        return [_convolution(body, step, labels[1])]
    contracted = re.search(r'lhs_contracting_dim\w*(?:=\{|":\[)([^\]}]*)', step.options)
    if not contracted:  # Library calls such as solves count only their traffic.
        return []
    left, axes = body[step.operands[0]].type, re.findall(r"\d+", contracted[1])
    kind = (
        "half" if "f16" in left[:4] else "float32" if "highest" in step.options.lower() else "tf32"
    )
    return [
        (kind, 2 * math.prod(_shape(step.type)) * math.prod(_shape(left)[int(a)] for a in axes))
    ]


def _convolution(body: Body, step: _Step, kernel_labels: str) -> tuple[str, int]:
    """Each entry of the layer's output takes one multiplication for each entry of one filter."""
    first, second = (body[name].type for name in step.operands[:2])
    if "BackwardFilter" in step.options:
        kernel, output = step.type, second
    else:
        kernel, output = second, first if "BackwardInput" in step.options else step.type
    filters = _shape(kernel)[kernel_labels.index("o")]
    operations = 2 * math.prod(_shape(output)) * math.prod(_shape(kernel)) // filters
    return "half" if "f16" in first[:4] else "tf32", operations


def _traffic(computations: dict[str, Body], body: Body, step: _Step) -> float:
    """Bytes written and read. A slice reads, and an update in place writes, only its part."""
    if step.op != "fusion":
        # A library call's later results are its workspace.
        written = step.type.split("}")[0] if step.op == "custom-call" else step.type
        return _bytes(written) + sum(_bytes(body[name].type) for name in step.operands)
    inner = computations[step.callee("calls")]

    def read(name: str, whole: float) -> float:
        part = 0
        for label, user in inner.items():
            if name not in user.operands:
                continue
            if user.op in ("slice", "dynamic-slice", "gather") and user.operands[0] == name:
                part += _bytes(user.type)
            elif user.op == "bitcast" and not user.is_root:
                part += read(label, whole)
            elif user.op != "dynamic-update-slice" or user.operands[0] != name:
                return whole
        return min(part, whole)

    updates = [s for s in inner.values() if s.op == "dynamic-update-slice"]
    untouched = sum(_bytes(s.type) - _bytes(inner[s.operands[1]].type) for s in updates)
    reads = sum(read(name, _bytes(s.type)) for name, s in inner.items() if s.op == "parameter")
    return max(_bytes(step.type) - untouched, 0) + reads
