"""Every loss treats masks, weights, reductions and mistakes alike."""

import functools

import jax
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType

import fnops
from tests.contracts.rows.losses import BOXES, LOGITS, MATRIX, PROBABILITIES
from tests.reference import losses as reference
from tests.support import assert_close, float64, mesh, normal, numerical_gradient, quick_jit

KERNEL, KEY = normal(5, 7), np.array([0, 7], np.uint32)
CALLS = {
    "sigmoid_cross_entropy": (LOGITS, PROBABILITIES),
    "sigmoid_focal_loss": (LOGITS, PROBABILITIES),
    "hinge_loss": (LOGITS, np.sign(MATRIX)),
    "squared_error": (LOGITS, MATRIX),
    "absolute_error": (LOGITS, MATRIX),
    "log_cosh_loss": (LOGITS, MATRIX),
    "huber_loss": (LOGITS, MATRIX),
    "poisson_loss": (MATRIX, LOGITS**2),
    "reconstruction_loss": (LOGITS, MATRIX),
    "contrastive_loss": (MATRIX**2, PROBABILITIES),
    "triplet_loss": (MATRIX, LOGITS, -LOGITS),
    "nt_xent_loss": (LOGITS, MATRIX),
    "distillation_loss": (LOGITS, MATRIX),
    "dice_loss": (PROBABILITIES, PROBABILITIES[::-1]),
    "box_iou_loss": tuple(BOXES),
    "endpoint_error": (LOGITS, MATRIX),
    "gradient_penalty": (MATRIX, MATRIX),
    "linear_cross_entropy": (MATRIX,),
}
KEEP = np.array([True, False, False, False, True, True, False, True])  # One shard has none.
every = pytest.mark.parametrize("name", CALLS)


def bound(ops, name):
    loss = getattr(ops, name)
    if name == "linear_cross_entropy":
        return lambda x, **k: loss(x, KERNEL, 2, chunk_size=3, **k)
    if name == "gradient_penalty":  # Its critic is not finite at 0.
        return functools.partial(loss, lambda x: (x * x).sum() ** 0.5 * 3 + (x**3).sum(), key=KEY)
    return functools.partial(loss, **{"axis": 1} if name == "dice_loss" else {})


def per_row(name, values):
    rank = bound(reference, name)(*CALLS[name]).ndim
    return values.reshape(-1, *[1] * (rank - 1))


@every
@pytest.mark.extended
def test_masks_weights_and_reductions_on_one_device_and_on_four(name):
    keep, weights = per_row(name, KEEP), per_row(name, 1 + normal(8) ** 2)
    junk = np.resize([np.nan, np.inf, -np.inf], 8).astype("f4")[:, None]
    spoiled = [np.where(KEEP[:, None], x, junk) for x in CALLS[name]]

    def total(inputs, weights, where, **axes):
        options = {"weights": weights, "where": where, "reduction": "Weighted_Mean"}
        return bound(fnops, name)(*inputs, **options, **axes)

    def truth(x):
        inputs = [x, *(y[KEEP] for y in float64(CALLS[name][1:]))]
        inputs = [x, x] if name == "gradient_penalty" else inputs
        return bound(reference, name)(*inputs, weights=weights[KEEP], reduction="weighted_mean")

    sharded = jax.shard_map(
        functools.partial(total, axis_name="data"), mesh=mesh(), in_specs=P("data"), out_specs=P()
    )
    value, gradients = results = quick_jit(jax.value_and_grad(total))(spoiled, weights, keep)
    assert_close(quick_jit(jax.value_and_grad(sharded))(spoiled, weights, keep), results)
    with jax.set_mesh(mesh(kind=AxisType.Explicit)):  # Only the first input is split.
        split = [jax.device_put(spoiled[0], P("data")), *spoiled[1:]]
        assert_close(quick_jit(total)(split, weights, keep), value)

    x = CALLS[name][0][KEEP]
    assert_close(value, truth(float64(x)))
    assert not np.any([gradient[~KEEP] for gradient in gradients])
    gradient = sum(gradients) if name == "gradient_penalty" else gradients[0]
    assert_close(gradient[KEEP], numerical_gradient(truth, x), 1e-4)


@every
def test_mistakes(name):
    loss, inputs = bound(fnops, name), CALLS[name]
    mistakes = {"reduction": "average", "weights": np.ones(3), "where": np.ones((8, 1, 1), bool)}
    for argument, value in mistakes.items():
        with pytest.raises(ValueError, match=f"^{name}: .*`{argument}`.*; (pass|give)"):
            loss(*inputs, **{argument: value})
    if len(inputs) > 1:
        with pytest.raises(ValueError, match=rf"^{name}: .*\(8,\)"):
            loss(*inputs[:-1], inputs[-1][:, 0])


@pytest.mark.parametrize(
    "name", ["reconstruction_loss", "distillation_loss", "box_iou_loss", "gradient_penalty"]
)
def test_an_unknown_kind(name):
    with pytest.raises(ValueError, match=f"^{name}: unknown `kind` 'other'; pass one of"):
        bound(fnops, name)(*CALLS[name], kind="other")
