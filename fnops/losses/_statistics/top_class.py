"""Each row's likeliest class, as the anchor of a statistic that sums the other classes apart.

When that class dominates, no value or derivative is then a difference of numbers near 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._tuning.transforms import with_derivative_of
from fnops.losses._classes import ClassAxis, Classes


class TopClass(NamedTuple):
    max_logit: Array
    argmax: Array  # The first class that has it.

    def merged(self, parts: ClassAxis) -> "TopClass":
        max_logit = parts.max(self.max_logit)
        candidates = jnp.where(self.max_logit == max_logit, self.argmax, 2**31 - 1)
        return TopClass(max_logit, -parts.max(-candidates))

    def take(self, classes: Classes, shifted: Array) -> Array:
        """Its shifted logit. That is 0, so only the derivative needs a pass over the logits."""
        top = classes.take(shifted, self.argmax)
        return with_derivative_of(top, jnp.zeros_like(top))

    def join_others(self, new: "TopClass", exp_others: Array) -> Array:
        """Adds its own `exp(0)` to the others' sum, unless it is still the top class in `new`."""
        return jnp.where(self.argmax == new.argmax, exp_others, exp_others + 1)
