"""Goes through a `Joint` from parents to children, and builds each part from their values."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.op import as_array
from fnops.distributions._arguments import checked_event
from fnops.distributions._distribution import Distribution, is_built_in
from fnops.distributions.combinators._supports import is_count
from fnops.distributions.models._parts import Deterministic, Factor

if TYPE_CHECKING:
    from fnops.distributions.models._joint import Joint

Built = Distribution | Deterministic | Factor


class Walk(NamedTuple):
    parts: dict[str, Built]
    values: dict[str, Any]  # Of the parts that are not observed, with the Deterministic ones.


def walk(joint: "Joint", choose: Callable[[str, Any], Any]) -> Walk:
    """`choose(name, distribution)` gives the value of each distribution that is not observed."""
    parts, values, observed = {}, {}, joint.observed or {}
    for name, parents in joint._parents:
        if factors := [parent for parent in parents if parent not in values]:
            raise ArgumentError(
                f"part {name!r} has the parent {factors[0]!r}, but a Factor has no value; compute "
                "what they share in a `Deterministic`"
            )
        part = parts[name] = _build(name, joint.parts[name], {p: values[p] for p in parents})
        if name in observed:
            if not isinstance(part, Distribution):
                raise ArgumentError(
                    f"part {name!r} is a {type(part).__name__}, which cannot be observed; "
                    "condition on a part that is a distribution"
                )
            values[name] = observed[name]
        elif isinstance(part, Deterministic):
            values[name] = part.value
        elif isinstance(part, Distribution):
            with in_part(name):
                values[name] = choose(name, part)
    return Walk(parts, {name: x for name, x in values.items() if name not in observed})


def value_of(name: str, values: Mapping[str, Any]) -> Any:
    if values.get(name) is None:
        raise ArgumentError(
            f"the value of {[name]} is missing; pass it beside {sorted(values)}, or `condition` on "
            "it"
        )
    return values[name]


def checked_values(joint: "Joint", values: Any) -> dict[str, Any]:
    """Checks the names, and returns the values in plain dicts, with arrays in place of lists."""
    observed = joint.observed or {}
    names = sorted(joint.parts.keys() - observed.keys())
    if not isinstance(values, Mapping):
        raise ArgumentTypeError(f"got a {type(values).__name__}; pass a dict with keys {names}")
    if unknown := [name for name in values if name not in joint.parts]:
        raise ArgumentError(f"got values for {unknown}, which are no parts; pass only {names}")
    if fixed := [name for name in values if name in observed]:
        raise ArgumentError(
            f"got values for {fixed}, which are observed; leave them out, or use the model from "
            "before `condition`"
        )
    return {name: _lists_to_arrays(x) for name, x in values.items() if x is not None}


def check_event(name: str, part: Any, value: Any) -> None:
    """Checks the shape of a value that no `log_prob` will see whole."""
    if isinstance(part, Distribution) and is_built_in(part) and not part._has_parts:
        checked_event(value, part.event_shape, name)


def checked_part(name: str, part: Any) -> Built:
    if not isinstance(part, Built):
        raise ArgumentTypeError(
            f"`{name}` is a {type(part).__name__}; pass a distribution of ours, such as "
            "`fnops.distributions.Normal(0., 1.)`, an instance of your own subclass of "
            "`Distribution`, a `Deterministic` or a `Factor`"
        )
    return part


def placeholder(part: Any, fill: Any = 0) -> Any:
    """`fill`, with the shape and dtype of a draw. It needs no sampler, which `Flat` lacks."""
    if part._has_parts:
        return walk(part, lambda _, inner: placeholder(inner, fill)).values
    if not is_built_in(part):
        with contextlib.suppress(NotImplementedError):
            draw = jax.eval_shape(lambda: part.sample(jax.random.key(0)))
            return jax.tree.map(lambda x: jnp.full(x.shape, fill, x.dtype), draw)
    dtype = jnp.int32 if is_count(part) else jnp.result_type(float)
    return jnp.full(part.batch_shape + part.event_shape, fill, dtype)


@contextlib.contextmanager
def in_part(name: str, detail: Callable[[], str] = str) -> Iterator[None]:
    """Names the part in any error, whose type stays the same."""
    try:
        yield
    except Exception as error:
        error.add_note(f"This arose in the Joint's part {name!r}.{detail()}")
        raise


def _build(name: str, part: Any, parents: dict[str, Any]) -> Built:
    if isinstance(part, Built):
        return part

    def describe_parents() -> str:
        shapes = {p: jnp.shape(x) for p, x in parents.items() if isinstance(x, Array | float)}
        advice = " To make a scalar one a vector, write `Independent(prior.expand(size), 1)`."
        return f" Its parents have the shapes {shapes}.{advice if () in shapes.values() else ''}"

    with in_part(name, describe_parents):
        result = part(**parents)
    return checked_part(f"parts[{name!r}](...)", result)


def _lists_to_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _lists_to_arrays(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        with contextlib.suppress(ArgumentTypeError):  # A Deterministic may hold any tuple.
            return as_array("x", value)
    return value
