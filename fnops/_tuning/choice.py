"""The one place where a plain formula or a tuned version of it is chosen."""

import contextlib
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import jax
from jax import lax
from jax.extend.core.primitives import name_p

from fnops._compat.remat3 import checkpoint
from fnops._core.config import IMPLEMENTATION, checked_name

P = ParamSpec("P")
R = TypeVar("R")

_RESIDUAL_NAME = "fnops_saved"


def implementation(name: str) -> contextlib.AbstractContextManager[None]:
    """Chooses the code that `fnops` and `optim` run inside a `with` block.

    It changes only speed, memory and rounding. The choice is part of jit's cache key, so a jitted
    function is traced again under another one. It holds for the current thread. The environment
    variable `FNOPS_IMPLEMENTATION`, read on import, sets the default.

    Args:
        name: `"auto"` for the tuned code of the platform being compiled for, where a TPU gets the
            GPU's. `"reference"` for the plain formulas. `"cpu"` or `"gpu"` for that tuning, on any
            platform.

    Examples:
        >>> with fnops.implementation("reference"):
        ...     print(fnops.layer_norm([1.0, 3.0], eps=0.0))
        [-1.  1.]
    """
    return _implementation_context(checked_name("implementation: `name`", name))


@contextlib.contextmanager
def _implementation_context(name: str) -> Iterator[None]:
    with IMPLEMENTATION(name):
        yield


def tuned(
    reference: Callable[P, R],
    *,
    cpu: Callable[P, R] | None = None,
    gpu: Callable[P, R] | None = None,
    tpu: Callable[P, R] | None = None,
    saves_inputs: bool = False,
) -> Callable[P, R]:
    """Returns a function that runs `reference` or a tuned version, as `implementation` says.

    A platform without a version runs `reference`, except that a TPU runs the GPU's. All versions
    must return arrays of the same types. Under "auto", each is traced and one is lowered.

    With `saves_inputs`, the backward pass keeps only the inputs and the values marked by
    `save_for_backward`. Set it if that pass reads a large input. JAX would otherwise keep a copy of
    the input as a result of the branch, and in a `scan` one copy for each step, even of a constant.
    """
    versions = {"reference": reference, "cpu": cpu or reference, "gpu": gpu or reference}
    default = versions["gpu"]
    by_platform = {"cpu": versions["cpu"], "tpu": tpu or default}
    overrides = {platform: f for platform, f in by_platform.items() if f is not default}

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if IMPLEMENTATION.value != "auto":
            return versions[IMPLEMENTATION.value](*args, **kwargs)
        if not overrides:
            return default(*args, **kwargs)
        # Platforms that share a version share a thunk, so that JAX traces it once.
        thunks = {f: lambda f=f: f(*args, **kwargs) for f in (*overrides.values(), default)}
        branches = {platform: thunks[f] for platform, f in overrides.items()}

        def choose() -> R:
            return lax.platform_dependent(default=thunks[default], **branches)

        if not saves_inputs:
            return choose()
        policy = jax.checkpoint_policies.save_only_these_names(_RESIDUAL_NAME)
        return checkpoint(choose, prevent_cse=False, policy=policy)()

    return call


def save_for_backward(tree: R) -> R:
    """Marks values that the backward pass of a `tuned` function must not compute again."""
    return jax.tree.map(lambda x: name_p.bind(x, name=_RESIDUAL_NAME), tree)


def local_implementation() -> str:
    """The current implementation's name, with "auto" resolved for JAX's default backend."""
    if IMPLEMENTATION.value != "auto":
        return IMPLEMENTATION.value
    return "cpu" if jax.default_backend() == "cpu" else "gpu"
