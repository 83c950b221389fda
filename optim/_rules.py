"""Turning the maths for one leaf into an optax transform."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.core import Tracer

from fnops._core.dtypes import wide_dtype
from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from fnops._sharding.explicit import reshard_like
from fnops._tuning.placement import false_after
from optim._leaves import Leaves

SMALL = 4096  # A leaf up to this size saves too little memory to wait its turn.

# rule(gradient, *state, **inputs) -> (update, *state), on one leaf.
Rule = Callable[..., tuple[Array, ...]]


def transform(
    name: str, kind: type, init: Callable[..., Any], update: Callable[[Any, Any, Any], tuple]
) -> optax.GradientTransformationExtraArgs:
    """The transform called `name`, whose state is a `kind`. It ignores extra arguments."""

    @allows_scalar_transfers
    @error_context(name)
    def checked(updates: PyTree, state: Any, params: PyTree = None, **_: Any) -> tuple:
        return update(updates, check_state(state, kind), params)

    return optax.GradientTransformationExtraArgs(
        allows_scalar_transfers(error_context(name)(init)), checked
    )


def as_transform(name: str, value: Any) -> optax.GradientTransformationExtraArgs:
    """Anything with `init` and `update`, such as `optax.MultiSteps`, as a transform."""
    if not all(callable(getattr(value, method, None)) for method in ("init", "update")):
        raise ArgumentTypeError(
            f"`{name}` is {value!r}; pass an optax transform, such as `sgld(...)` or `lamb(...)`"
        )
    if isinstance(value, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(value.init, value.update)  # pyright: ignore[reportArgumentType]
    return optax.with_extra_args_support(value)


def check_state(state: Any, kind: type) -> Any:
    if not isinstance(state, kind):
        raise ArgumentTypeError(
            f"`state` is a {type(state).__name__}; pass the {kind.__name__} that `init` returned, "
            "as in `update(gradients, state, params)`"
        )
    return state


def next_count(count: Array) -> Array:
    return jnp.asarray(optax.safe_increment(count))


def apply_rule(
    rule: Rule,
    leaves: Leaves,
    gradients: Sequence[Array | None],
    state: Sequence[PyTree],
    shared: Mapping[str, Any],
    per_leaf: Mapping[str, Sequence[Any]] | None = None,
    *,
    in_turn: bool = False,
) -> list[PyTree]:
    """Runs `rule` on every leaf, and returns the updates and then each tree of the new state.

    The rule sees all floats in one dtype of at least float32. Updates go back to their gradient's
    dtype and state to its own. A leaf whose gradient is None is left alone.

    Args:
        rule: A module-level function, so that leaves of one shape share a trace.
        leaves: The structure of all trees.
        gradients: One per leaf.
        state: The trees that the rule carries from step to step.
        shared: Inputs that are the same for all leaves.
        per_leaf: Inputs with one entry per leaf.
        in_turn: For a rule whose last state is a trust ratio, and which so must hold its direction
            until the norms are known. On one CPU device, each leaf then waits for the one before,
            and all share one buffer. Elsewhere that would serialize work and collectives.
    """
    columns, previous = [jax.tree.leaves(tree) for tree in state], None
    updates: list[Array | None] = []
    for i, gradient in enumerate(gradients):
        if gradient is None:
            updates.append(None)
            continue
        inputs = {**shared, **{name: column[i] for name, column in (per_leaf or {}).items()}}
        waits = in_turn and jnp.size(gradient) > SMALL
        own_state = [column[i] for column in columns]
        update, *new = _run(rule, gradient, own_state, inputs, previous if waits else None)
        updates.append(update)
        for column, leaf in zip(columns, new, strict=True):
            column[i] = leaf
        if waits and isinstance(new[-1], Tracer):
            previous = new[-1]
    pairs = zip(map(jax.tree.structure, state), columns, strict=True)
    return [leaves.tree(updates), *(structure.unflatten(column) for structure, column in pairs)]


@functools.partial(jax.jit, static_argnums=0)
def _run(
    rule: Rule,
    gradient: Array,
    state: list[Array],
    inputs: dict[str, Any],
    previous: Array | None,
) -> list[Array]:
    # Python numbers stay as they are under `jax.disable_jit`.
    gradient, state, inputs = jax.tree.map(jnp.asarray, (gradient, state, inputs))
    widest = max((gradient, *state), key=lambda x: jnp.finfo(x.dtype).bits)
    dtype = wide_dtype(jnp.finfo(widest.dtype).dtype)

    def cast(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.complexfloating):
            return x.astype(jnp.complex64 if dtype == jnp.float32 else jnp.complex128)
        return x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x

    g = reshard_like(cast(gradient), state[0]) if state else cast(gradient)
    if previous is not None:
        g = jnp.where(false_after(previous), 0, g)
    state = [reshard_like(x, g) if x.shape == g.shape else x for x in state]
    with jax.numpy_dtype_promotion("standard"):  # Real factors meet complex leaves.
        results = rule(g, *map(cast, state), **jax.tree.map(cast, inputs))
    return [new.astype(old.dtype) for new, old in zip(results, (gradient, *state), strict=True)]
