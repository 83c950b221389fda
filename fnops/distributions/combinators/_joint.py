"""Models of several named parts: `log p(values)` is the sum of `log p(part | its parents)`."""

import dataclasses
import graphlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.keys import checked_key, mappable_key
from fnops._core.node import STATIC
from fnops._core.op import as_array
from fnops.distributions._arguments import checked_distribution, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._events import add_log_probs
from fnops.distributions.combinators._draws import map_over_draws

Part = Distribution | Callable[..., Distribution]


class Joint(Distribution):
    """Named parts, each a distribution or a function from its parents' values to one.

    A function's argument names are its parents. An argument that has a default and names no part
    keeps its default. Values are dicts with an entry for each part. A value with more axes than
    its part holds many draws, and one without them, such as the data, is shared by all. The
    functions see one draw at a time, so a batched call equals `vmap` of a single one.

    The parts' log-probs must have one shape, or a prior would count once for each observation.
    Wrap a part of many entries in `Independent`.

    Examples:
        >>> from fnops.distributions import Independent, Joint, Normal
        >>> model = Joint({
        ...     "w": Normal(0.0, 1.0),
        ...     "x": lambda w: Independent(Normal(w, jnp.ones(3)), 1),
        ... })
        >>> print(f"{model.log_prob({'w': 0.0, 'x': jnp.zeros(3)}):.4f}")
        -3.6758
    """

    parts: dict[str, Part]
    # The name and parents of each part, with parents before their children.
    _parents: tuple[tuple[str, tuple[str, ...]], ...] = dataclasses.field(
        metadata=STATIC, repr=False
    )

    def __init__(self, parts: Mapping[str, Part]) -> None:
        with error_context("Joint"):
            if not (
                isinstance(parts, Mapping) and parts and all(isinstance(n, str) for n in parts)
            ):
                raise ArgumentTypeError(
                    f"`parts` is {parts!r}; pass a dict of at least one named part"
                )
            parents = {name: _parents_of(name, parts) for name in sorted(parts)}
            try:
                order = tuple(graphlib.TopologicalSorter(parents).static_order())
            except graphlib.CycleError as error:
                cycle = " -> ".join(error.args[1])
                raise ArgumentError(f"the parts form a cycle, {cycle}; drop one parent") from None
        self._set(
            parts={name: _as_pytree(part) for name, part in parts.items()},
            _parents=tuple((name, parents[name]) for name in order),
        )

    @property
    def batch_shape(self) -> Shape:
        """The shape of the log-prob of one draw."""
        return jax.eval_shape(lambda: self.log_prob(self.sample(jax.random.key(0)))).shape

    @property
    def event_shape(self) -> dict[str, Any]:
        """The event shape of each part."""
        shapes = {}

        def record() -> None:
            parts = self._conditionals(self.sample(jax.random.key(0)))
            shapes.update({name: part.event_shape for name, part in parts.items()})

        jax.eval_shape(record)
        return shapes

    def log_prob_parts(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """Each part's log-prob, given its parents."""
        with error_context("Joint"):
            return self._part_log_probs(values, safe_parents=False)

    def log_prob(self, x: Mapping[str, Any]) -> Array:
        with error_context("Joint"):
            return sum_over_parts(self._part_log_probs(x, safe_parents=True))

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> dict[str, Any]:
        with error_context("Joint.sample"):
            return self._sample_parts(lambda d, key: (d.sample(key), None), key, sample_shape)[0]

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[dict[str, Any], Array]:
        with error_context("Joint.sample_and_log_prob"):
            values, log_probs = self._sample_parts(
                lambda d, key: d.sample_and_log_prob(key), key, sample_shape
            )
            return values, sum_over_parts(log_probs)

    @property
    def _has_parts(self) -> bool:
        return True

    def _sample_parts(
        self, draw: Callable, key: Array, sample_shape: SampleShape
    ) -> tuple[dict, dict]:
        """Ancestral sampling. `draw(part, key)` gives one value, and its log-prob or None."""

        def sample_one(key: Array) -> tuple[dict, dict]:
            values, log_probs = {}, {}
            for i, (name, parents) in enumerate(self._parents):
                part = self._conditional(name, parents, values)
                values[name], log_probs[name] = draw(part, jax.random.fold_in(key, i))
            return values, log_probs

        key, shape = mappable_key(checked_key(key)), checked_sample_shape(sample_shape)
        sample = sample_one
        for _ in shape:
            sample = jax.vmap(sample)
        return sample(jax.random.split(key, shape) if shape else key)

    def _part_log_probs(self, values: Any, safe_parents: bool) -> dict[str, Array]:
        def score_one(values: dict[str, Any]) -> dict[str, Array]:
            parts = self._conditionals(values, safe_parents)
            return {name: d.log_prob(values[name]) for name, d in parts.items()}

        return map_over_draws(score_one, [self], [values])

    def _conditionals(self, values: Any, safe_parents: bool = False) -> dict[str, Distribution]:
        """Each part's distribution, given its parents.

        An impossible parent, such as a negative scale, makes the total -inf whatever its children
        say. With `safe_parents` they see a valid number in its place, so that their NaN does not
        replace the -inf.
        """
        self._check_names(values)
        parts, parent_values = {}, dict(values)
        for name, parents in self._parents:
            parts[name] = self._conditional(name, parents, parent_values)
            has_children = any(name in others for _, others in self._parents)
            if safe_parents and has_children:
                parent_values[name] = _replace_impossible(parts[name], values[name])
        return parts

    def _check_names(self, values: Any) -> None:
        names = sorted(self.parts)
        if not isinstance(values, Mapping):
            raise ArgumentTypeError(f"got a {type(values).__name__}; pass a dict with keys {names}")
        if missing := [name for name in names if values.get(name) is None]:
            raise ArgumentError(f"the value of {missing} is missing; pass one for each of {names}")
        if unknown := [name for name in values if name not in self.parts]:
            raise ArgumentError(f"got values for {unknown}, which are no parts; pass only {names}")

    def _conditional(self, name: str, parents: tuple[str, ...], values: Mapping) -> Distribution:
        part = self.parts[name]
        if isinstance(part, Distribution):
            return part
        result = part(**{parent: values[parent] for parent in parents})
        return checked_distribution(f"parts[{name!r}](...)", result)


def sum_over_parts(log_probs: Mapping[str, Array]) -> Array:
    """The sum of the parts' log-probs, which must have one shape."""
    shapes = {name: x.shape for name, x in log_probs.items()}
    if len(set(shapes.values())) > 1:
        largest = max(shapes, key=lambda name: len(shapes[name]))
        raise ArgumentError(
            f"the parts' log-probs have the shapes {shapes}, so adding them would count some many "
            f"times; wrap {largest!r} in `Independent`, or `vmap` over a batch"
        )
    return add_log_probs(log_probs.values())


def _replace_impossible(part: Distribution, value: Any) -> Any:
    """`value`, with a number that suits most parameters where its log-prob is -inf."""
    if part._has_parts or not jnp.issubdtype((x := as_array("x", value)).dtype, jnp.floating):
        return value
    impossible = lax.stop_gradient(part).log_prob(lax.stop_gradient(x)) == -jnp.inf
    impossible = jnp.expand_dims(impossible, range(-len(part.event_shape), 0))
    if impossible.ndim > x.ndim or jnp.broadcast_shapes(impossible.shape, x.shape) != x.shape:
        return value  # A whole batch shares this value, so it cannot change for some entries.
    return jnp.where(impossible, 1.0 if part._is_discrete else 0.5, x)


def _parents_of(name: str, parts: Mapping[str, Part]) -> tuple[str, ...]:
    """Reads a part's parents from its argument names."""
    part = parts[name]
    if isinstance(part, type) or not callable(part):
        checked_distribution(f"parts[{name!r}]", part)
        return ()
    parents = []
    for argument in inspect.signature(part).parameters.values():
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            raise ArgumentError(
                f"part {name!r} takes `{argument}`; give each parent a named argument"
            )
        if argument.name in parts:
            parents.append(argument.name)
        elif argument.default is argument.empty:
            raise ArgumentError(
                f"part {name!r} has the unknown parent {argument.name!r}; pick from {sorted(parts)}"
            )
    return tuple(parents)


def _as_pytree(part: Part) -> Part:
    """Wraps a plain function, which would otherwise be a leaf that is not an array."""
    if isinstance(part, Distribution) or not jax.tree_util.all_leaves([part]):
        return part
    return jax.tree_util.Partial(part)
