"""Seconds to trace and compile a `Joint` that is one chain of scalar parts."""

import time
from collections.abc import Callable

import jax

from fnops import distributions as fd

LINKS = {"Normal": "fd.Normal({}, 1.0)", "Gamma": "fd.Gamma(2.0, {})"}
SIZES = 50, 200


def chain(link: str, size: int) -> fd.Joint:
    parts = {f"x{i + 1}": eval(f"lambda x{i}: " + link.format(f"x{i}")) for i in range(size - 1)}
    return fd.Joint({"x0": fd.Exponential(1.0), **parts})


def programs(model: fd.Joint) -> dict[str, tuple[Callable, object]]:
    values = dict.fromkeys(model.parts, 1.0)
    return {
        "log_prob": (model.log_prob, values),
        "its gradient": (jax.value_and_grad(model.log_prob), values),
        "log_density's gradient": (jax.value_and_grad(model.unconstrained().log_density), values),
        "sample": (model.sample, jax.random.key(0)),
    }


def main() -> None:
    for name, link in LINKS.items():
        for size in SIZES:
            cells = []
            for label, (function, argument) in programs(chain(link, size)).items():
                jax.clear_caches()
                start = time.perf_counter()
                jax.jit(function).lower(argument).compile()
                cells.append(f"{label} {time.perf_counter() - start:.1f}")
            print(f"{size} {name} parts:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
