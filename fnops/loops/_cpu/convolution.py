"""A convolution that stays fast inside the loop over chunks."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array, lax


def in_channels_last(params: Mapping[str, Any], image: Array, kernel: Array) -> Array:
    """The convolution with these `params`, in the layouts NHWC and HWIO.

    XLA's fast kernel takes no others. It converts a convolution to them only outside loops, and
    inside one runs code that is 20 times slower. Every backward convolution has another layout.
    """
    image_spec, kernel_spec, result_spec = params["dimension_numbers"]
    rank = len(image_spec)
    spatial = range(rank - 2)
    channels_last = 0, rank - 1, *(1 + i for i in spatial)

    def order(spec: tuple[int, ...]) -> list[int]:
        return [spec[0], *spec[2:], spec[1]]

    options = {
        **params,
        "dimension_numbers": lax.ConvDimensionNumbers(
            channels_last, (rank - 1, rank - 2, *spatial), channels_last
        ),
    }
    if (sharding := params["out_sharding"]) is not None:
        spec = [(*sharding.spec, *[None] * rank)[axis] for axis in order(result_spec)]
        options["out_sharding"] = sharding.update(spec=jax.P(*spec))
    kernel = kernel.transpose(*kernel_spec[2:], kernel_spec[1], kernel_spec[0])
    result = lax.conv_general_dilated(image.transpose(order(image_spec)), kernel, **options)
    return result.transpose(np.argsort(order(result_spec)).tolist())
