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

from fnops._core.op import as_array
from fnops._core.shapes import broadcast_shape
from fnops.distributions._distribution import Distribution

# A part raises these under a trace if it hands a parent to NumPy or to Python's `if`.
_CONCRETIZATION_ERRORS = jax.errors.JAXTypeError, jax.errors.JAXIndexError
# A part may raise these for one draw if it was written for whole batches.
_SINGLE_DRAW_ERRORS = NotImplementedError, TypeError, ValueError, IndexError


def map_over_draws(
    score: Callable[..., dict[str, Array]], joints: Sequence[Any], values: Sequence[Any]
) -> dict[str, Array]:
    """`score(*values)`, under `vmap` for each axis by which a value exceeds one draw of its part.

    Those sample axes broadcast. A part's score has only the ones that it or its ancestors have.
    """
    values = [_as_arrays(joint, x) for joint, x in zip(joints, values, strict=True)]
    pairs = list(zip(joints, values, strict=True))
    try:
        ranks, vmap = [_sample_ranks(*pair, traced=True) for pair in pairs], jax.vmap
    except _CONCRETIZATION_ERRORS:
        ranks, vmap = [_sample_ranks(*pair, traced=False) for pair in pairs], _python_vmap
    sample_shapes = jax.tree.map(lambda n, x: jnp.shape(x)[:n], ranks, values)
    named = jax.tree.leaves_with_path(sample_shapes, is_leaf=lambda x: isinstance(x, tuple))
    shape = broadcast_shape(**{_label(path): sizes for path, sizes in named})

    def broadcast(rank: int, x: Any) -> Any:
        return jnp.broadcast_to(x, shape[-rank:] + x.shape[rank:]) if rank else x

    for rank in range(1, len(shape) + 1):
        in_axes = jax.tree.map(lambda n, rank=rank: 0 if n >= rank else None, ranks)
        reached = set().union(*map(_descendants, joints, in_axes))
        out_axes = {name: 0 if name in reached else None for d in joints for name in d.parts}
        score = vmap(score, tuple(in_axes), out_axes)
    return score(*jax.tree.map(broadcast, ranks, values))


def _python_vmap(score: Callable, in_axes: tuple, out_axes: dict[str, int | None]) -> Callable:
    """`jax.vmap` as a Python loop, for axes that are 0 or None."""

    def call(*values: Any) -> dict[str, Array]:
        leaves, structure = jax.tree.flatten(values)
        pairs = list(zip(leaves, structure.flatten_up_to(in_axes), strict=True))
        size = next(len(x) for x, axis in pairs if axis == 0)
        draws = ([x[i] if axis == 0 else x for x, axis in pairs] for i in range(size))
        scores = [score(*structure.unflatten(draw)) for draw in draws]
        return {
            name: jnp.stack([s[name] for s in scores]) if axis == 0 else scores[0][name]
            for name, axis in out_axes.items()
        }

    return call


def _as_arrays(joint: Any, values: Any) -> dict[str, Any]:
    """Checks the names, and returns the values in plain dicts, with arrays in place of lists."""
    joint._check_names(values)
    return _lists_to_arrays(values)


def _lists_to_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _lists_to_arrays(x) for name, x in value.items()}
    return as_array("x", value) if isinstance(value, list | tuple) else value


def _sample_ranks(joint: Any, values: dict[str, Any], *, traced: bool) -> dict[str, Any]:
    """For each value, the number of its leading axes that count draws.

    If a part fails on a single draw, all are 0, and the parts get the values as they came.
    """
    ranks = jax.tree.map(lambda _: 0, values)

    def find_ranks() -> None:
        ranks.update(_ranks_and_first_draw(joint, values, traced)[0])

    if any(jnp.shape(x) for x in jax.tree.leaves(values)):
        try:
            jax.eval_shape(find_ranks) if traced else find_ranks()
        except _SINGLE_DRAW_ERRORS as error:
            if isinstance(error, _CONCRETIZATION_ERRORS):
                raise
    return ranks


def _ranks_and_first_draw(part: Any, value: Any, traced: bool) -> tuple[Any, Any]:
    """The number of sample axes in `value`, and its first draw. With `traced`, that is zeros."""
    if part._has_parts:
        ranks, draw = {}, {}
        for name, parents in part._parents:
            ranks[name], draw[name] = _ranks_and_first_draw(
                part._conditional(name, parents, draw), value[name], traced
            )
        return ranks, draw
    if not (jnp.shape(value) and (rank := _sample_rank(part, value))):
        return jax.tree.map(lambda _: 0, value), value
    if not traced:
        return rank, value[(0,) * rank]
    return rank, jnp.zeros(value.shape[rank:], jax.dtypes.canonicalize_dtype(value.dtype))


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


def _descendants(joint: Any, axes: dict[str, Any]) -> set[str]:
    """The parts that are mapped, and all that depend on them."""
    reached: set[str] = set()
    for name, parents in joint._parents:
        if jax.tree.leaves(axes[name]) or reached.intersection(parents):
            reached.add(name)
    return reached


def _label(path: tuple) -> str:
    """Names a value in an error message."""
    return f"draws of {'xy'[path[0].idx]}{jax.tree_util.keystr(path[1:])}"
