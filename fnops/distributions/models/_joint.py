"""Models of several named parts: `log p(values)` is the sum of `log p(part | its parents)`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
from jax import Array

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.node import STATIC
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions.models._draws import map_over_draws
from fnops.distributions.models._graph import Graph, graph_of, with_ancestors
from fnops.distributions.models._observed import as_data, check_observed
from fnops.distributions.models._sampling import sample_and_score_parts, sample_parts
from fnops.distributions.models._scores import (
    Scores,
    parts_at,
    pointwise_score,
    score_parts,
    sum_over_parts,
)
from fnops.distributions.models._unconstrained import Unconstrained
from fnops.distributions.models._walk import (
    Built,
    check_event,
    checked_part,
    checked_values,
    placeholder,
    walk,
)

Part = Built | Callable[..., Built]


class Joint(Distribution):
    """Named parts, each a distribution or a function from its parents' values to one.

    A function's argument names are its parents. An argument that has a default and names no part
    keeps its default. Values are dicts with an entry for each part. A value with more axes than
    its part holds many draws, and one without them, such as the data, is shared by all. The
    functions see one draw at a time, so a batched call equals `vmap` of a single one.

    The parts' log-probs must have one shape, or a prior would count once for each observation.
    Wrap a part of many entries in `Independent`. A part may also be a `Deterministic` or a
    `Factor`.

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
    _parents: Graph = dataclasses.field(metadata=STATIC, repr=False)
    observed: dict[str, Any] | None = dataclasses.field(default=None, kw_only=True)

    def __init__(self, parts: Mapping[str, Part]) -> None:
        with error_context("Joint"):
            if not (
                isinstance(parts, Mapping) and parts and all(isinstance(n, str) for n in parts)
            ):
                raise ArgumentTypeError(
                    f"`parts` is {parts!r}; pass a dict of at least one named part"
                )
            pytrees = {name: _as_pytree(name, part) for name, part in parts.items()}
            self._set(parts=pytrees, _parents=graph_of(parts))

    @property
    def batch_shape(self) -> Shape:
        """The shape of the log-prob of one draw."""
        return jax.eval_shape(lambda: self.log_prob(placeholder(self))).shape

    @property
    def event_shape(self) -> dict[str, Any]:
        """The event shape of each part whose value `log_prob` needs."""
        shapes = {}

        def record(name: str, part: Distribution) -> Any:
            shapes[name] = part.event_shape
            return placeholder(part)

        jax.eval_shape(lambda: walk(self, record) and None)
        return shapes

    def log_prob(self, x: Mapping[str, Any]) -> Array:
        with error_context("Joint"):
            return sum_over_parts(self._scores(x, safe_parents=True))

    def log_prob_parts(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """Each part's log-prob, given its parents. A `Deterministic` has none."""
        with error_context("Joint"):
            scores = self._scores(values, safe_parents=False)
            return {name: x for name, x in scores.items() if x is not None}

    def pointwise_log_prob(self, values: Mapping[str, Any], name: str) -> Array:
        """The terms of one part's log-prob, before `Independent` or a `Factor` adds them up.

        The axes of the draws in `values` come first. Only the part's ancestors need a value.
        """
        with error_context("Joint.pointwise_log_prob"):
            if not isinstance(name, str) or name not in self.parts:
                raise ArgumentError(f"`name` is {name!r}; pick from {sorted(self.parts)}")
            needed = with_ancestors(self._parents, [name])
            model = self._replace(_parents=tuple(p for p in self._parents if p[0] in needed))
            values = {n: x for n, x in checked_values(self, values).items() if n in needed}

            def score_one(values: dict[str, Any]) -> Scores:
                parts = parts_at(model, values)
                for key, x in values.items():
                    check_event(key, parts[key], x)
                terms = pointwise_score(name, parts[name], values | (self.observed or {}))
                return dict.fromkeys(needed) | {name: terms}

            return map_over_draws(score_one, [model], [values])[name]

    def sample(
        self, key: Array, sample_shape: SampleShape = (), *, given: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Draws each part given its parents. Neither a `Factor` nor an observed child changes that.

        Args:
            given: Values of some parts, such as a posterior's draws. The other parts are drawn for
                each, and the result has the axes of `sample_shape` and then those of the draws.
                A `Deterministic` is always computed anew from its parents.
        """
        with error_context("Joint.sample"):
            return sample_parts(self, key, sample_shape, {} if given is None else given)

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[dict[str, Any], Array]:
        with error_context("Joint.sample_and_log_prob"):
            values, scores = sample_and_score_parts(self, key, sample_shape)
            return values, sum_over_parts(scores)

    def condition(self, /, **observed: Any) -> Self:
        """A `Joint` of the other parts, whose `log_prob` includes the observed ones.

        That is the posterior, up to a constant. Data outside its part's support raises, unless it
        is traced or only the other parts' values put it there.

        Examples:
            >>> from fnops.distributions import Joint, Normal
            >>> model = Joint({"w": Normal(0.0, 1.0), "x": lambda w: Normal(w, 1.0)})
            >>> print(jax.grad(model.condition(x=3.0).log_prob)({"w": 1.0})["w"])
            1.0
        """
        with error_context("Joint.condition"):
            checked_values(self, dict.fromkeys(observed))
            data = {name: as_data(name, x) for name, x in observed.items()}
            model = self._replace(observed=(self.observed or {}) | data or None)
            check_observed(model, model.observed or {})
            return model

    def unconstrained(self) -> Unconstrained:
        """The model over unconstrained reals, with `log_density`, `constrain` and `init`.

        Examples:
            >>> from fnops.distributions import Exponential, Joint
            >>> free = Joint({"scale": Exponential(1.0)}).unconstrained()
            >>> print(free.constrain({"scale": 0.0})["scale"], free.log_density({"scale": -200.0}))
            1.0 -200.0
        """
        return Unconstrained(self)

    @property
    def _has_parts(self) -> bool:
        return True

    def _scores(self, values: Any, *, safe_parents: bool) -> Scores:
        def score_one(values: dict[str, Any]) -> Scores:
            return score_parts(self, parts_at(self, values, safe_parents=safe_parents), values)

        return map_over_draws(score_one, [self], [values])


def _as_pytree(name: str, part: Part) -> Part:
    """Wraps a plain function, which would otherwise be a leaf that is not an array."""
    # Another library's distribution may be callable too.
    is_distribution = all(hasattr(type(part), n) for n in ("log_prob", "batch_shape"))
    if isinstance(part, type) or not callable(part) or is_distribution:
        return checked_part(f"parts[{name!r}]", part)
    return jax.tree_util.Partial(part) if jax.tree_util.all_leaves([part]) else part
