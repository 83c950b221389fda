"""Layer, RMS, group, instance and local response normalization."""

import functools

import jax
import numpy as np
import pytest
from jax.experimental import checkify

import fnops
from tests.reference import normalization as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_hard_case,
    mesh,
    normal,
    numerical_gradient,
    saved_bytes,
    value_and_pullback,
)

pytestmark = pytest.mark.gpu


def check_value_and_gradients(name, shape, params=None, mask_shape=None, **options):
    """`params` gives the shape of each parameter to pass. Masked entries hold NaN."""
    inputs = {key: normal(*size, seed=i) for i, (key, size) in enumerate((params or {}).items(), 3)}
    inputs["x"], cotangent = normal(*shape), normal(*shape, seed=1)
    if mask_shape:
        options["where"] = np.arange(np.prod(mask_shape)).reshape(mask_shape) % 3 != 1
        inputs["x"] = np.where(options["where"], inputs["x"], np.float32(np.nan))
    ours, truth = (functools.partial(getattr(ops, name), **options) for ops in (fnops, reference))

    def true_gradient(key):
        return numerical_gradient(
            lambda value: np.vdot(truth(**inputs | {key: value}), cotangent), inputs[key]
        )

    results = value_and_pullback(lambda inputs: ours(**inputs), inputs, cotangent)
    assert_close(results, (truth(**inputs), {key: true_gradient(key) for key in inputs}), atol=2e-5)


@pytest.mark.also_under("reference")
@pytest.mark.parametrize(
    ("name", "shape", "axis", "params", "mask_shape"),
    [
        ("layer_norm", (3, 4), -1, {"scale": (4,), "bias": (4,)}, None),
        ("layer_norm", (3, 2, 4), (2, -3), {"bias": (3, 4)}, (3, 1, 4)),
        ("layer_norm", (3, 4), 1, {"scale": (4,)}, (3, 1)),  # One example is wholly masked.
        ("rms_norm", (3, 4), -1, {"scale": (4,)}, None),
        ("rms_norm", (3, 2, 4), (0, 1), {}, (3, 2, 4)),
    ],
)
def test_layer_and_rms_norm(name, shape, axis, params, mask_shape):
    check_value_and_gradients(name, shape, params, mask_shape, axis=axis, eps=0.1)


@pytest.mark.parametrize(
    ("name", "axis", "params"),
    [
        ("layer_norm", (1, 2), {"scale": normal(3, 4, seed=1), "bias": normal(3, 4, seed=2)}),
        ("layer_norm", 1, {}),  # This is not the last axis, so it takes the general code.
        ("rms_norm", -1, {"scale": normal(4, seed=1)}),
    ],
)
def test_the_gpus_version_for_inference(name, axis, params):
    x, options = normal(2, 3, 4), {"axis": axis, "eps": 0.1, **params}
    with fnops.implementation("gpu"):
        y = getattr(fnops, name)(x, **options)
    assert_close(y, getattr(reference, name)(x, **options), atol=2e-5)


@pytest.mark.also_under("gpu", "reference")
def test_group_norm():
    params = {"scale": (6,), "bias": (6,)}
    check_value_and_gradients("group_norm", (2, 2, 3, 6), params, num_groups=2, eps=0.1)


@pytest.mark.parametrize(
    ("shape", "params", "mask_shape", "options"),
    [
        ((2, 6, 3), {"scale": (6,)}, (2, 6, 1), {"num_groups": 3, "channel_axis": 1}),
        ((2, 2, 4), {"bias": (4,)}, None, {"num_groups": 2, "batch_ndims": 2}),
        ((4, 3), {"bias": (3,)}, (4, 1), {"batch_ndims": 0}),
    ],
    ids=["masked channels first", "no spatial axes", "instance norm"],
)
def test_other_layouts_of_group_and_instance_norm(shape, params, mask_shape, options):
    name = "group_norm" if "num_groups" in options else "instance_norm"
    check_value_and_gradients(name, shape, params, mask_shape, eps=0.1, **options)


@pytest.mark.parametrize(
    ("shape", "size", "axis"), [((2, 7), 3, -1), ((2, 5, 2, 3), 4, 1), ((3, 2), 30, 0)]
)
def test_local_response_norm(shape, size, axis):
    options = {"size": size, "alpha": 2.0, "beta": 0.6, "k": 1.5, "channel_axis": axis}
    check_value_and_gradients("local_response_norm", shape, **options)


