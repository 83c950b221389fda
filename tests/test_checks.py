"""`checkify` reports checks on values, and they cost nothing outside it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify

import fnops
from fnops._core.values import nan_unless
from tests.support import mesh, setting

GOOD, BAD = np.float32([1, 2]), np.float32([1, -2])


def total(x):
    return jnp.sin(nan_unless(x > 0, x, "not positive")).sum()


def shard_map(function):
    spec = jax.P("data")
    mapped = jax.shard_map(
        lambda x: function(x)[None], mesh=mesh((2,)), in_specs=spec, out_specs=spec
    )
    return lambda x: mapped(x).sum()


def saves_no_comparison(primitive, *_, **params):
    return primitive.name != "gt"


TRANSFORMS = {
    "jit": jax.jit,
    "grad": lambda f: lambda x: jax.grad(f)(x).sum(),
    "vmap": lambda f: lambda x: jax.vmap(f)(x[None]).sum(),
    "unbatched": lambda f: lambda x: jax.vmap(lambda c: c * f(x))(GOOD).sum(),
    "scan": lambda f: lambda x: lax.map(f, x[None]).sum(),
    "invariant": lambda f: lambda x: lax.map(lambda c: c * f(x), GOOD).sum(),
    "checkpoint": jax.checkpoint,
    "policy": functools.partial(jax.checkpoint, policy=saves_no_comparison),
    "shard_map": shard_map,
}


@pytest.mark.parametrize(
    "names",  # The innermost transform comes first.
    [
        "jit vmap",
        "jit unbatched",
        "scan grad",
        "invariant scan grad",
        "checkpoint grad",
        "policy grad vmap",
        "shard_map",
    ],
)
def test_transforms_keep_the_message_and_add_no_effect(names):
    function = functools.reduce(lambda f, name: TRANSFORMS[name](f), names.split(), total)
    with setting("jax_enable_checks", True):
        assert not jax.make_jaxpr(function)(BAD).effects
        checked = jax.jit(checkify.checkify(function))
        assert "not positive" in checked(BAD)[0].get()
        assert checked(GOOD)[0].get() is None


def test_plain_and_checked_calls_of_one_function_may_alternate():
    gradient = jax.jit(jax.grad(lambda logits: fnops.softmax_cross_entropy(logits, 7)))
    logits = np.zeros(3, "f4")
    for _ in range(2):
        assert "must be ids" in checkify.checkify(gradient)(logits)[0].get()
        assert jax.export.export(gradient)(logits).serialize()  # It would refuse a check's effect.


def test_a_check_is_not_lowered():
    assert "reduce" not in jax.jit(lambda x: nan_unless(x > 0, x, "")).lower(BAD).as_text()


def test_vmap_of_checkify_reports_each_index():
    message = jax.jit(jax.vmap(checkify.checkify(total)))(BAD)[0].get()
    assert "index 1" in message
    assert "index 0" not in message


def test_grad_of_checkify_after_a_check_that_prints_a_float():
    """That float has a tangent. `checkify` then loses the errors inside any `custom_jvp` call."""

    def loss(x):
        checkify.check(x[0] > 0, "the first is {}", x[0])
        return total(x)

    gradient = jax.grad(lambda x: checkify.checkify(loss)(x)[::-1], has_aux=True)
    assert "not positive" in jax.jit(gradient)(BAD)[1].get()


def test_factored_gradients_keep_the_message():
    """They evaluate a jaxpr with its `checkpoint` calls opened, and a check resembles one."""
    clipped = fnops.clipped_grad(lambda w, x: total(x @ w), 1.0)
    checked = jax.jit(checkify.checkify(clipped))
    assert "not positive" in checked(np.ones((30, 30), "f4"), -np.ones((2, 30), "f4"))[0].get()
