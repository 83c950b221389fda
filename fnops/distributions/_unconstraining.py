"""The change of variables from a distribution's support to unconstrained reals."""

from jax import Array

from fnops.constraints import Constraint
from fnops.distributions._distribution import Distribution, acts_as, is_built_in
from fnops.distributions._events import add_log_probs, sum_over_event
from fnops.distributions.combinators._log_space import in_log_space


def support_of(d: Distribution) -> Constraint:
    """`d.support`. A user's subclass may use that name for something else."""
    if not isinstance(support := d.support, Constraint):
        d._raise_not_implemented("support")
    return support


def unconstrained_log_prob(d: Distribution, u: Array) -> Array:
    """The log-density of `u`, where `d.support.bijector().forward(u)` is a draw from `d`."""
    if _has_own_formula(d) and (log_prob := d._unconstrained_log_prob(u)) is not None:
        return log_prob
    if pair := in_log_space(d):  # Its link is the bijector of a scalar's support.
        return pair[0].log_prob(u)
    support = support_of(d)
    if (x := support._constrain(u)) is u:
        return d.log_prob(x)
    return add_log_probs([d.log_prob(x), log_det_onto_support(d, u)])


def log_det_onto_support(d: Distribution, u: Array) -> Array:
    """The forward log-det of `d.support.bijector()`, summed over the event."""
    bijector = support_of(d).bijector()
    ndims = len(d.event_shape) - bijector._output_ndims()
    return sum_over_event(bijector.forward_log_det_jacobian(u), ndims, d._mesh_axes)


def _has_own_formula(d: Distribution) -> bool:
    """Whether a built-in `_unconstrained_log_prob` holds, as it does unless a subclass differs."""
    own_support = any("support" in vars(c) for c in (d, *type(d).__mro__) if c is not Distribution)
    return is_built_in(d) or (acts_as(d, Distribution) and not own_support)
