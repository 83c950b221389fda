"""Events and sums that are split over mesh axes."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import real, widen
from fnops._core.errors import ArgumentError, error_context
from fnops._core.keys import checked_key, mappable_key
from fnops._core.node import STATIC
from fnops._core.transfers import allows_scalar_transfers
from fnops._sharding.collectives import AxisName, axis_tuple, shard_count
from fnops.distributions._arguments import checked_distribution
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._events import add_log_probs, sum_over_event
from fnops.distributions._unconstraining import unconstrained_log_prob
from fnops.distributions.combinators._wrapper import Wrapper


class Sharded(Wrapper):
    """One independent piece of the event on each shard of `shard_map`.

    `log_prob` and `entropy` sum over the shards, and one key gives each shard other draws. Shapes,
    values and the other statistics are those of a shard's own piece.

    Args:
        axis_name: A mesh axis, or several.

    Examples:
        >>> from fnops.distributions import Sharded, Uniform
        >>> score = Sharded(Uniform(0.0, jnp.e), "data").log_prob
        >>> print(jax.vmap(score, axis_name="data")(jnp.ones(3)).round(4))
        [-3. -3. -3.]
    """

    axis_name: tuple[Hashable, ...] = dataclasses.field(metadata=STATIC)

    def __init__(self, distribution: Distribution, axis_name: AxisName) -> None:
        with error_context("Sharded"):
            distribution = checked_distribution("distribution", distribution, of_arrays=True)
            self._set(distribution=distribution, axis_name=axis_tuple(axis_name))
            if len(set(self._mesh_axes)) < len(self._mesh_axes):
                raise ArgumentError(f"the axes {self._mesh_axes} repeat a name; pass each once")

    @property
    def batch_shape(self) -> Shape:
        return self.distribution.batch_shape

    @property
    def event_shape(self) -> Shape:
        return self.distribution.event_shape

    def log_prob(self, x: ArrayLike) -> Array:
        with error_context("Sharded.log_prob"):
            return sum_over_event(self.distribution.log_prob(x), 0, self.axis_name)

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        return self.distribution.sample(self._shard_key(key), sample_shape)

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        x, log_probs = self.distribution.sample_and_log_prob(self._shard_key(key), sample_shape)
        return x, sum_over_event(log_probs, 0, self.axis_name)

    def entropy(self) -> Array:
        with error_context("Sharded.entropy"):
            return sum_over_event(self.distribution.entropy(), 0, self.axis_name)

    def _unconstrained_log_prob(self, u: Array) -> Array:
        return sum_over_event(unconstrained_log_prob(self.distribution, u), 0, self.axis_name)

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes + self.axis_name

    def _shard_key(self, key: Array) -> Array:
        """A key that differs between shards."""
        with error_context("Sharded.sample"):
            key = mappable_key(checked_key(key))
            for name in self.axis_name:
                shard_count(name)  # This raises if the name is not bound.
                key = jax.random.fold_in(key, lax.axis_index(name))
        return key


@allows_scalar_transfers
def sharded_log_prob(parts: Any, axis_names: Any) -> Array:
    """The total of a pytree of log-probs, each summed over its array axes and its own mesh axes.

    Args:
        parts: Arrays, as they are on one shard.
        axis_names: A tree like `parts`, or a prefix of it. For each part it holds a mesh axis, a
            tuple of them, or None if the part is replicated and so counts once.

    Examples:
        >>> def total(likelihoods):
        ...     parts = {"prior": -1.0, "data": likelihoods}
        ...     return fnops.distributions.sharded_log_prob(parts, {"prior": None, "data": "i"})
        >>> print(jax.vmap(total, axis_name="i")(-jnp.ones((2, 5))))
        [-11. -11.]
    """
    with error_context("sharded_log_prob"):
        groups: dict[tuple, list[Array]] = {}  # Parts that are split alike share one collective.
        for part, names in _leaves_with_axes(parts, axis_names):
            shard_count(names or None, "axis_names")
            groups.setdefault(names, []).append(widen(real("parts", part)).sum())
        totals = [sum_over_event(add_log_probs(sums), 0, names) for names, sums in groups.items()]
        return add_log_probs(totals or [jnp.zeros(())])


def _leaves_with_axes(parts: Any, names: Any) -> Iterator[tuple[Any, tuple]]:
    """Pairs each leaf of `parts` with its mesh axes, which the tree prefix `names` gives."""

    def is_spec(x: Any) -> bool:
        return x is None or isinstance(x, str)

    children, structure = jax.tree.flatten(parts, is_leaf=lambda x: x is not parts)
    is_name_sequence = isinstance(names, tuple | list) and all(isinstance(n, str) for n in names)
    # Beside a sequence of parts, a sequence of names gives each part its own.
    if is_spec(names) or (is_name_sequence and not isinstance(parts, tuple | list)):
        yield from ((leaf, axis_tuple(names)) for leaf in jax.tree.leaves(parts))
        return
    specs, names_structure = jax.tree.flatten(names, is_leaf=lambda x: x is not names)
    both_sequences = isinstance(parts, tuple | list) and isinstance(names, tuple | list)
    if jax.tree_util.treedef_is_leaf(structure) or not (
        names_structure == structure or (both_sequences and len(specs) == len(children))
    ):
        raise ArgumentError(
            f"`axis_names` holds {names!r} where `parts` has the structure {structure}; pass a "
            "name, a tuple of names or None for each part"
        )
    for child, spec in zip(children, specs, strict=True):
        yield from _leaves_with_axes(child, spec)
