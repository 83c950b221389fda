"""A batch on a mesh."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import jaxprs_in_params
from jax.extend.core.primitives import conv_general_dilated_p
from jax.sharding import NamedSharding

from fnops._core.shapes import likely_shards, rows_like
from fnops.tree._paths import PyTree

# From a chunk to what has an entry per example, and what is summed over the chunk.
Step = Callable[[PyTree], tuple[PyTree, PyTree]]

# `vmap` turns a kernel's gradient into a convolution with a group per example. With the examples
# on several devices, the XLA of jax 0.10.2 gives wrong values for that. That of 0.12.2 does not.
_MAY_SPLIT_GROUPS_WRONGLY = jax.__version_info__ < (0, 12, 2)


def is_split(x: Array) -> bool:
    """Whether an Explicit axis splits axis 0, even if it has only one device."""
    return jax.typeof(x).sharding.spec[0] is not None


def most_split(batch: PyTree, most: int) -> Array:
    return max(jax.tree.leaves(batch), key=lambda x: (is_split(x), likely_shards(x, 0, most)))


def split_alike(batch: PyTree) -> PyTree:
    """The batch with all leaves split along the same Explicit axes, as `vmap` demands."""
    model = most_split(batch, 1)
    return jax.tree.map(lambda x: rows_like(x, model), batch)


def guarded(step: Step) -> Step:
    """`step`, run whole on every device if XLA might otherwise partition it wrongly."""

    def run(chunk: PyTree) -> tuple[PyTree, PyTree]:
        mesh = jax.typeof(most_split(chunk, 1)).sharding.mesh
        if math.prod(mesh.shape[name] for name in mesh.auto_axes) == 1 or not _groups(step, chunk):
            return step(chunk)
        whole = NamedSharding(mesh, jax.P())
        results = step(lax.with_sharding_constraint(chunk, whole))
        return lax.with_sharding_constraint(results, whole)

    return run if _MAY_SPLIT_GROUPS_WRONGLY else step


def _groups(step: Step, chunk: PyTree) -> bool:
    """Whether `step` has a convolution with a group for each example, however many they are."""

    def has_as_many(copies: int) -> bool:
        def repeated(chunk: PyTree) -> tuple[PyTree, PyTree]:
            return step(jax.tree.map(lambda x: jnp.concatenate([x] * copies), chunk))

        length = jax.tree.leaves(chunk)[0].shape[0]
        return copies * length in _group_counts(jax.make_jaxpr(repeated)(chunk).jaxpr)

    return has_as_many(1) and has_as_many(3)


def _group_counts(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        if equation.primitive is conv_general_dilated_p:
            yield equation.params["feature_group_count"]
        # Under `jax_remat3`, the body of a `checkpoint` is an attribute of a parameter.
        params = {name: getattr(x, "jaxpr", x) for name, x in equation.params.items()}
        for inner in jaxprs_in_params(params):
            yield from _group_counts(inner)
