"""Values and derivatives against the reference, on windows chosen to reach every path."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings

import fnops
from tests.pooling.strategies import geometries, with_ties
from tests.reference import pooling as reference
from tests.support import assert_close, assert_close_normwise, normal, seeds, value_and_pullback


def geometry(shape, window, strides=None, padding="VALID", **options):
    return shape, {"window": window, "strides": strides, "padding": padding, **options}


GEOMETRIES = {
    "few edges": geometry((2, 7, 6, 2), (3, 2), 2, ((1, 0), (0, 0))),
    "many edges": geometry((2, 5, 6), (3, 3), (1, 2), "SAME", channel_axis=0),
    "gaps and ceil mode": geometry(
        (2, 9, 8), (2, 2), (3, 4), (1, 0), ceil_mode=True, channel_axis=None
    ),
    "dilated": geometry(
        (7, 2, 8), (2, 3), (2, 1), ((1, 0), (2, 1)), dilation=(3, 2), channel_axis=1
    ),
    "three axes": geometry((3, 4, 3, 2), (2, 1, 2), (1, 2, 2), "SAME"),
    "longer than its axis": geometry((3, 4, 2), (8, 2), 1, "SAME"),
    "a pass for each axis": geometry((8, 9, 2), (5, 6), (2, 3), 1),
    "prime and global": geometry((37, 3), (37,), 1),
    "prime and sliding": geometry((90, 3), (31,), 2, 15),
    "blocks of padding": geometry((40, 3), (36,), 3, 30),
    "dilated blocks": geometry((200, 3), (30,), 12, 7, dilation=4),
    "prime and short of the end": geometry((40, 3), (37,), 5),
    "factors of factors": geometry((900, 3), (800,), 50),
}
# test_geometry.py checks how these are cut into passes, so only the extended tests compile them.
EXTENDED = {"dilated blocks", "prime and short of the end", "factors of factors"}


def on_geometries(*names):
    cases = [
        pytest.param(*GEOMETRIES[name], id=name, marks=[pytest.mark.extended] * (name in EXTENDED))
        for name in names or GEOMETRIES
    ]
    return pytest.mark.parametrize(("shape", "options"), cases)


def check_max_pool(shape, options, seeds=range(4)):
    """The maxima, their indices, and both modes of differentiation, from one program."""

    @jax.jit
    def run(x, tangent, cotangent):
        y, push, indices = jax.linearize(
            lambda x: fnops.max_pool_with_indices(x, **options), x, has_aux=True
        )
        return y, indices, push(tangent), *jax.linear_transpose(push, x)(cotangent)

    axes, _ = reference.windows(shape, **options)
    for seed in seeds:
        x, tangent = with_ties(shape, seed), normal(*shape, seed=1)
        expected = reference.max_pool_with_indices(x, **options)
        cotangent = normal(*expected[0].shape)
        y, indices, dy, gradient = run(x, tangent, cotangent)
        assert_close((y, indices), expected, 0)
        assert_close_normwise(gradient, reference.scatter(cotangent, expected[1], shape, axes))
        assert_close(np.vdot(dy, cotangent), np.vdot(gradient, tangent), atol=1e-3)


def check_avg_pool(shape, options):
    x, tangent = normal(*shape), normal(*shape, seed=1)
    expected = reference.avg_pool(x, **options)
    cotangent = normal(*expected.shape, seed=2)
    y, gradient = value_and_pullback(lambda x: fnops.avg_pool(x, **options), x, cotangent)
    assert_close(y, expected, atol=1e-6)
    directional = np.vdot(reference.avg_pool(tangent, **options), cotangent)
    assert_close(np.vdot(gradient, tangent), directional, atol=1e-4)


@on_geometries()
def test_max_pool(shape, options):
    check_max_pool(shape, options)


@on_geometries("many edges", "gaps and ceil mode", "dilated")
def test_the_plain_max_pool(shape, options):
    with fnops.implementation("reference"):
        check_max_pool(shape, options)


@on_geometries("gaps and ceil mode", "dilated")
def test_max_and_min_pool_without_indices(shape, options):
    for seed in range(2):
        x = with_ties(shape, seed)
        assert_close(fnops.max_pool(x, **options), reference.max_pool(x, **options), 0)
        assert_close(fnops.min_pool(x, **options), reference.min_pool(x, **options), 0)


@on_geometries(*(name for name in GEOMETRIES if name not in ("three axes", "prime and global")))
def test_avg_pool(shape, options):
    check_avg_pool(shape, options)


@pytest.mark.also_under("gpu")
@on_geometries("gaps and ceil mode", "dilated")
def test_avg_pool_counting_the_padding(shape, options):
    check_avg_pool(shape, options | {"count_include_pad": True})


@pytest.mark.also_under("gpu", "reference")
@on_geometries("gaps and ceil mode", "longer than its axis")
def test_avg_pool_with_a_divisor(shape, options):
    check_avg_pool(shape, options | {"divisor_override": -3, "count_include_pad": True})


@pytest.mark.extended
@settings(max_examples=settings().max_examples // 2)  # Each example compiles a program.
@given(geometries() | geometries(max_size=70, max_rank=1), seeds)
def test_random_windows(geometry, seed):
    shape, options = geometry
    if seed % 3:
        check_max_pool(shape, options, [seed, seed + 1])
    else:
        check_avg_pool(shape, options)


@pytest.mark.also_under("gpu")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        GEOMETRIES["many edges"],
        geometry((2, 4, 11), (5, 4), 3, (2, 1), ceil_mode=True, channel_axis=None),
    ],
    ids=["many edges", "clipped, in ceil mode"],
)
def test_lp_pool(shape, options):
    @jax.jit
    def run(x, p, cotangent):
        y, pullback = jax.vjp(lambda x: fnops.lp_pool(x, p=p, **options), x)
        return y, *pullback(cotangent)

    def truth(x, p):
        return reference.lp_pool(x, p=p, **options)

    tangent = normal(*shape, seed=1)
    cotangent = normal(*truth(tangent, 2).shape, seed=2)
    for p in 0.5, 1.0, 2.0, 3.5, 100.0:
        for size in 1e-30, 1, 1e30:
            x, step = normal(*shape) * np.float32(size), np.float64(tangent) * size * 1e-7
            y, gradient = run(x, p, cotangent)
            assert_close(y, truth(x, p))
            directional = np.vdot(truth(x + step, p) - truth(x - step, p), cotangent) / 2e-7 / size
            terms = np.asarray(gradient) * tangent
            assert_close(terms.sum(), directional, atol=1e-4 * np.abs(terms).sum())


@pytest.mark.parametrize(
    ("shape", "output_shape", "channel_axis"),
    [((2, 7, 6, 2), (3, 2), -1), ((2, 2, 3, 5), (5, 1), 1)],
)
def test_adaptive_pooling(shape, output_shape, channel_axis):
    options = {"output_shape": output_shape, "channel_axis": channel_axis}

    @jax.jit
    def run(x, cotangent):
        y, pullback = jax.vjp(lambda x: fnops.adaptive_max_pool(x, **options), x)
        return fnops.adaptive_avg_pool(x, **options), y, *pullback(cotangent)

    axes, per_axis = reference.adaptive_windows(shape, **options)
    for seed in range(4):
        x = with_ties(shape, seed)
        indices = reference.pool(lambda v, flat, _: flat[v.argmax(-1)], x, axes, per_axis)
        cotangent = normal(*indices.shape)
        means, maxima, gradient = run(x, cotangent)
        with np.errstate(invalid="ignore"):
            assert_close(means, reference.adaptive_avg_pool(x, **options), atol=1e-6)
        assert_close(maxima, reference.adaptive_max_pool(x, **options), 0)
        assert_close(gradient, reference.scatter(cotangent, indices, shape, axes))


@on_geometries("few edges", "dilated")
def test_max_unpool(shape, options):
    indices = reference.argmax_pool(normal(*shape), **options)
    spatial_shape = [shape[axis] for axis in reference.windows(shape, **options)[0]]
    arguments = normal(*indices.shape), indices, spatial_shape
    axis = options.get("channel_axis", -1)
    expected = reference.max_unpool(*arguments, channel_axis=axis)
    assert_close(fnops.max_unpool(*arguments, channel_axis=axis), expected, 0)
