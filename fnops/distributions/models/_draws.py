"""Scores a batch of a joint's draws one draw at a time, beside values that all draws share.

A part's function is written for one draw. Given a whole batch, it could broadcast the axis of the
draws against an axis of the data, and give a wrong result of a plausible shape.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.shapes import broadcast_shape
from fnops.distributions._distribution import Distribution, Shape
from fnops.distributions.models._graph import with_descendants
from fnops.distributions.models._walk import checked_values, placeholder, walk

# A part raises these under a trace if it hands a parent to NumPy or to Python's `if`.
CONCRETIZATION_ERRORS = jax.errors.JAXTypeError, jax.errors.JAXIndexError
# A part may raise these for one draw if it was written for whole batches.
_SINGLE_DRAW_ERRORS = NotImplementedError, TypeError, ValueError, IndexError


def map_over_draws(
    score: Callable[..., Mapping[str, Any]], joints: Sequence[Any], values: Sequence[Any]
) -> dict[str, Any]:
    """`score(*values)`, under `vmap` for each axis by which a value exceeds one draw of its part.

    Those sample axes broadcast. A drawn part's score has only the ones that it or its ancestors
    have. That of an observed part or a `Factor` has all. `score` gives an entry for each part.
    """
    values = [checked_values(joint, x) for joint, x in zip(joints, values, strict=True)]
    pairs = list(zip(joints, values, strict=True))
    try:
        found, vmap = [sample_ranks(*pair) for pair in pairs], jax.vmap
    except CONCRETIZATION_ERRORS:
        found, vmap = [sample_ranks(*pair, traced=False) for pair in pairs], _python_vmap
    values, ranks = ([pair[i] for pair in found] for i in range(2))
    shape, values = align_draws(ranks, values, "xy")
    names = [name for joint in joints for name, _ in joint._parents]
    undrawn = set(names).difference(*values)

    for rank in range(1, len(shape) + 1):
        in_axes = jax.tree.map(lambda n, rank=rank: 0 if n >= rank else None, ranks)
        reached = undrawn.union(*map(_reached_by_draws, joints, in_axes))
        out_axes = {name: 0 if name in reached else None for name in names}
        score = vmap(score, tuple(in_axes), out_axes)
    scores = score(*values)
    return {name: scores[name] for name in names}


def align_draws(ranks: list, values: list, names: Sequence[str]) -> tuple[Shape, list]:
    """The shape of all sample axes, and the values with those that each has at full size."""
    sample_shapes = jax.tree.map(lambda n, x: jnp.shape(x)[:n], ranks, values)
    named = jax.tree.leaves_with_path(sample_shapes, is_leaf=lambda x: isinstance(x, tuple))
    labels = (f"draws of {names[p[0].idx]}{jax.tree_util.keystr(p[1:])}" for p, _ in named)
    shape = broadcast_shape(**dict(zip(labels, (sizes for _, sizes in named), strict=True)))

    def broadcast(rank: int, x: Any) -> Any:
        return jnp.broadcast_to(x, shape[-rank:] + x.shape[rank:]) if rank else x

    return shape, jax.tree.map(broadcast, ranks, values)


def _python_vmap(score: Callable, in_axes: tuple, out_axes: dict[str, int | None]) -> Callable:
    """`jax.vmap` as a Python loop, for axes that are 0 or None."""

    def call(*values: Any) -> dict[str, Array]:
        leaves, structure = jax.tree.flatten(values)
        pairs = list(zip(leaves, structure.flatten_up_to(in_axes), strict=True))
        size = next(len(x) for x, axis in pairs if axis == 0)
        draws = ([x[i] if axis == 0 else x for x, axis in pairs] for i in range(size))
        scores = [score(*structure.unflatten(draw)) for draw in draws]
        return {
            name: jax.tree.map(lambda *x: jnp.stack(x), *(s[name] for s in scores))
            if axis == 0
            else scores[0][name]
            for name, axis in out_axes.items()
        }

    return call


def sample_ranks(joint: Any, values: dict[str, Any], *, traced: bool = True) -> tuple[dict, dict]:
    """The values that the model reads, and for each the number of its axes that count draws.

    If a part fails on a single draw, all are 0, and the parts get the values as they came.
    """
    found = [(values, jax.tree.map(lambda _: 0, values))]

    def find_ranks() -> None:
        found.append(_read(joint, values, traced)[:2])

    if any(jnp.shape(x) for x in jax.tree.leaves(values)):
        try:
            jax.eval_shape(find_ranks) if traced else find_ranks()
        except _SINGLE_DRAW_ERRORS as error:
            if isinstance(error, CONCRETIZATION_ERRORS):
                raise
    return found[-1]


def _read(part: Any, value: Any, traced: bool) -> tuple[Any, Any, Any]:
    """What `sample_ranks` gives, and then the first draw. With `traced`, that is zeros."""
    if part._has_parts:
        used, ranks = {}, {}

        def first_draw(name: str, inner: Any) -> Any:
            if name not in value:
                return placeholder(inner)
            used[name], ranks[name], draw = _read(inner, value[name], traced)
            return draw

        checked_values(part, value)
        return used, ranks, walk(part, first_draw).values
    if not (jnp.shape(value) and (rank := _sample_rank(part, value))):
        return value, jax.tree.map(lambda _: 0, value), value
    if not traced:
        return value, rank, value[(0,) * rank]
    return value, rank, jnp.zeros(value.shape[rank:], jax.dtypes.canonicalize_dtype(value.dtype))


def _sample_rank(part: Distribution, value: Array) -> int:
    try:
        return max(value.ndim - len(part.batch_shape + part.event_shape), 0)
    except NotImplementedError:  # A user's class need not state its shapes.
        with jax.numpy_rank_promotion("allow"):
            return _infer_sample_rank(part, value)


def _infer_sample_rank(part: Distribution, value: Array) -> int:
    """How many leading axes of `value` come through `log_prob` untouched."""
    output_shape = jax.eval_shape(part.log_prob, value).shape
    for rank in range(min(len(output_shape), value.ndim), 0, -1):
        with contextlib.suppress(*_SINGLE_DRAW_ERRORS):
            one = jax.ShapeDtypeStruct(value.shape[rank:], value.dtype)
            if value.shape[:rank] + jax.eval_shape(part.log_prob, one).shape == output_shape:
                return rank
    return 0


def _reached_by_draws(joint: Any, axes: dict[str, Any]) -> set[str]:
    """The parts that are mapped, and all that depend on them."""
    return with_descendants(joint._parents, [n for n, a in axes.items() if jax.tree.leaves(a)])
