"""Ancestral sampling of a `Joint`, for each draw of the parts that are given."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.errors import ArgumentError
from fnops._core.keys import checked_key, mappable_key
from fnops.distributions._arguments import checked_sample_shape
from fnops.distributions._distribution import SampleShape
from fnops.distributions.models._draws import align_draws, sample_ranks
from fnops.distributions.models._parts import Deterministic, Factor
from fnops.distributions.models._scores import Scores, score
from fnops.distributions.models._walk import Built, check_event, checked_values, walk

if TYPE_CHECKING:
    from fnops.distributions.models._joint import Joint


def sample_parts(joint: "Joint", key: Array, sample_shape: SampleShape, given: Any) -> dict:
    """Draws whose leading axes are `sample_shape`, and then those of the given draws."""
    named = checked_values(joint, given)
    values, ranks = sample_ranks(joint, named)
    draw_shape, (values,) = align_draws([ranks], [values], ["given"])

    def sample_one(key: Array, values: dict[str, Any]) -> dict[str, Any]:
        keys = _keys_by_part(joint, key)

        def draw(name: str, part: Any) -> Any:
            if name not in values:
                return part.sample(keys(name))
            if part._has_parts:
                return part.sample(keys(name), given=values[name])
            check_event(name, part, values[name])
            return jax.tree.map(jnp.asarray, values[name])

        parts, draws = walk(joint, draw)
        _check_derived_values(joint, parts, named)
        return draws

    shape, sample = checked_sample_shape(sample_shape) + draw_shape, sample_one
    for rank in range(1, len(shape) + 1):
        in_axes = jax.tree.map(lambda n, rank=rank: 0 if n >= rank else None, ranks)
        sample = jax.vmap(sample, (0, in_axes))
    return sample(_split(key, shape), values)


def sample_and_score_parts(
    joint: "Joint", key: Array, sample_shape: SampleShape
) -> tuple[dict, Scores]:
    def sample_one(key: Array) -> tuple[dict, dict]:
        keys, scores = _keys_by_part(joint, key), {}

        def draw(name: str, part: Any) -> Any:
            value, scores[name] = part.sample_and_log_prob(keys(name))
            return value

        parts, draws = walk(joint, draw)
        rest = [name for name in parts if name not in scores]
        return draws, scores | {n: score(n, parts[n], joint.observed or {}) for n in rest}

    shape, sample = checked_sample_shape(sample_shape), sample_one
    for _ in shape:
        sample = jax.vmap(sample)
    draws, scores = sample(_split(key, shape))
    return draws, {name: scores[name] for name, _ in joint._parents}


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    key = mappable_key(checked_key(key))
    return jax.random.split(key, shape) if shape else key


def _keys_by_part(joint: "Joint", key: Array) -> Callable[[str], Array]:
    """One hash gives all the keys, since each hash takes long to compile."""
    index = {name: i for i, (name, _) in enumerate(joint._parents)}
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(index), dtype=jnp.uint32))
    return lambda name: keys[index[name]]


def _check_derived_values(joint: "Joint", parts: Mapping[str, Built], given: Mapping) -> None:
    """A `Deterministic` part is always computed anew. Raises if that would undo a given value."""
    drawn: dict[str, set[str]] = {}  # For each part, the new draws that decide its value.
    for name, parents in joint._parents:
        if isinstance(parts[name], Deterministic):
            drawn[name] = set().union(*(drawn[parent] for parent in parents))
            if name in given and drawn[name]:
                raise ArgumentError(
                    f"`given` holds {name!r}, which is computed from {sorted(drawn[name])}; give "
                    f"those too, or leave {name!r} out"
                )
        elif isinstance(parts[name], Factor) and name in given:
            raise ArgumentError(f"`given` holds {name!r}, but a Factor has no value; leave it out")
        else:
            drawn[name] = set() if name in given or name in (joint.observed or {}) else {name}
