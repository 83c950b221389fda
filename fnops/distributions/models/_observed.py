"""Checks observed data against its parts, as far as the other parts' values play no role."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from fnops._core.errors import ArgumentError
from fnops._core.op import as_array
from fnops.constraints import Constraint
from fnops.distributions._arguments import checked_event
from fnops.distributions._quantiles import support_if_known
from fnops.distributions.models._draws import CONCRETIZATION_ERRORS
from fnops.distributions.models._walk import placeholder, walk

if TYPE_CHECKING:
    from fnops.distributions.models._joint import Joint


def as_data(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: as_data(f"{name}[{key!r}]", x) for key, x in value.items()}
    return as_array(name, value)


def check_observed(joint: "Joint", names: Collection[str]) -> None:
    """Raises if the data of a part in `names` has a wrong shape, or is outside its support."""
    data = joint.observed or {}

    def supports(unknown: Array) -> dict[str, Constraint | None]:
        parts: Any = walk(joint, lambda _, part: placeholder(part, unknown)).parts
        found = {}
        for name in (name for name in names if not parts[name]._has_parts):
            checked_event(data[name], parts[name].event_shape, name)
            found[name] = support_if_known(parts[name])
        return found

    try:
        traced, like = jax.make_jaxpr(supports, return_shape=True)(0.0)
    except (NotImplementedError, *CONCRETIZATION_ERRORS):
        return  # A part does not state its shape, or needs its parents' values to be built.
    known = jax.tree.structure(like).unflatten(_known_outputs(traced))
    for name, support in known.items():
        if support is not None:
            _check_in_support(name, data[name], support)


def _known_outputs(traced: ClosedJaxpr) -> list[Array]:
    """The outputs that do not depend on the input. The others are NaN, or else False or 0."""
    unknown = set(traced.jaxpr.invars)

    def is_unknown(var: Any) -> bool:
        return not isinstance(var, Literal) and var in unknown

    for eqn in traced.jaxpr.eqns:
        if any(map(is_unknown, eqn.invars)):
            unknown.update(eqn.outvars)

    @jax.jit
    def evaluate() -> list[Array]:
        pairs = zip(traced.jaxpr.outvars, jaxpr_as_fun(traced)(0.0), strict=True)
        return [_unknown_like(x) if is_unknown(var) else x for var, x in pairs]

    with jax.debug_nans(False):
        return evaluate() if traced.jaxpr.outvars else []


def _unknown_like(x: Array) -> Array:
    is_flag = jnp.issubdtype(jnp.result_type(x), jnp.bool_)
    return jnp.zeros_like(x) if is_flag else jnp.full(jnp.shape(x), jnp.nan)


def _check_in_support(name: str, data: Array, support: Constraint) -> None:
    with jax.debug_nans(False):
        ruled_out = support._rules_out(data)
    if isinstance(ruled_out, Tracer) or not (flags := jax.device_get(ruled_out)).any():
        return
    index = tuple(map(int, np.argwhere(flags)[0]))
    # A flag is for an entry or for an event, and a bound may add axes that the data lacks.
    has_index = flags.shape == data.shape[: flags.ndim]
    value = jax.device_get(data)[index if has_index else ()]
    label = f"{name}{list(index)}" if index and has_index else name
    advice = (
        "for missing data use `Masked`" if np.isnan(value).any() else "mend the data or the part"
    )
    raise ArgumentError(
        f"part {name!r} is observed outside its support in {flags.sum()} of {flags.size} places: "
        f"{label} is {value}, and the support is {support!r}; {advice}"
    )
