"""Window reductions, each by the method that suits the platform it is compiled for."""

from fnops._tuning.choice import tuned
from fnops.pooling import _reference, _unrolled
from fnops.pooling._gpu.shifts import total_at_once
from fnops.pooling._tiles import total_over_shifts

window_sum = tuned(_reference.window_sum, cpu=_unrolled.window_sum)
window_max = tuned(_reference.window_max, cpu=_unrolled.window_max, gpu=_unrolled.window_max)
window_argmax = tuned(
    _reference.window_argmax, cpu=_unrolled.window_argmax, gpu=_unrolled.window_argmax
)
# A TPU keeps the loop. It launches no kernels, and may write a reshaped view to memory.
window_total = tuned(total_over_shifts, gpu=total_at_once, tpu=total_over_shifts)
