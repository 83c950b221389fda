"""The log-probs of a `Joint`'s parts at one draw, and their sum."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError
from fnops._core.op import as_array
from fnops.distributions._distribution import acts_as
from fnops.distributions._events import add_log_probs, sum_over_event
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._sharded import Sharded
from fnops.distributions.models._graph import generations
from fnops.distributions.models._parts import Deterministic, Factor
from fnops.distributions.models._walk import Built, checked_values, in_part, value_of, walk

if TYPE_CHECKING:
    from fnops.distributions.models._joint import Joint

Scores = Mapping[str, Array | None]  # A Deterministic part has None.

# XLA repeats a chain of scalar steps in every kernel that needs its end. If each part's safe value
# depended on those of all its ancestors, compiling would so take time quadratic in the depth.
_MAX_CHAINED_GENERATIONS = 8


def parts_at(joint: "Joint", values: Any, *, safe_parents: bool = False) -> dict[str, Built]:
    """Each part, given its parents.

    An impossible parent, such as a negative scale, makes the total -inf whatever its children say.
    With `safe_parents` they see a valid number in its place, so that their NaN does not replace the
    -inf.
    """
    all_parents = {parent for _, parents in joint._parents for parent in parents}
    is_deep = safe_parents and generations(joint._parents) > _MAX_CHAINED_GENERATIONS
    plain_parts = parts_at(joint, values) if is_deep else {}

    def as_parent(name: str, part: Any) -> Any:
        value = value_of(name, values)
        if name not in all_parents:
            return value
        if part._has_parts:
            return _with_derived_values(part, value)
        return _replace_impossible(plain_parts.get(name, part), value) if safe_parents else value

    return walk(joint, as_parent).parts


def score_parts(joint: "Joint", parts: Mapping[str, Built], values: Mapping[str, Any]) -> Scores:
    values = {**values, **(joint.observed or {})}
    return {name: score(name, part, values) for name, part in parts.items()}


def score(name: str, part: Built, values: Mapping[str, Any]) -> Array | None:
    if isinstance(part, Factor):
        return sum_over_event(part.log_weight, part.log_weight.ndim)
    with in_part(name):
        return None if isinstance(part, Deterministic) else part.log_prob(values[name])


def pointwise_score(name: str, part: Built, values: Mapping[str, Any]) -> Array | None:
    """`score`, before a `Factor`, `Independent` or `Sharded` adds its terms."""
    if isinstance(part, Factor):
        return part.log_weight
    if isinstance(part, Deterministic):
        raise ArgumentError(f"part {name!r} is Deterministic, and so has no log-prob")
    inner: Any = part
    while acts_as(inner, Independent) or acts_as(inner, Sharded):
        inner = inner.distribution
    return score(name, inner, values)


def sum_over_parts(scores: Scores) -> Array:
    """The sum of the parts' log-probs, which must have one shape. Parents come first."""
    log_probs = {name: x for name, x in scores.items() if x is not None}
    shapes = {name: x.shape for name, x in log_probs.items()}
    if len(set(shapes.values())) > 1:
        least = min(map(len, shapes.values()))
        name = next((n for n, shape in shapes.items() if len(shape) > least), next(iter(shapes)))
        extra = shapes[name][least:] or shapes[name]
        raise ArgumentError(
            f"the parts' log-probs have the shapes {shapes}, so adding them would count some many "
            f"times; wrap {name!r} in `Independent`, as in `Independent(d.expand({extra}), "
            f"{len(extra)})`, where `expand` repeats a scalar `d`. For a batch of models, use "
            "`vmap`"
        )
    return add_log_probs(log_probs.values() or [jnp.zeros(())])


def _with_derived_values(joint: Any, values: Any) -> dict[str, Any]:
    """The values of an inner `Joint`, as its `sample` would return them."""
    values = checked_values(joint, values)

    def complete(name: str, part: Any) -> Any:
        value = value_of(name, values)
        return _with_derived_values(part, value) if part._has_parts else value

    return walk(joint, complete).values


def _replace_impossible(part: Any, value: Any) -> Any:
    """`value`, with a number that suits most parameters where its log-prob is -inf or NaN."""
    if not jnp.issubdtype((x := as_array("x", value)).dtype, jnp.floating):
        return value
    impossible = ~(lax.stop_gradient(part).log_prob(lax.stop_gradient(x)) > -jnp.inf)
    impossible = jnp.expand_dims(impossible, range(-len(part.event_shape), 0))
    if impossible.ndim > x.ndim or jnp.broadcast_shapes(impossible.shape, x.shape) != x.shape:
        return value  # A whole batch shares this value, so it cannot change for some entries.
    return jnp.where(impossible, 1.0 if part._is_discrete else 0.5, x)
