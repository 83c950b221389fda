"""The derivative of max pooling by XLA's window ops. It follows each window's first maximum."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.linear import linear_map
from fnops.pooling._argmax import reduce_window_argmax, take_flat
from fnops.pooling._window import Window, WindowFunction


def with_argmax_derivative(window_max: WindowFunction) -> WindowFunction:
    """`window_max`, with a rule that is right at ties, NaN and padding, and with dilation."""
    wrapped = custom_jvp(window_max, nondiff_argnums=(1,))

    @wrapped.defjvp
    def jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        (x,), (dx,) = primals, tangents
        y = wrapped(x, window)

        def gather(dx: Array, x: Array) -> Array:
            # JAX's own forward mode breaks ties in another order than its reverse mode.
            return take_flat(dx, reduce_window_argmax(x, window), window)

        def scatter(dy: Array, x: Array) -> Array:
            # JAX's own reverse mode lets padding tie with -inf, and passes over NaN. Moving every
            # number one step towards 0 keeps the order, and frees -inf for padding and inf for NaN.
            keys = jnp.where(jnp.isnan(x), jnp.inf, jnp.nextafter(x, jnp.zeros_like(x)))
            return jax.vjp(lambda keys: window_max(keys, window), keys)[1](dy)[0]

        if any(dim.dilation > 1 for dim in window):  # XLA's select-and-scatter has no dilation.
            return y, gather(dx, lax.stop_gradient(x))
        return y, linear_map(gather, scatter, dx, x, y)

    return wrapped
