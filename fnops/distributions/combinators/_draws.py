"""Scoring a batch of a joint's draws one at a time, beside values that all draws share."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.op import as_array
from fnops._core.shapes import broadcast_shape
from fnops.distributions._distribution import Distribution

# What a part raises under a trace if it hands a parent to NumPy or to Python's `if`.
_NEEDS_VALUES = jax.errors.JAXTypeError, jax.errors.JAXIndexError
# What it raises if it was written for whole batches.
_NOT_FOR_ONE_DRAW = NotImplementedError, TypeError, ValueError, IndexError


def each_draw(
    score: Callable[..., dict[str, Array]], joints: Sequence[Any], values: Sequence[Any]
) -> dict[str, Array]:
    """`score(*values)`, under `vmap` for each axis by which a value exceeds one draw of its part.

    Those axes broadcast. A part's score has only the ones that it or its ancestors have.
    """
    values = [_as_arrays(joint, x) for joint, x in zip(joints, values, strict=True)]
    pairs = list(zip(joints, values, strict=True))
    try:
        ranks, mapped = [_sample_ranks(*pair, traced=True) for pair in pairs], jax.vmap
    except _NEEDS_VALUES:
        ranks, mapped = [_sample_ranks(*pair, traced=False) for pair in pairs], _looped
    leads = jax.tree.map(lambda n, x: jnp.shape(x)[:n], ranks, values)
    named = jax.tree.leaves_with_path(leads, is_leaf=lambda x: isinstance(x, tuple))
    shape = broadcast_shape(**{_name(path): lead for path, lead in named})

    def stretched(rank: int, x: Any) -> Any:
        return jnp.broadcast_to(x, shape[-rank:] + x.shape[rank:]) if rank else x

    for rank in range(1, len(shape) + 1):
        in_axes = jax.tree.map(lambda n, rank=rank: 0 if n >= rank else None, ranks)
        reached = set().union(*map(_descendants, joints, in_axes))
        out_axes = {name: 0 if name in reached else None for d in joints for name in d.parts}
        score = mapped(score, tuple(in_axes), out_axes)
    return score(*jax.tree.map(stretched, ranks, values))


def _looped(score: Callable, in_axes: tuple, out_axes: dict[str, int | None]) -> Callable:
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
    """The values in plain dicts, with arrays for lists."""
    joint._check_names(values)
    return _without_lists(values)


def _without_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _without_lists(x) for name, x in value.items()}
    return as_array("x", value) if isinstance(value, list | tuple) else value


def _sample_ranks(joint: Any, values: dict[str, Any], *, traced: bool) -> dict[str, Any]:
    """For each value, the number of its leading axes that count draws."""
    ranks = jax.tree.map(lambda _: 0, values)

    def walk() -> None:
        ranks.update(_one_draw(joint, values, traced)[0])

    if any(jnp.shape(x) for x in jax.tree.leaves(values)):
        try:
            jax.eval_shape(walk) if traced else walk()
        except _NOT_FOR_ONE_DRAW as error:
            if isinstance(error, _NEEDS_VALUES):
                raise
    return ranks


def _one_draw(part: Any, value: Any, traced: bool) -> tuple[Any, Any]:
    """The ranks of the sample axes in `value`, and its first draw or a traced stand-in."""
    if part._has_parts:
        ranks, draw = {}, {}
        for name, parents in part._parents:
            ranks[name], draw[name] = _one_draw(
                part._part(name, parents, draw), value[name], traced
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
            return _rank_passed_on(part, value)


def _rank_passed_on(part: Distribution, value: Array) -> int:
    """How many leading axes of `value` come through `log_prob` untouched."""
    whole = jax.eval_shape(part.log_prob, value).shape
    for rank in range(min(len(whole), value.ndim), 0, -1):
        with contextlib.suppress(*_NOT_FOR_ONE_DRAW):
            one = jax.ShapeDtypeStruct(value.shape[rank:], value.dtype)
            if value.shape[:rank] + jax.eval_shape(part.log_prob, one).shape == whole:
                return rank
    return 0


def _descendants(joint: Any, axes: dict[str, Any]) -> set[str]:
    """The parts that are mapped, and all that depend on them."""
    reached: set[str] = set()
    for name, parents in joint._parents:
        if jax.tree.leaves(axes[name]) or reached.intersection(parents):
            reached.add(name)
    return reached


def _name(path: tuple) -> str:
    return f"draws of {'xy'[path[0].idx]}{jax.tree_util.keystr(path[1:])}"
