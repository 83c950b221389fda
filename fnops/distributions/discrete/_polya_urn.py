"""What the beta-binomial and Dirichlet-multinomial distributions share.

Their mass is the product of `choose(a + k - 1, k)` over the classes, divided by the same for the
totals. The logs of these factors are large and cancel. Here each class adds only deviances from its
expected count, as in Loader's saddle-point form.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import no_reassociate
from fnops._special.logs import log_and_deviance, log_quotient
from fnops._special.rising import digamma_step_remainder, log_multiset_remainder
from fnops._special.stirling import lgamma_difference
from fnops.distributions._cpu import divide


class Urn(NamedTuple):
    """The totals over all classes.

    In the methods, a class has the concentration `a` and the count `k`. `surplus` is `k` minus its
    expectation, without cancellation.
    """

    concentration: Array
    trials: Array

    def class_term(self, a: Array, k: Array, surplus: Array) -> Array:
        """A class's term in the log-mass. It must not be differentiated."""
        total = self.concentration + self.trials
        excess = divide(self.concentration, total) * surplus
        _, of_count = log_and_deviance((a + k) * divide(self.trials, total), k, k, -excess)
        _, of_concentration = log_and_deviance(a + k, self._expected_sum(a), a, excess)
        return log_multiset_remainder(a, k) - (of_count + of_concentration)

    def log_normalizer(self) -> Array:
        """What the log-mass subtracts from the sum of the classes' terms."""
        return log_multiset_remainder(self.concentration, self.trials)

    def partial(self, a: Array, k: Array, surplus: Array) -> Array:
        """The derivative of the log-mass in `a`."""
        of_totals = digamma_step_remainder(self.concentration, self.trials)
        log_ratio = log_quotient(a + k, self._expected_sum(a), surplus)
        return log_ratio + (digamma_step_remainder(a, k) - of_totals)

    def _expected_sum(self, a: Array) -> Array:
        """The expectation of `a + k`."""
        return a + self.trials * (a * safe_reciprocal(self.concentration))


def urn_ratio_terms(
    new: tuple[Array, Array], old: tuple[Array, Array], surplus: Array
) -> list[Array]:
    """The `_ratio_terms` for two pairs of concentrations and counts, with classes on the last axis.

    `surplus` is that of `old`. The terms are a Taylor step and the curvature of each `lgamma`.
    """
    new_a, new_k, a, k, surplus = jnp.broadcast_arrays(*new, *old, surplus)
    a_gap, k_gap = no_reassociate(new_a - a), no_reassociate(new_k - k)
    total, n = urn = Urn(a.sum(-1, keepdims=True), k.sum(-1, keepdims=True))
    excess = ((a - total) + (k - n)) - total * surplus
    steps = [
        a_gap * log_quotient(a + k, urn._expected_sum(a), surplus),
        k_gap * log_quotient((a + k) * (n + 1), (k + 1) * (total + n), excess),
    ]
    # The totals join the classes as one more, whose terms are subtracted.
    new_a, new_k, a, k, a_gap, k_gap = (
        jnp.concatenate([x, x.sum(-1, keepdims=True)], -1)
        for x in (new_a, new_k, a, k, a_gap, k_gap)
    )
    rising, of_a, of_k = lgamma_difference(
        jnp.stack([new_a + new_k, new_a, new_k + 1]),
        jnp.stack([a + k, a, k + 1]),
        jnp.stack([a_gap + k_gap, a_gap, k_gap]),
    )
    curvatures = rising, -of_a, -of_k
    # Gains and losses stay apart, so that the caller sees how much cancels.
    per_class = jnp.concatenate([*steps, *(x[..., :-1] for x in curvatures)], -1)
    gains, losses = jnp.maximum(per_class, 0).sum(-1), jnp.minimum(per_class, 0).sum(-1)
    return [gains, losses, *(-x[..., -1] for x in curvatures)]
