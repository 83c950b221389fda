"""Losses on embeddings, regions and flows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

import fnops
from tests.losses.support import checked_derivatives, has_finite_derivatives
from tests.reference import losses as reference
from tests.reference import norms
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_hard_case,
    assert_precise,
    float64,
    normal,
    numerical_gradient,
    of_any_size,
    seeds,
    value_and_pullback,
)


@jax.jit
def length_losses(a, b):
    l2, l1 = (
        functools.partial(fnops.reconstruction_loss, kind=k, batch_ndims=0) for k in ("l2", "l1")
    )
    losses = fnops.endpoint_error, l2, l1, lambda a, b: fnops.triplet_loss(b, a, b, margin=0)
    return [jax.vmap(jax.value_and_grad(loss))(a, b) for loss in losses]


@given(seed=seeds)
def test_lengths_at_any_magnitude(seed):
    a, b = (of_any_size(16, 2, seed=seed + i) for i in (0, 1))
    b[:2] = a[:2]
    results = length_losses(a, b)
    error = float64(a) - float64(b)
    for (value, gradient), order in zip(results, (2, 2, 1, 2), strict=True):
        assert_precise(value, norms.norm(error, order, axis=1))
        assert_precise(gradient, norms.normalize(error) if order == 2 else np.sign(error))


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.extended)])
def test_equal_points_and_empty_regions_have_finite_derivatives(order):
    def total(x):
        # Both kinds add their penalty to the plain "iou".
        losses = [fnops.box_iou_loss(x, x * 1, kind=kind) for kind in ("giou", "diou")]
        losses += [
            fnops.triplet_loss(x, 0, 0),
            fnops.endpoint_error(x, 0),
            fnops.nt_xent_loss(x, x),
            fnops.tversky_loss(x, 0, axis=1, smooth=0),
        ]
        return sum(losses) + fnops.dice_loss(x, 0, axis=1, smooth=0)

    if order == 2:
        assert has_finite_derivatives(total, np.zeros((2, 4)))
    else:
        assert np.isfinite(jax.jit(jax.grad(lambda x: total(x).sum()))(np.zeros((2, 4)))).all()


def test_two_empty_masks_cost_nothing():
    assert fnops.dice_loss(np.zeros(3), 0, axis=None, smooth=0).item() == 0


tversky = checked_derivatives(functools.partial(fnops.tversky_loss, axis=1))
TVERSKY = {"alpha": 0.3, "beta": 0.7, "smooth": 0.0}


@given(seed=seeds)
def test_tversky(seed):
    rng = np.random.default_rng(seed)
    p, t = rng.random((2, 2, 4), "f4")
    options = dict(zip(TVERSKY, rng.random(3).tolist(), strict=True))
    error, values, _, gradient = tversky(p, t, **options)
    truth = functools.partial(reference.tversky_loss, axis=1, **options)
    assert error is None
    assert_close(values, truth(p, t))
    assert_close_normwise(gradient, numerical_gradient(lambda p: truth(p, t).sum(), p))
    dice = reference.dice_loss(p, t, axis=1, smooth=2 * options["smooth"])
    assert_close(tversky(p, t, **options | {"alpha": 0.5, "beta": 0.5})[1], dice)


def test_tversky_of_nearly_perfect_and_of_empty_masks():
    p, t = np.float32([[[1, 1, 1e-20, 0], [0] * 4], [[1, 1, 0, 0], [0] * 4]])
    _, values, _, gradient = tversky(p, t, **TVERSKY)
    assert_hard_case(values, [1.5e-21, 0])
    assert_hard_case(gradient, [[-0.35, -0.35, 0.15, 0.15], [0] * 4])


@pytest.mark.parametrize("argument", ["targets", *TVERSKY])
def test_tversky_of_a_bad_value(argument):
    p, is_option = np.full((2, 4), 0.5, "f4"), argument in TVERSKY
    t = p if is_option else p * np.float32([[1], [255]])
    error, *results = tversky(p, t, **TVERSKY | ({argument: -1.0} if is_option else {}))
    assert error.startswith("tversky_loss")
    assert f"`{argument}`" in error
    assert [np.isnan(x).reshape(2, -1).all(1).tolist() for x in results] == [[is_option, True]] * 3


@given(seed=seeds)
def test_nt_xent_at_any_magnitude(seed):
    a, b = (of_any_size(6, 4, seed=seed + i) for i in (0, 1))
    assert_precise(fnops.nt_xent_loss(a, b), reference.nt_xent_loss(a, b))


def test_nt_xent_when_confident_alone_or_wholly_masked():
    loss = functools.partial(fnops.nt_xent_loss, np.eye(2), np.eye(2))
    assert_hard_case(loss(temperature=0.02), [2 * np.exp(-50)] * 2)
    assert np.isnan(loss(temperature=-1.0)).all()
    assert fnops.nt_xent_loss(np.float32([[1, 2]]), np.float32([[3, -1]])).item() == 0
    results = value_and_pullback(
        lambda a: fnops.nt_xent_loss(a, a, where=False, reduction="mean"), normal(3, 2), 1
    )
    assert_close(results, (0, np.zeros((3, 2))))


@functools.cache
def box_losses(kind):
    return jax.jit(jax.vmap(jax.value_and_grad(functools.partial(fnops.box_iou_loss, kind=kind))))


@pytest.mark.parametrize("kind", ["iou", "giou", "diou"])
@given(seed=seeds)
def test_boxes_in_any_unit_and_nearly_equal(kind, seed):
    rng = np.random.default_rng(seed)
    low, size = rng.normal(size=(2, 12, 2)), rng.uniform(0.1, 2, (2, 12, 2))
    a, b = np.concatenate([low, low + size], -1)
    b[:4] = a[:4] + rng.choice([-1, 1], (4, 4)) * rng.uniform(1e-5, 1e-4, (4, 4))
    (a, b), unit = np.float32([a, b]), np.float32(2.0 ** rng.integers(-100, 100))
    losses, gradients = box_losses(kind)(a * unit, b * unit)
    assert_precise(losses, reference.box_iou_loss(a, b, kind=kind))
    expected = numerical_gradient(lambda a: reference.box_iou_loss(a, b, kind=kind).sum(), a, 1e-7)
    assert_close_normwise(float64(gradients) * unit, expected, 1e-4)


def test_boxes_that_share_edges_are_inside_out_or_have_no_area():
    a = np.float32([[0, 0, 2, 2], [0, 0, 2, 2], [2, 0, 0, 2], [1, 1, 1, 1]])
    b = np.float32([[0, 0, 2, 2], [0, 0, 3, 1], [0, 0, 2, 2], [1, 1, 1, 1]])
    # Twelve boxes reuse the program of the test above.
    losses, gradients = jax.device_get(box_losses("giou")(np.tile(a, (3, 1)), np.tile(b, (3, 1))))
    assert (losses[0], losses[3]) == (0, 1)
    expected = numerical_gradient(lambda a: reference.box_iou_loss(a, b[:2]).sum(), a[:2])
    assert_close_normwise(gradients[:2], expected, 1e-4)
    assert np.isnan(losses[2])
    assert np.isnan(gradients[2]).all()


@pytest.mark.parametrize("smooth", [0.0, 1.0])
@given(seed=seeds)
def test_dice_from_nearly_empty_to_nearly_perfect(smooth, seed):
    rng = np.random.default_rng(seed)
    t = (rng.random((8, 20)) < 0.5) | (np.arange(20) == 0)
    small = rng.random((8, 20)) * 10 ** rng.uniform(-7, 0, (8, 1))
    p = np.where(np.arange(8)[:, None] < 4, abs(t - small), small * 1e-23).astype("f4")
    losses, gradients = dice_and_gradients(p, t, smooth)
    assert_precise(losses, reference.dice_loss(p, t, axis=1, smooth=smooth))
    total = (float64(p) + t).sum(1, keepdims=True) + smooth
    overlap = 2 * (float64(p) * t).sum(1, keepdims=True) + smooth
    assert_precise(gradients, (overlap / total - 2 * t) / total)


@jax.jit
def dice_and_gradients(p, t, smooth):
    loss = functools.partial(fnops.dice_loss, axis=0, smooth=smooth)
    return jax.vmap(jax.value_and_grad(loss))(p, t)


def test_multiscale_loss_resizes_down_up_and_unevenly():
    target = normal(2, 9, 12, 2)
    flows = [normal(2, *size, 2) for size in ((9, 12), (4, 3), (1, 5), (11, 24))]
    weights = [0.3, 0.2, 0.1, 0.05]
    expected = reference.multiscale_endpoint_loss(flows, float64(target), weights)
    assert_close(fnops.multiscale_endpoint_loss(flows, target, weights), expected)


def test_outliers():
    flow = np.float32([[3, 0], [3.1, 0], [104, 0], [106, 0], [np.nan, 0]])
    target = np.float32([[0, 0], [0, 0], [100, 0], [100, 0], [0, 0]])
    rates = [fnops.flow_outlier_rate(flow, target, where=np.arange(5) < n) for n in (4, 0, 5)]
    assert_close(rates, [0.5, 0, np.nan])


def test_multilevel_loss_without_positives():
    @jax.jit
    def total(normalizer):
        return fnops.multilevel_loss(
            fnops.squared_error, {"p3": np.ones(2)}, {"p3": 0}, normalizer=normalizer
        )

    assert_close([total(0), total(-1)], [0, np.nan])


def test_masks_of_255_and_negatives_at_infinity():
    assert np.isnan(fnops.dice_loss(np.float32([0.9, 0.1]), np.uint8([255, 0]), axis=0))
    gradient = jax.jit(jax.grad(fnops.triplet_loss))(*np.float32([[0, 0], [1, 1], [np.inf, 0]]))
    assert_close(gradient, [0, 0])


def test_negatives_from_nested_vmap_axes():
    a, b = normal(2, 3, 2, 4), normal(2, 3, 2, 4, seed=1)
    loss = functools.partial(fnops.nt_xent_loss, axis_name=("i", "j"))
    losses = np.asarray(jax.jit(jax.vmap(jax.vmap(loss, axis_name="j"), axis_name="i"))(a, b))
    assert_close(losses.ravel(), reference.nt_xent_loss(a.reshape(12, 4), b.reshape(12, 4)))


FLOW = np.ones((2, 4, 4, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: fnops.box_iou_loss(np.ones(5), np.ones(5)),
            r"box_iou_loss: `boxes` has shape \(5,\)",
        ),
        (lambda: fnops.triplet_loss(1, 1, 1), r"triplet_loss: `anchors` has shape \(\)"),
        (
            lambda: fnops.reconstruction_loss(FLOW, 0, batch_ndims=5),
            "reconstruction_loss: `batch_ndims` is 5",
        ),
        (
            lambda: fnops.sigmoid_cross_entropy(FLOW, 0, pos_weight=np.ones(4)),
            "sigmoid_cross_entropy: `pos_weight`",
        ),
        (
            lambda: fnops.multiscale_endpoint_loss([FLOW], FLOW, [1, 2]),
            "multiscale_endpoint_loss: `level_weights`",
        ),
        (
            lambda: fnops.multiscale_endpoint_loss([FLOW[:1]], FLOW, [1]),
            r"multiscale_endpoint_loss: `flows\[0\]`",
        ),
        (
            lambda: fnops.multilevel_loss(jnp.add, {3: 1}, {4: 1}),
            r"multilevel_loss: `outputs` has the levels \[3\]",
        ),
        (lambda: fnops.multilevel_loss(jnp.add, [1], [1]), "multilevel_loss: `outputs` is a list"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=f"^{message}"):
        call()
