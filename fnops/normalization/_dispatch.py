"""The choice between a normalization's plain formula and its tuned versions."""

import functools
from collections.abc import Callable

from jax import Array

from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._special.moments.axes import MomentAxes
from fnops._tuning.choice import tuned
from fnops._tuning.transforms import unless_differentiated
from fnops.normalization._cpu.standardize import standardize
from fnops.normalization._gpu import rows
from fnops.normalization._params import Params


def dispatch(
    x: Array,
    params: Params,
    where: Array | None,
    *,
    formula: Callable[..., Array],
    fast: Callable[[Array, Params], Array],
) -> Array:
    """Runs `formula` under the "reference" implementation, and `fast` under the others.

    `formula` gets `x` in at least float32, with 0 in its masked entries. It gets `eps` by name, and
    also `scale` and `bias` unless they are None.
    """

    def reference(x: Array, params: Params) -> Array:
        affine = {"scale": params.scale, "bias": params.bias}
        given = {name: value for name, value in affine.items() if value is not None}
        y = formula(masked(where, widen(x)), eps=params.eps, **given)
        return masked(where, y).astype(x.dtype)

    return tuned(reference, cpu=fast, gpu=fast)(x, params)


def fast_layer_norm(
    name: str, x: Array, params: Params, *, over: MomentAxes, center: bool = True
) -> Array:
    """Tuned layer norm, or RMS norm without `center`. A GPU has a version for inference."""
    general = functools.partial(standardize, name, over=over, center=center)
    if not rows.is_supported(x, over):
        return general(x, params)
    gpu = functools.partial(rows.standardize_rows, name, first_axis=over.axes[0], center=center)
    return unless_differentiated(tuned(general, gpu=gpu), general)(x, params)
