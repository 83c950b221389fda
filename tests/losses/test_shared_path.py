"""Every loss treats masks, weights, reductions and mistakes alike.

A new loss joins `CALLS`, with inputs of eight rows. It needs a function of the same name in
`tests/reference/losses.py`.
"""

import functools

import jax
import numpy as np
import pytest
from jax import P
from jax.sharding import AbstractMesh, AxisType, NamedSharding

import fnops
from tests.contracts.rows.losses import BOXES, LOGITS, MATRIX, PROBABILITIES
from tests.losses.test_elementwise import LOSSES as ELEMENTWISE
from tests.reference import losses as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    float64,
    mesh,
    normal,
    numerical_gradient,
)

KERNEL, KEY = normal(5, 7), np.array([0, 7], np.uint32)
CALLS = {
    "sigmoid_cross_entropy": (LOGITS, PROBABILITIES),
    "sigmoid_focal_loss": (LOGITS, PROBABILITIES),
    "hinge_loss": (LOGITS, np.sign(MATRIX)),
    "squared_error": (LOGITS, MATRIX),
    "absolute_error": (LOGITS, MATRIX),
    "log_cosh_loss": (LOGITS, MATRIX),
    "huber_loss": (LOGITS, MATRIX),
    "smooth_l1_loss": (LOGITS, MATRIX),
    "binary_cross_entropy": (PROBABILITIES, PROBABILITIES[::-1]),
    "gaussian_nll_loss": (LOGITS, 1 + MATRIX**2, MATRIX),
    "kl_loss": (LOGITS, PROBABILITIES),
    "nll_loss": (LOGITS,),
    "softmax_focal_loss": (LOGITS,),
    "tversky_loss": (PROBABILITIES, PROBABILITIES[::-1]),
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
    "linear_distillation_loss": (MATRIX, LOGITS),
}
KEEP = np.array([True, False, False, False, True, True, False, True])  # One shard has none.
every = pytest.mark.parametrize("name", CALLS)


def bound(ops, name):
    loss = getattr(ops, name)
    if name == "linear_cross_entropy":
        return lambda x, **k: loss(x, KERNEL, 2, chunk_size=3, **k)
    if name == "linear_distillation_loss":
        return lambda x, y, **k: loss(x, KERNEL, y, KERNEL[::-1], chunk_size=3, **k)
    if name == "gradient_penalty":  # Its critic is not finite at 0.
        return functools.partial(loss, lambda x: (x * x).sum() ** 0.5 * 3 + (x**3).sum(), key=KEY)
    if name in ("nll_loss", "softmax_focal_loss"):
        return functools.partial(loss, labels=2)
    if name == "gaussian_nll_loss":  # The targets come last, since variances may have other shapes.
        return lambda means, variances, targets, **k: loss(means, targets, variances, **k)
    return functools.partial(loss, **{"axis": 1} if name in ("dice_loss", "tversky_loss") else {})


def masked_arguments(name):
    """The inputs, with NaN or an infinity in each masked row, and the `weights` and `where`."""
    rank = bound(reference, name)(*CALLS[name]).ndim
    weights, where = (x.reshape(-1, *[1] * (rank - 1)) for x in (1 + normal(8) ** 2, KEEP))
    junk = np.resize([np.nan, np.inf, -np.inf], 8).astype("f4")[:, None]
    return [np.where(KEEP[:, None], x, junk) for x in CALLS[name]], weights, where


def weighted_mean(name, inputs, weights, where, axis_name=None):
    options = {"weights": weights, "where": where, "axis_name": axis_name}
    return bound(fnops, name)(*inputs, reduction="Weighted_Mean", **options)


def check_on_four_shards(name, across_shards, differentiate=True):
    """`across_shards` maps a function over four shards of its arguments, along the axis "data"."""
    inputs, weights, where = masked_arguments(name)
    total = across_shards(functools.partial(weighted_mean, name, axis_name="data"))
    program = jax.value_and_grad(total) if differentiate else lambda *x: (total(*x), None)
    value, gradients = jax.device_get(jax.jit(program)(inputs, weights, where))

    def true_total(x):
        others = [x] if name == "gradient_penalty" else [y[KEEP] for y in float64(CALLS[name][1:])]
        return bound(reference, name)(x, *others, weights=weights[KEEP], reduction="weighted_mean")

    x = CALLS[name][0][KEEP]
    assert_close(value, true_total(float64(x)))
    if differentiate:
        assert not np.any([gradient[~KEEP] for gradient in gradients])
        gradient = sum(gradients) if name == "gradient_penalty" else gradients[0]
        assert_close_normwise(gradient[KEEP], numerical_gradient(true_total, x), 1e-4)


@every
def test_where_weights_reduction_and_axis_name(name):
    def under_vmap(function):
        def mapped(*arguments):
            shards = jax.tree.map(lambda x: x.reshape(4, 2, *x.shape[1:]), arguments)
            return jax.vmap(function, axis_name="data")(*shards)[0]

        return mapped

    # `test_elementwise.py` already checks the masked gradients of its losses.
    check_on_four_shards(name, under_vmap, differentiate=name not in ELEMENTWISE)


@pytest.mark.extended
@pytest.mark.parametrize("name", ["sigmoid_cross_entropy", "gradient_penalty"])
def test_the_same_under_shard_map(name):
    check_on_four_shards(name, jax.shard_map(mesh=mesh(), in_specs=P("data"), out_specs=P()))


@every
@pytest.mark.extended
def test_an_explicit_mesh_may_split_only_the_first_input(name):
    """This only traces, which is where Explicit axes refuse a program."""
    (first, *rest), weights, where = masked_arguments(name)
    devices = AbstractMesh((4,), ("data",), (AxisType.Explicit,))
    first = jax.ShapeDtypeStruct(first.shape, "f4", sharding=NamedSharding(devices, P("data")))
    with jax.sharding.use_abstract_mesh(devices):
        total = functools.partial(weighted_mean, name)
        assert jax.eval_shape(total, [first, *rest], weights, where).shape == ()


def assert_refused(name, argument, value):
    loss = functools.partial(bound(fnops, name), **{argument: value})
    with pytest.raises(ValueError, match=f"^{name}: .*`{argument}`.*; (pass|give)"):
        jax.eval_shape(loss, *CALLS[name])


@every
def test_a_mask_or_an_input_of_the_wrong_shape(name):
    assert_refused(name, "where", np.ones((8, 1, 1), bool))
    *inputs, last = CALLS[name]
    if inputs:
        with pytest.raises(ValueError, match=rf"^{name}: .*\(8,\)"):
            bound(fnops, name)(*inputs, last[:, 0])


@pytest.mark.parametrize("name", ["squared_error", "gradient_penalty", "linear_cross_entropy"])
def test_wrong_weights_or_an_unknown_reduction(name):
    """These three reach the shared checks in different ways."""
    assert_refused(name, "weights", np.ones(3))
    assert_refused(name, "reduction", "average")


@pytest.mark.parametrize(
    "name", ["reconstruction_loss", "distillation_loss", "box_iou_loss", "gradient_penalty"]
)
def test_an_unknown_kind(name):
    with pytest.raises(ValueError, match=f"^{name}: unknown `kind` 'other'; pass one of"):
        bound(fnops, name)(*CALLS[name], kind="other")
