"""The trust ratio, which scales a layer's step to the size of its weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._special.arithmetic import safe_reciprocal
from fnops._special.magnitudes import pow2_reciprocal
from fnops._special.norms.scaled_norm import ScaledNorm
from fnops._tuning.hints import materialize
from optim._hyperparameters import Scalar


class TrustRatio(NamedTuple):
    """The ratio `pre_scale * quotient * post_scale`. Each factor broadcasts against the leaf.

    The ratio may overflow although the scaled step does not, so the factors are kept apart. Both
    scales are powers of two on the same side of 1, so that no partial product overshoots.
    """

    pre_scale: Array
    quotient: Array
    post_scale: Array

    def times(self, step: Array, lr: Scalar = 1.0) -> Array:
        """`lr * ratio * step`."""
        for factor in self.pre_scale, lr * self.quotient, self.post_scale:
            step *= factor.astype(step.dtype)
        return step

    def as_state(self, like: Array) -> Array:
        """The ratio in the shape of `like`, capped at the largest finite number."""
        ratio = self.pre_scale * self.quotient * self.post_scale
        # The next leaf waits for this value. If it were fused, that leaf would wait only for the
        # factors.
        return materialize(jnp.minimum(ratio, jnp.finfo(like.dtype).max)).reshape(like.shape)


@jax.jit  # Leaves of all shapes share a trace.
def trust_ratio(
    w_norm: ScaledNorm,
    step_norm: ScaledNorm,
    enabled: bool | Array,
    *,
    coefficient: Scalar = 1.0,
    eps: Scalar | None = None,
    max_ratio: Scalar | None = None,
) -> TrustRatio:
    """`min(coefficient * w_norm / (step_norm + eps), max_ratio)`.

    The ratio is 1 where either norm is 0, or where it is not `enabled`.
    """
    use_quotient = enabled & (w_norm.scaled != 0) & (step_norm.scaled != 0)
    denominator = step_norm if eps is None else step_norm.plus(jnp.asarray(eps))
    quotient = coefficient * w_norm.scaled * safe_reciprocal(denominator.scaled)
    pre_scale, post_scale = denominator.scale, pow2_reciprocal(w_norm.scale)
    fallback = 1
    if max_ratio is not None:
        is_capped = use_quotient & (quotient * (pre_scale * post_scale) > max_ratio)
        use_quotient, fallback = use_quotient & ~is_capped, jnp.where(is_capped, max_ratio, 1)
    # Scales on opposite sides of 1 have a product that is in range, so they merge into one.
    merge = (pre_scale > 1) != (post_scale > 1)
    factors = (
        jnp.where(use_quotient, jnp.where(merge, pre_scale * post_scale, pre_scale), 1),
        jnp.where(use_quotient, quotient, fallback),
        jnp.where(use_quotient & ~merge, post_scale, 1),
    )
    # XLA compiles the factors once if they are stored together. Otherwise it repeats their code
    # inside each loop that reads one.
    return TrustRatio(*materialize(jnp.stack(jnp.broadcast_arrays(*factors))))
