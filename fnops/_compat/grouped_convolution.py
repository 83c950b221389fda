"""Per-example convolution gradients on a mesh. Needed before jax 0.12.2."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxprs_in_params
from jax.extend.core.primitives import conv_general_dilated_p
from jax.sharding import NamedSharding

from fnops._sharding.batches import most_sharded_leaf

# From a chunk to what has an entry per example, and what is summed over the chunk.
Step = Callable[[Any], tuple[Any, Any]]


# `vmap` turns a kernel's gradient into a convolution with a group per example. With the examples
# on several devices, the XLA of jax 0.10.2 gives wrong values for that. That of 0.12.2 does not.
_MAY_SPLIT_GROUPS_WRONGLY = jax.__version_info__ < (0, 12, 2)


def replicate_grouped_convolutions(step: Step) -> Step:
    """`step`, run whole on every device if XLA might otherwise partition it wrongly."""

    def run(chunk: Any) -> tuple[Any, Any]:
        mesh = jax.typeof(most_sharded_leaf(chunk, 1)).sharding.mesh
        if math.prod(mesh.shape[name] for name in mesh.auto_axes) == 1 or not _groups(step, chunk):
            return step(chunk)
        whole = NamedSharding(mesh, jax.P())
        results = step(lax.with_sharding_constraint(chunk, whole))
        return lax.with_sharding_constraint(results, whole)

    return run if _MAY_SPLIT_GROUPS_WRONGLY else step


def _groups(step: Step, chunk: Any) -> bool:
    """Whether `step` has a convolution with a group for each example, however many they are."""

    def has_as_many(copies: int) -> bool:
        def repeated(chunk: Any) -> tuple[Any, Any]:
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
