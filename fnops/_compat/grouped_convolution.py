"""Per-example convolution gradients on a mesh. Needed before jax 0.12.2.

`vmap` turns a kernel's gradient into a convolution with one group for each example. If the examples
are on several devices, the XLA of those versions partitions it wrongly and gives wrong values.
"""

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

# A function from a chunk of examples to its per-example results and its sums over the chunk.
Step = Callable[[Any], tuple[Any, Any]]

NEEDED = jax.__version_info__ < (0, 12, 2)


def replicate_grouped_convolutions(step: Step) -> Step:
    """Makes every device run all of `step`, if XLA might otherwise partition it wrongly."""

    def run(chunk: Any) -> tuple[Any, Any]:
        mesh = jax.typeof(most_sharded_leaf(chunk, 1)).sharding.mesh
        auto_devices = math.prod(mesh.shape[name] for name in mesh.auto_axes)
        if auto_devices == 1 or not _has_group_per_example(step, chunk):
            return step(chunk)
        replicated = NamedSharding(mesh, jax.P())
        results = step(lax.with_sharding_constraint(chunk, replicated))
        return lax.with_sharding_constraint(results, replicated)

    return run if NEEDED else step


def _has_group_per_example(step: Step, chunk: Any) -> bool:
    """Whether `step` has a convolution with as many groups as the chunk has examples.

    It is traced at two chunk sizes, since a model's own number of groups may match one by chance.
    """

    def matches(copies: int) -> bool:
        def step_on_copies(chunk: Any) -> tuple[Any, Any]:
            return step(jax.tree.map(lambda x: jnp.concatenate([x] * copies), chunk))

        examples = copies * jax.tree.leaves(chunk)[0].shape[0]
        return examples in _group_counts(jax.make_jaxpr(step_on_copies)(chunk).jaxpr)

    return matches(1) and matches(3)


def _group_counts(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        if equation.primitive is conv_general_dilated_p:
            yield equation.params["feature_group_count"]
        # Under `jax_remat3`, the body of a `checkpoint` is an attribute of a parameter.
        params = {name: getattr(x, "jaxpr", x) for name, x in equation.params.items()}
        for inner in jaxprs_in_params(params):
            yield from _group_counts(inner)
