"""A `Joint` as a density over unconstrained reals, which is what a gradient-based sampler needs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from fnops._core.dtypes import parameter, widen
from fnops._core.errors import ArgumentError, error_context
from fnops._core.keys import checked_key, mappable_key
from fnops._core.node import STATIC, Node
from fnops.constraints._integers import NoBijectorError
from fnops.distributions._distribution import Distribution, Shape, acts_as
from fnops.distributions._unconstraining import support_of, unconstrained_log_prob
from fnops.distributions.models._scores import Scores, score, sum_over_parts
from fnops.distributions.models._start import ATTEMPTS, find_start
from fnops.distributions.models._totals import family_of_entries, total_log_prob
from fnops.distributions.models._walk import checked_values, placeholder, value_of, walk

if TYPE_CHECKING:
    from fnops.distributions.models._joint import Joint

# For each latent part, its name and then its shape, or the layout of an inner `Joint`.
Layout = tuple[tuple[str, Any], ...]


class Unconstrained(Node):
    """What `Joint.unconstrained` returns.

    `u` is a dict with a real array for each part that is a distribution and is not observed. Each
    method also takes many draws, along leading axes that all values share.
    """

    model: "Joint"
    _layout: Layout = dataclasses.field(metadata=STATIC, repr=False)

    def __init__(self, model: "Joint") -> None:
        layouts = []
        with error_context("Joint.unconstrained"):
            jax.eval_shape(lambda: layouts.append(_layout_of(model)[0]))
        self._set(model=model, _layout=layouts[0])

    def log_density(self, u: Mapping[str, Any]) -> Array:
        """`model.log_prob(constrain(u))`, plus the log-det of `constrain`."""
        with error_context("log_density"):
            return self._for_each_draw(_log_density, u, is_free=True)

    def constrain(self, u: Mapping[str, Any]) -> dict[str, Any]:
        """The model's values, with its `Deterministic` parts. They never round to an edge."""
        with error_context("constrain"):
            return self._for_each_draw(_constrain, u, is_free=True)

    def unconstrain(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse of `constrain`. It is infinite on the edge of a support, and NaN outside."""
        with error_context("unconstrain"):
            return self._for_each_draw(_unconstrain, values, is_free=False)

    def init(self, key: Array) -> dict[str, Any]:
        """A start for a sampler, at which the log-density and its gradient are finite.

        Each entry is uniform from -2 to 2. If 100 attempts fail it raises, or under a transform
        returns the last.
        """
        with error_context("init"):
            key = mappable_key(checked_key(key))
            u, is_finite = find_start(self.log_density, _free_like(self._layout), key)
            if not isinstance(is_finite, Tracer) and not jax.device_get(is_finite):
                raise ArgumentError(_explain_bad_start(self.model, u))
            return u

    def _for_each_draw(self, function: Callable, values: Any, *, is_free: bool) -> Any:
        values, leading = _checked_draws(self._layout, checked_values(self.model, values), is_free)
        if len(set(leading.values())) > 1:
            name = max(leading, key=lambda name: len(leading[name]))
            raise ArgumentError(
                f"the values have the axes {leading} beyond those of their parts; give each the "
                f"same axes of draws, or if {name!r} is one array, give it the prior "
                f"`Independent(d.expand({leading[name]}), {len(leading[name])})`"
            )
        function = functools.partial(function, self.model)
        for _ in next(iter(leading.values()), ()):
            function = jax.vmap(function)
        return function(values)


def _log_density(joint: "Joint", u: Mapping[str, Any]) -> Array:
    return sum_over_parts(_scores(joint, u))


def _scores(joint: "Joint", u: Mapping[str, Any]) -> Scores:
    scores = {}

    def visit(name: str, part: Any) -> Any:
        x = _constrain(part, u[name])
        if x is u[name] and (family := family_of_entries(part, x)):
            scores[name] = total_log_prob(family, x)
        else:
            function = _log_density if part._has_parts else unconstrained_log_prob
            scores[name] = function(part, u[name])
        return x

    def score_rest(name: str, part: Any) -> Array | None:
        if family := name in data and family_of_entries(part, data[name]):
            return total_log_prob(family, data[name])
        return score(name, part, data)

    parts, data = walk(joint, visit).parts, joint.observed or {}
    return {n: scores[n] if n in scores else score_rest(n, part) for n, part in parts.items()}


def _constrain(part: Any, u: Any) -> Any:
    if part._has_parts:
        return walk(part, lambda name, inner: _constrain(inner, u[name])).values
    return support_of(part)._constrain(u)


def _unconstrain(joint: "Joint", values: Mapping[str, Any]) -> dict[str, Any]:
    u = {}

    def visit(name: str, part: Any) -> Any:
        if part._has_parts:
            u[name] = _unconstrain(part, values[name])
            return _constrain(part, u[name])
        u[name] = support_of(part).bijector().inverse(values[name])
        return values[name]

    walk(joint, visit)
    return u


@dataclasses.dataclass(frozen=True)
class _Shapes:
    free: Shape
    constrained: Shape


def _layout_of(joint: "Joint") -> tuple[Layout, dict[str, Any]]:
    """The layout, and values of those shapes. It raises for a part that has no bijector."""
    if not acts_as(joint, Distribution):
        raise ArgumentError(
            f"{type(joint).__name__} has a `log_prob` of its own, which the parts do not show; "
            "write the change as a `Factor`"
        )
    layout = {}

    def visit(name: str, part: Any) -> Any:
        if part._has_parts:
            layout[name], value = _layout_of(part)
            return value
        bijector, value = _bijector_of(name, part), placeholder(part)
        layout[name] = _Shapes(bijector._inverse_shape(value.shape), value.shape)
        return value

    values = walk(joint, visit).values
    return tuple(layout.items()), values


def _bijector_of(name: str, part: Any) -> Any:
    try:
        if not part._is_discrete:
            return support_of(part).bijector()
    except NoBijectorError:
        pass
    except NotImplementedError as error:
        raise ArgumentError(
            f"part {name!r} has no map from the reals, since {error}; give its class a constraint, "
            "as in `support = constraints.positive`"
        ) from None
    raise ArgumentError(
        f"part {name!r} is discrete or has point masses, so no gradient can move it; `condition` "
        "on it, or sum it out with a `Mixture` or a `Factor`"
    )


def _checked_draws(layout: Layout, values: Any, is_free: bool) -> tuple[dict, dict[str, Shape]]:
    """The latent parts' values as floats, and the axes that each has beyond its part's."""
    arrays, leading = {}, {}
    for name, shapes in layout:
        if not isinstance(shapes, _Shapes):
            arrays[name], inner = _checked_draws(shapes, value_of(name, values), is_free)
            leading |= {f"{name}.{key}": shape for key, shape in inner.items()}
            continue
        x = arrays[name] = widen(parameter(name, value_of(name, values)))
        shape = shapes.free if is_free else shapes.constrained
        if x.ndim < len(shape) or x.shape[x.ndim - len(shape) :] != shape:
            raise ArgumentError(
                f"the value of {name!r} has shape {x.shape}; pass one that ends in {shape}"
            )
        leading[name] = x.shape[: x.ndim - len(shape)]
    return arrays, leading


def _free_like(layout: Layout) -> dict[str, Any]:
    like = functools.partial(jax.ShapeDtypeStruct, dtype=jnp.result_type(float))
    return {name: like(s.free) if isinstance(s, _Shapes) else _free_like(s) for name, s in layout}


def _explain_bad_start(joint: "Joint", u: dict[str, Any]) -> str:
    scores = jax.device_get(jax.jit(functools.partial(_scores, joint))(u))
    bad = {
        n: float(x.sum()) for n, x in scores.items() if x is not None and not jnp.isfinite(x).all()
    }
    cause = f"these parts have the log-probs {bad}" if bad else "the gradient is not finite"
    return (
        f"none of {ATTEMPTS} starts has a finite log-density and gradient. At the last, "
        f"{cause}; give each prior the support that its children need, look for data on the edge "
        "of a support, such as a 0 under a LogNormal, or start from `unconstrain(values)`"
    )
