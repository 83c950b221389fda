"""Layer, RMS, group, instance and local response normalization."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify

import fnops
from tests.reference import normalization as reference
from tests.support import (
    assert_close,
    assert_hard_case,
    mesh,
    normal,
    numerical_gradient,
    saved_bytes,
    seeds,
    value_and_pullback,
)

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=3)
CENTRED = {
    "layer_norm": lambda x: fnops.layer_norm(x),
    "group_norm": lambda x: fnops.group_norm(x, 1, batch_ndims=0),
    "instance_norm": lambda x: fnops.instance_norm(x[:, None], batch_ndims=0)[:, 0],
}


def check(name, shape, seed, data, parameters, **options):
    """Value and gradient, with NaN under a random mask, and some of the parameters left out."""
    x, cotangent = normal(*shape, seed=seed), normal(*shape, seed=seed + 1)
    for i, (key, size) in enumerate(parameters.items()):
        if data.draw(st.booleans()):
            options[key] = normal(*size, seed=i)
    if parameters and data.draw(st.booleans()):
        mask_shape = [data.draw(st.sampled_from([1, n])) for n in shape]
        options["where"] = normal(*mask_shape, seed=seed + 2) > -0.5
        x = np.where(options["where"], x, np.float32(np.nan))
    ours, truth = getattr(fnops, name), getattr(reference, name)
    slopes = numerical_gradient(lambda x: np.vdot(truth(x, **options), cotangent), x)
    results = value_and_pullback(lambda x: ours(x, **options), x, cotangent)
    assert_close(results, (truth(x, **options), slopes), atol=2e-5)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@given(shape=shapes, data=st.data(), seed=seeds)
def test_layer_and_rms_norm(name, shape, data, seed):
    axes = data.draw(st.lists(st.integers(-len(shape), -1), min_size=1, unique=True))
    size = [shape[axis] for axis in sorted(axes)]
    parameters = {"scale": size} | ({"bias": size} if name == "layer_norm" else {})
    check(name, shape, seed, data, parameters, axis=tuple(axes), eps=0.1)


@given(shapes, st.integers(1, 3), st.integers(1, 2), st.data(), seeds)
def test_group_and_instance_norm(shape, groups, width, data, seed):
    batch_ndims = data.draw(st.integers(0, len(shape)))
    axis = data.draw(st.integers(batch_ndims, len(shape)))
    options = {"channel_axis": axis, "batch_ndims": batch_ndims, "eps": 0.1}
    parameters = dict.fromkeys(("scale", "bias"), (groups * width,))
    shape = [*shape[:axis], groups * width, *shape[axis:]]
    if width == 1 and len(shape) > batch_ndims + 1:
        check("instance_norm", shape, seed, data, parameters, **options)
    else:
        check("group_norm", shape, seed, data, parameters, num_groups=groups, **options)


@given(shapes, st.integers(1, 6) | st.just(30), st.data(), seeds)
def test_local_response_norm(shape, size, data, seed):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check("local_response_norm", shape, seed, data, {}, size=size, alpha=2.0, channel_axis=axis)


@pytest.mark.parametrize("name", CENTRED)
def test_data_with_an_offset(name):
    y = CENTRED[name](jnp.array([9999.0, 9999, 10001, 10001]))
    assert_hard_case(y, [-0.999995, -0.999995, 0.999995, 0.999995])
    y = CENTRED[name](jnp.array([99, 99, 101, 102], jnp.bfloat16))
    assert_hard_case(y, [-0.962, -0.962, 0.577, 1.347])


def test_large_inputs_far_from_the_origin():
    x = normal(4, 32, 32, 16) + np.float32(1e5)
    assert_close(fnops.group_norm(x, 4), reference.group_norm(x, 4))
    assert_close(fnops.layer_norm(x, axis=(1, 2, 3)), reference.layer_norm(x, axis=(1, 2, 3)))


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("size", [1e-15, 1e15])
def test_gradients_do_not_depend_on_the_magnitude(name, size):
    x = np.float32([3, 4, 9])
    expected = numerical_gradient(lambda x: getattr(reference, name)(x, eps=0)[0], x)
    gradient = jax.grad(lambda x: getattr(fnops, name)(x, eps=0)[0])(x * np.float32(size))
    assert_close(gradient * size, expected)


def test_groups_may_span_explicit_shards():
    x = normal(2, 3, 8)
    with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
        y = fnops.group_norm(jax.device_put(x, jax.P(None, None, "data")), 2)
    assert_close(y, reference.group_norm(x, 2))


def test_local_response_overflow_is_not_silent():
    assert jnp.isnan(fnops.local_response_norm([3e19, 4e19], 3)).all()


def test_float16_squares_do_not_overflow():
    x = jnp.array([300, 400], jnp.float16)
    assert_hard_case(fnops.rms_norm(x), reference.rms_norm(x))
    assert_hard_case(fnops.local_response_norm(x, 3), reference.local_response_norm(x, 3))


@pytest.mark.parametrize("norm", [fnops.layer_norm, fnops.rms_norm])
def test_a_variance_beyond_float32_is_not_silent(norm):
    error, y = checkify.checkify(norm)(jnp.array([3e20, -3e20]))
    assert jnp.isnan(y).all()
    assert "the variance overflows float32" in error.get()


@pytest.mark.parametrize(
    "norm",
    [
        fnops.layer_norm,
        fnops.rms_norm,
        fnops.instance_norm,
        lambda x: fnops.group_norm(x, 2),
        lambda x: fnops.local_response_norm(x, 3),
    ],
)
def test_an_empty_batch_gives_an_empty_result(norm):
    x = jnp.zeros((0, 3, 4))
    assert norm(x).shape == jax.grad(lambda x: norm(x).sum())(x).shape == x.shape


def test_the_backward_pass_keeps_no_second_copy_of_the_input():
    x, scale = normal(64, 256), normal(256)
    assert saved_bytes(fnops.layer_norm, x, scale, scale) < 1.2 * x.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fnops.layer_norm(x, np.ones(3)), r"^layer_norm: `scale` .* needs \(4,\)"),
        (lambda x: fnops.rms_norm(x, np.ones(4), axis=(1, 2)), r"^rms_norm: .* needs \(3, 4\)"),
        (lambda x: fnops.group_norm(x, 3), r"^group_norm: .* pass one of \[1, 2, 4\]"),
        (lambda x: fnops.group_norm(x, 1, channel_axis=0), "^group_norm: `batch_ndims` is 1"),
        (lambda x: fnops.instance_norm(x[0]), "^instance_norm: .* `batch_ndims=0`"),
        (lambda x: fnops.local_response_norm(x, 0), "^local_response_norm: `size` is 0"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 3, 4)))
