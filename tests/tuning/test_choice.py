import runpy

import jax
import jax.numpy as jnp
import pytest

import fnops
from fnops._core import config
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._tuning.choice import tuned
from tests.compat.faults import cpu_temporary_bytes

NUMBERS = {"reference": 1, "cpu": 2, "gpu": 3}
times = tuned(lambda x: x * 1, cpu=lambda x: x * 2, gpu=lambda x: x * 3)


def test_one_jitted_function_follows_the_choice():
    jitted = jax.jit(times)
    for name in [*NUMBERS, *NUMBERS]:
        with fnops.implementation(name):
            assert jitted(1) == NUMBERS[name]


def test_choices_nest_and_end():
    with fnops.implementation(" GPU "):
        with pytest.raises(ZeroDivisionError), fnops.implementation("reference"):
            times(1) / 0
        assert times(1) == 3


@pytest.mark.parametrize(("platform", "number"), [("cpu", 2), ("cuda", 3), ("rocm", 3), ("tpu", 3)])
def test_auto_follows_the_platform_being_compiled_for(platform, number):
    with fnops.implementation("auto"):
        text = jax.jit(times).trace(1.0).lower(lowering_platforms=(platform,)).as_text()
    assert [n for n in (2, 3) if f"dense<{n}.0" in text] == [number]


def test_a_derivative_rule_keeps_the_choice_of_its_call():
    identity = custom_jvp(lambda x: x)
    identity.defjvp(lambda primals, tangents: (*primals, times(*tangents)))

    @jax.jit
    def chosen_inside(x):
        with fnops.implementation("gpu"):
            return identity(x)

    with fnops.implementation("reference"):
        assert jax.grad(chosen_inside)(jnp.ones(())) == 3


@pytest.mark.parametrize("name", ["tpu", "", None])
def test_an_unknown_name_lists_the_four(name):
    with pytest.raises(ValueError, match="one of 'auto', 'reference', 'cpu', 'gpu'"):
        fnops.implementation(name)


def test_the_environment_sets_the_default(monkeypatch):
    # A second real setting would stay in jit's cache key for the rest of the process.
    monkeypatch.setattr(jax, "make_user_context", lambda default: default)

    def default_with(value):
        monkeypatch.setenv("FNOPS_IMPLEMENTATION", value)
        return runpy.run_path(config.__file__)["IMPLEMENTATION"]

    assert default_with("gpu") == "gpu"
    assert default_with("") == "auto"
    with pytest.raises(ValueError, match="FNOPS_IMPLEMENTATION is 'cuda'; pass"):
        default_with("cuda")


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, w: fnops.linear_cross_entropy(x, w, 3, reduction="mean"),
        lambda x, w: fnops.softmax_cross_entropy(x * w[:, 0][None], 3),
        lambda x, w: fnops.lp_pool(x * w[:, 0][None], (5,), 1),
        lambda x, w: fnops.distributions.Gamma(w[:, 0], 1.0).cdf(x),
    ],
    ids=["head", "softmax", "lp_pool", "cdf"],
)
@pytest.mark.extended
def test_auto_saves_no_more_for_the_backward_pass_of_a_scan(loss):
    """Only the compiled program shows this, since XLA removes the other platforms' residuals."""

    def total(xs, w):
        return jax.lax.map(lambda x: loss(x, w).sum(), xs).sum()

    def temporary_bytes(name):
        with fnops.implementation(name):
            return cpu_temporary_bytes(jax.grad(total, (0, 1)), (32, 2048, 64), (64, 50000))

    assert temporary_bytes("auto") <= 1.02 * temporary_bytes("cpu")
