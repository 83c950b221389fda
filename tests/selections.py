"""Which tests run again under another implementation, and which run on a real GPU.

Patterns are searched for in a test's id, as in `tests/pooling/test_edges.py::test_dilated[row]`.
"""

import re

_LINEAR = r"linear_cross_entropy\.py::test_(?!mistakes|memory)"
_SOFTMAX = r"softmax_cross_entropy\.py::test_(?!mistakes)"
_LARGE_NORMS = r"norms\.py::test_(large_arrays|the_norm_of_what)|maths\.py::test_(large|any_magn)"
_NORMS = r"activation_norms\.py::test_(?!mistakes|local|the_backward)|moments\.py::test_(ag|la|co)"
_CLIPPING = r"loops/test_clipping\.py::test_(?!mistakes|the_fallback|factored_gradients)"
_FACTORS = r"factoring\.py::test_(rows_that|factors_of|a_cast)|tuning/test_clipping_bound"
_BATCH_NORM = r"batch_norm\.py::test_(against|a_large|data_with)"
_SAMPLERS = (
    r"distributions/test_(sampling|statistics)\.py::test_(draws_fit|cert|a_draw|grad|sec|.*cdf)"
)

# Where the GPU's code is not the CPU's. Max pooling is the same on both.
_HARD_CASES = [
    _LINEAR,
    _SOFTMAX,
    _LARGE_NORMS,
    _NORMS,
    _FACTORS,
    r"pooling/test_edges\.py::test_(lp_pool|half_precision|padding_is_not|ceil_mode)",
    r"distances\.py::test_(?!memory)",
]
_LONGER = [
    _CLIPPING,
    _BATCH_NORM,
    _SAMPLERS,
    r"pooling/test_properties\.py::test_(lp|avg)_pool",
    r"loops/test_(libraries|random_models)",
    r"optim/test_(lamb\.py::test_(against|extreme|zero|complex)|sampling\.py::test_noise)",
    r"saved_states\.py::test_format_1_noise",
    r"distributions/test_accuracy",
    r"distributions/test_extremes\.py::test_cdfs_at",
    r"meshes/test_ops\.py::test_(linear|.*softmax|the_cpus_fast|.*clipp)",
]
# Where the plain formula is not the CPU's code.
_PLAIN = [
    _LINEAR,
    _LARGE_NORMS,
    _NORMS,
    _BATCH_NORM,
    r"pooling/test_edges\.py::test_(max_of|dilated|padding|integers|half_precision)",
    r"pooling/test_properties\.py::test_indices",
    r"clipping\.py::test_(any_batch|masked_and|half_precision)",
]
# For each implementation: reruns in `make test`, and reruns in `make test-extended`.
RERUNS = {"gpu": (_HARD_CASES, _LONGER), "reference": ([], _PLAIN)}

# Reruns that reach the GPU's split of float32 factors, which the highest precision turns off.
DEFAULT_PRECISION = [r"loops/test_(factoring|libraries|random_models)"]

# Rows of the contract table whose GPU code has derivative rules, branches or loops of its own.
GPU_ROWS = r"lp_pool|avg_pool$|(layer|rms)_norm|softmax_cross|clipped_grad|grad_norm|optim\.sgld"

ON_GPU = [
    *_HARD_CASES,
    r"test_transforms\.py::test_(jit|grad)\[",
    r"pooling/test_edges\.py::test_(max_of|dilated|padding|integers)",
    r"tuning/test_(training_sizes|token_blocks\.py::test_(?!memory)|draws)",
]


def matches(patterns, test_id):
    return any(re.search(pattern, test_id) for pattern in patterns)