OFFSET_CASES = [
    (np.float32([9999, 9999, 10001, 10001]), [-0.999995, -0.999995, 0.999995, 0.999995]),
    (np.array([99, 99, 101, 102], jax.numpy.bfloat16), [-0.962, -0.962, 0.577, 1.347]),
]


@pytest.mark.also_under("gpu", "reference")
@pytest.mark.parametrize(("x", "expected"), OFFSET_CASES, ids=["float32", "bfloat16"])
def test_data_with_an_offset(x, expected):
    assert_hard_case(fnops.layer_norm(x), expected)
    assert_hard_case(fnops.instance_norm(x[None, :, None]), np.reshape(expected, (1, 4, 1)))


@pytest.mark.also_under("gpu", "reference")
def test_large_inputs_far_from_the_origin():
    x = normal(4, 32, 32, 16) + np.float32(1e5)
    assert_close_normwise(fnops.group_norm(x, 4), reference.group_norm(x, 4))
    expected = reference.layer_norm(x, axis=(1, 2, 3))
    assert_close_normwise(fnops.layer_norm(x, axis=(1, 2, 3)), expected)


@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_gradients_do_not_depend_on_the_magnitude(name):
    x, sizes = np.float32([3, 4, 9]), np.float32([[1e-15], [1e15]])
    expected = numerical_gradient(lambda x: getattr(reference, name)(x, eps=0)[0], x)
    norm = functools.partial(getattr(fnops, name), eps=0)
    _, gradients = value_and_pullback(norm, x * sizes, np.float32([[1, 0, 0]] * 2))
    assert_close(np.asarray(gradients) * sizes, [expected] * 2)


def test_groups_may_span_explicit_shards():
    x = normal(2, 3, 8)
    with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
        y = fnops.group_norm(jax.device_put(x, jax.P(None, None, "data")), 2)
    assert_close_normwise(y, reference.group_norm(x, 2))


@pytest.mark.parametrize("axis", [2, 3])
def test_local_response_norm_keeps_a_later_axis_sharded(axis):
    x, spec = normal(1, 3, 4, 4), jax.P(*("data" if a == axis else None for a in range(4)))
    with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
        sharded = jax.device_put(x, spec)
        norm = jax.jit(lambda x: fnops.local_response_norm(x, 2, alpha=1.0, channel_axis=1))
        compiled = norm.lower(sharded).compile()
    assert "all-gather" not in compiled.as_text()
    assert_close(compiled(sharded), reference.local_response_norm(x, 2, alpha=1.0, channel_axis=1))


def test_local_response_norm_is_not_silent_about_bad_values():
    assert np.isnan(fnops.local_response_norm(np.float32([3e19, 4e19]), 3)).all()
    for negative in {"alpha": -1e-9}, {"k": -1e-9}:
        assert np.isnan(fnops.local_response_norm(np.float32([3, 4]), 3, **negative)).all()


@pytest.mark.also_under("gpu", "reference")
def test_float16_squares_do_not_overflow():
    x = np.float16([300, 400])
    assert_hard_case(fnops.rms_norm(x), reference.rms_norm(x))
    assert_hard_case(fnops.local_response_norm(x, 3), reference.local_response_norm(x, 3))


@pytest.mark.also_under("gpu", "reference")
@pytest.mark.parametrize("norm", [fnops.layer_norm, fnops.rms_norm])
def test_a_variance_beyond_float32_is_not_silent(norm):
    error, y = jax.jit(checkify.checkify(norm))(np.float32([3e20, -3e20]))
    assert np.isnan(y).all()
    assert f"{norm.__name__}: the variance overflows float32" in error.get()


@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize(
    "norm",
    [fnops.layer_norm, lambda x: fnops.group_norm(x, 2), lambda x: fnops.local_response_norm(x, 3)],
    ids=["layer_norm", "group_norm", "local_response_norm"],
)
def test_an_empty_batch_gives_an_empty_result(norm):
    x = np.zeros((0, 3, 4), np.float32)
    y, gradient = value_and_pullback(norm, x, x)
    assert jax.eval_shape(norm, x).shape == y.shape == gradient.shape == x.shape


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
