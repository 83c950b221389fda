"""Bijectors over events, splines and a coupling flow, in float32."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.gpu.work import Work, single, work
from fnops import bijectors as fb
from fnops import distributions as fd


def bijectors(shrink: int) -> Iterator[Work]:
    rows = 65536 // shrink
    for b, size in (fb.Ordered(), 64), (fb.Simplex(), 63), (fb.CorrCholesky(), 28):
        name, x = f"{type(b).__name__} and its log-det", single(rows, size)
        yield work(name, lambda x, b=b: (b.forward(x), b.forward_log_det_jacobian(x)), x)

    def forward(x: Array, params: Array) -> tuple[Array, Array]:
        spline = fb.RationalQuadraticSpline(params, -3, 3)
        return spline.forward(x), spline.forward_log_det_jacobian(x)

    def inverse(y: Array, params: Array) -> Array:
        return fb.RationalQuadraticSpline(params, -3, 3).inverse(y)

    def flow(y: Array, weights: Array) -> Array:
        layer = fb.MaskedCoupling(
            np.arange(16) % 2 == 0,
            lambda x: (x @ weights).reshape(16, 25),
            lambda params: fb.RationalQuadraticSpline(params, -3, 3),
        )
        return fd.Transformed(fd.Normal(jnp.zeros(16), 1), layer).log_prob(y)

    x, params = single(rows, 16), single(rows, 16, 25)
    yield work("RationalQuadraticSpline and its log-det", forward, x, params)
    yield work("RationalQuadraticSpline.inverse", inverse, x, params)
    yield work("MaskedCoupling of a spline, log_prob", flow, x, single(16, 400))
