"""Where the plain call differs from another library, and what the porting guide says to write."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fnops
import optim
from tests.optim.support import run
from tests.parity.fixtures import cotangent, data, load
from tests.support import assert_close, assert_close_normwise, value_and_pullback

pytestmark = pytest.mark.extended

TIMM, TORCH = (
    {case["name"]: case for case in load(name)} for name in ("timm_lars", "torch_differences")
)


def with_gradient(function, x):
    return value_and_pullback(function, x, cotangent(jax.eval_shape(function, x).shape))


def assert_differs(actual, expected):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_close(actual, expected, 1e-3)


def like_timm(rate, options, **changes):
    decayed = optim.exclude("bias") if options["weight_decay"] else False
    arguments = {name: options[name] for name in ("momentum", "weight_decay", "nesterov", "eps")}
    arguments |= {
        "trust_coefficient": options["trust_coeff"],
        "weight_decay_mask": decayed,
        "trust_ratio_mask": options["always_adapt"] or decayed,
    }
    return optim.lars(rate, variant="paper", **(arguments | changes))


def end_of(optimizer, case):
    return run(optimizer, case["start"], case["gradients"])[0]


def schedule_of(case):
    return lambda step: jnp.array(case["rates"])[step]


def test_timm_lars_has_other_defaults():
    case = TIMM["defaults"]
    assert (case["options"]["momentum"], case["options"]["eps"]) == (0, 1e-8)
    assert_close(end_of(optax.sgd(0.5), case), case["end"])


@pytest.mark.parametrize("name", ["defaults", "no decay", "always adapt", "decay"])
def test_timm_lars_at_a_constant_rate(name):
    case = TIMM[name]
    assert_close(end_of(like_timm(0.5, case["options"]), case), case["end"])


@pytest.mark.parametrize("name", ["no decay", "decay"])
def test_timm_lars_gives_no_trust_ratio_to_a_group_without_decay(name):
    case = TIMM[name]
    everywhere = like_timm(0.5, case["options"], trust_ratio_mask=True)
    assert_differs(end_of(everywhere, case), case["end"])


@pytest.mark.parametrize("name", ["schedule", "nesterov"])
def test_timm_lars_applies_the_rate_after_the_momentum(name):
    case = TIMM[name]
    after = optax.chain(like_timm(1.0, case["options"]), optax.scale_by_schedule(schedule_of(case)))
    assert_close(end_of(after, case), case["end"])
    assert_differs(end_of(like_timm(schedule_of(case), case["options"]), case), case["end"])


def test_keras_dice_costs_1_where_both_masks_are_empty():
    (case,) = load("keras_dice")
    p, y = case["probabilities"], case["targets"]

    def plain(p):
        return fnops.dice_loss(p, y, axis=1, smooth=0.0)

    assert_close(plain(p), [0, *case["losses"][1:]])
    ported = with_gradient(lambda p: jnp.where((p + y).any(1), plain(p), 1), p)
    assert_close(ported, (case["losses"], case["gradient"]))


@pytest.mark.parametrize(("name", "keyword"), [("lamb", "mask"), ("lars", "weight_decay_mask")])
def test_a_mask_of_none_in_optax_is_true_here(name, keyword):
    params = {"kernel": data(3, 2), "bias": data(2, seed=1)}
    gradients = {key: data(4, *w.shape, seed=2) for key, w in params.items()}

    def ours(**mask):
        optimizer = getattr(optim, name)(0.5, weight_decay=0.5, **mask)
        return run(optimizer, params, gradients)[0]

    theirs = getattr(optax, name)(0.5, weight_decay=0.5, **{keyword: None})
    expected = run(theirs, params, gradients)[0]
    for result in ours(weight_decay_mask=True), ours():
        assert_close_normwise(result, expected)  # Each weight is a sum of steps of either sign.
    with pytest.raises((ValueError, TypeError), match=f"^{name}: `weight_decay_mask`"):
        ours(weight_decay_mask=None)


def spectral_norm_like(name, weight, vector, steps=1):
    if name == "parametrization":
        return fnops.spectral_norm(weight, vector, steps=steps)
    normalized, vector = fnops.spectral_norm(weight.T, vector, steps=steps)
    return normalized.T, vector


@pytest.mark.parametrize(("name", "carried"), [("hook", "u"), ("parametrization", "v")])
def test_torch_spectral_norm_in_training(name, carried):
    calls = TORCH[name]["training"]
    vector = calls[0][carried]
    for call in calls:
        ours = with_gradient(lambda w, x=vector: spectral_norm_like(name, w, x)[0], call["weight"])
        assert_close(ours, (call["output"], call["gradient"]))
        vector = spectral_norm_like(name, call["weight"], vector)[1]
    assert_close(vector, TORCH[name]["evaluation"][carried])


@pytest.mark.parametrize("name", ["hook", "parametrization"])
def test_torch_spectral_norm_in_evaluation_uses_both_stored_vectors(name):
    call = TORCH[name]["evaluation"]
    weight, u, v = call["weight"], call["u"], call["v"]
    ported = with_gradient(lambda weight: weight / (u @ weight @ v), weight)
    assert_close(ported, (call["output"], call["gradient"]))
    from_u, from_v = (
        spectral_norm_like(kind, weight, vector, steps=0)[0]
        for kind, vector in (("hook", u), ("parametrization", v))
    )
    for ours in from_u, from_v:
        assert_differs(ours, call["output"])
        assert np.all(np.abs(ours) < np.abs(call["output"]))


def test_torch_max_unpool_gives_the_gradient_to_overwritten_values_too():
    case = TORCH["repeated"]
    output, gradient = with_gradient(
        lambda y: fnops.max_unpool(y, **case["options"], channel_axis=1), case["inputs"][0]
    )
    assert_close(output, case["outputs"][0], 0)
    theirs = case["gradients"][0]
    assert_close(theirs, cotangent(output.shape)[..., [1, 1, 3, 1]], 0)
    assert_close(gradient, theirs * [0, 0, 1, 1], 0)


def test_torch_counts_a_maximum_once_for_each_window_that_chose_it():
    case = TORCH["overlapping"]
    (x,) = case["inputs"]

    def pool(x):
        return fnops.max_pool_with_indices(x, (3, 3), 2, 1, channel_axis=1)

    output, gradient = with_gradient(
        lambda x: fnops.max_unpool(*pool(x), x.shape[2:], channel_axis=1), x
    )
    windows = np.asarray(jax.jit(jax.grad(lambda x: pool(x)[0].sum()))(x))
    assert windows.max() > 1
    assert_close(output, case["outputs"][0], 0)
    assert_close(gradient, (windows > 0) * cotangent(x.shape), 0)
    assert_close(windows * np.asarray(gradient), case["gradients"][0], 0)
