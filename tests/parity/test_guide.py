"""The porting guide's lines, read from the page, against recordings of PyTorch."""

import ast
import re

import jax
import jax.numpy as jnp
import optax
import pytest

import fnops
from tests.parity import guide
from tests.parity.fixtures import cotangent, load
from tests.support import assert_close, assert_close_normwise, quick_jit

(TORCH,) = load("torch_guide")
MODULES = {"jax": jax, "jnp": jnp, "optax": optax, "relu": jax.nn.relu, "one_hot": jax.nn.one_hot}
ARRAYS = guide.DIFFERENTIATED | guide.FIXED


def evaluate(code, arrays):
    expression, *assignments = code
    names = vars(fnops) | MODULES | guide.NUMBERS | arrays
    with jax.numpy_rank_promotion("allow"):  # This is JAX's default, and so the reader's.
        exec("\n".join(assignments), names)
        return eval(expression, names)


def unreduced(code):
    """Takes the mean off a line, in the way that the guide says."""
    expression = re.sub(r', reduction="\w*mean"|\.mean\(\)$', "", code[0])
    return [expression.replace(" / jnp.maximum(text_lengths, 1)", ""), *code[1:]]


@pytest.mark.parametrize("loss", TORCH["losses"])
def test_every_loss_has_a_line_for_every_option(loss):
    calls = [ast.parse(call).body[0].value for call in guide.LINES if call.startswith(f"F.{loss}(")]
    assert calls
    assert {keyword.arg for call in calls for keyword in call.keywords} >= {*TORCH["losses"][loss]}


def test_the_recording_is_of_these_lines():
    """If this fails, run `record_torch_guide`."""
    assert guide.LINES.keys() == TORCH["lines"].keys()
    assert {call for call, *_ in guide.DIFFERENCES} == TORCH["differences"].keys()


@pytest.mark.extended
@pytest.mark.parametrize("call", guide.LINES)
def test_values_and_gradients(call):
    code, theirs = guide.LINES[call], TORCH["lines"][call]

    def run(moved, arrays):
        value, pullback = jax.vjp(lambda moved: evaluate(code, arrays | moved), moved)
        losses = None if theirs["unreduced"] is None else evaluate(unreduced(code), arrays)
        return value, *pullback(cotangent(value.shape)), losses

    value, gradients, losses = quick_jit(run)(guide.differentiated_in(call), ARRAYS)
    assert_close(value, theirs["value"])
    # Gradients are sums of either sign, and PyTorch loses digits of its smallest losses.
    assert_close_normwise(gradients, theirs["gradients"])
    assert_close_normwise([losses], [theirs["unreduced"]])


@pytest.mark.extended
@pytest.mark.parametrize(("call", "theirs", "code", "ours"), guide.DIFFERENCES)
def test_differences(call, theirs, code, ours):
    assert_close(TORCH["differences"][call], float(theirs))
    assert_close(quick_jit(lambda arrays: evaluate([code], arrays).sum())(ARRAYS), float(ours))
