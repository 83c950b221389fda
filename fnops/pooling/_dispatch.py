"""Window reductions, each by the method that suits the platform it is compiled for."""

from fnops._tuning.choice import tuned
from fnops.pooling import _powers, _reference, _unrolled
from fnops.pooling._gpu.powers import powers_at_once

window_sum = tuned(_reference.window_sum, cpu=_unrolled.window_sum)
window_max = tuned(_reference.window_max, cpu=_unrolled.window_max, gpu=_unrolled.window_max)
window_argmax = tuned(
    _reference.window_argmax, cpu=_unrolled.window_argmax, gpu=_unrolled.window_argmax
)
# A TPU keeps the loop. It launches no kernels, and may write a reshaped view to memory.
window_powers = tuned(
    _powers.window_powers, gpu=powers_at_once, tpu=_powers.window_powers, saves_inputs=True
)
