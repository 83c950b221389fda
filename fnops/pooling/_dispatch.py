"""Window reductions, each by the method that suits the platform it is compiled for."""

from jax import Array, lax

from fnops.pooling import _cpu, _native
from fnops.pooling._cpu import Reduction
from fnops.pooling._window import Window


def _by_platform(cpu: Reduction, native: Reduction) -> Reduction:
    def reduce(x: Array, window: Window) -> Array:
        return lax.platform_dependent(
            x, cpu=lambda x: cpu(x, window), default=lambda x: native(x, window)
        )

    return reduce


window_sum = _by_platform(_cpu.window_sum, _native.window_sum)
window_max = _by_platform(_cpu.window_max, _native.window_max)
window_argmax = _by_platform(_cpu.window_argmax, _native.window_argmax)
