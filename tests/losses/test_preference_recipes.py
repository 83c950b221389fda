"""The functions of docs/preference-losses.md, read from the page, against the papers' formulas."""

import ast
import functools
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.reference import preferences
from tests.support import (
    assert_close,
    assert_close_normwise,
    float64,
    normal,
    numerical_gradient,
    quick_jit,
)

PAGE = Path(__file__).parents[2] / "docs/preference-losses.md"

HIDDEN, KERNEL = normal(3, 2, 5, 3), normal(3, 7, seed=1)
LABELS = np.random.default_rng(0).integers(7, size=(3, 2, 5))
# Each completion follows a prompt of one token. Most are padded, and one is empty.
WHERE = (np.arange(5) >= 1) & (np.arange(5) < np.array([[5, 4], [3, 5], [1, 4]])[..., None])
REWARDS = np.float32([[2, -1], [0.1, 0.1], [0, 3]])
GRPO_OPTIONS = TEMPERATURE, CLIP, BETA = 0.7, 0.2, 0.3


@functools.cache
def recipes():
    """The page's imports and functions. `test_docs.py` runs the rest."""
    code = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)))
    code.body = [node for node in code.body if isinstance(node, ast.Import | ast.FunctionDef)]
    exec(compile(code, str(PAGE), "exec"), names := {})
    return names


@functools.cache
def differentiated(name):
    """The value, and its sum's gradients for every float argument."""

    def total(*arguments):
        value = recipes()[name](*arguments)
        return value.sum(), value

    def both(*arguments):
        floats = [i for i, x in enumerate(arguments) if x.dtype == "float32" and x.ndim]
        return jax.grad(total, floats, has_aux=True)(*arguments)[::-1]

    return quick_jit(both)


def spoiled(x, filler=np.nan):
    x = x.copy()
    x[~WHERE] = filler
    return x


def near_policy(distance, seed=0, temperature=1.0):
    """Another model's log-probs, with NaN at the masked tokens."""
    log_probs = preferences.token_log_probs(HIDDEN, KERNEL, LABELS, temperature)
    return spoiled(np.float32(log_probs + distance * normal(*LABELS.shape, seed=seed)))


def check(name, *arguments):
    """Only the recipe sees the masked tokens' NaN states and bad labels."""
    value, gradients = differentiated(name)(
        spoiled(HIDDEN), KERNEL, spoiled(LABELS, -100), WHERE, *arguments
    )

    def expected(hidden=HIDDEN, kernel=KERNEL):
        return getattr(preferences, name)(hidden, kernel, LABELS, WHERE, *float64(arguments))

    assert_close(value, expected())
    assert_close_normwise(gradients[0], numerical_gradient(lambda x: expected(x).sum(), HIDDEN))
    assert_close_normwise(
        gradients[1], numerical_gradient(lambda x: expected(kernel=x).sum(), KERNEL)
    )
    assert not np.asarray(gradients[0])[~WHERE].any()
    assert not any(np.any(frozen) for frozen in gradients[2:])


def test_perplexity():
    check("perplexity")


@pytest.mark.parametrize("beta", [0.1, 2.0])
def test_dpo(beta):
    check("dpo_loss", near_policy(1.0), beta)


@pytest.mark.parametrize("margin", [-60, 5])
def test_dpo_with_a_large_margin(margin):
    """The sigmoid itself rounds to 0 at the first, and to 1 at the second."""
    check("dpo_loss", near_policy(0) + np.float32([[-margin], [margin]]), 0.5)


@pytest.mark.parametrize(
    "rewards",
    [
        normal(2, 7),
        1e4 + normal(2, 7),
        1e-20 * normal(2, 7),
        np.float32([[0.1] * 7, [1e6 / 3] * 7]),
    ],
    ids=["plain", "far from 0", "tiny", "equal"],
)
def test_advantages(rewards):
    advantages = quick_jit(recipes()["group_advantages"])(rewards)
    assert_close_normwise(advantages, preferences.group_advantages(rewards))


def test_grpo_on_both_sides_of_both_clips():
    ratios = np.resize(np.float32([0.6, 1.1, 1.5, 0.9]), LABELS.shape)
    old, reference = (
        near_policy(0, 0, TEMPERATURE) - np.log(ratios),
        near_policy(0.5, 4, TEMPERATURE),
    )
    for sign in -1, 1:
        kept = WHERE & (np.sign(preferences.group_advantages(REWARDS)) == sign)[..., None]
        assert set(np.digitize(ratios[kept], [1 - CLIP, 1 + CLIP])) == {0, 1, 2}
    check("grpo_loss", REWARDS, old, reference, *GRPO_OPTIONS)


def test_grpo_on_its_first_step():
    same = near_policy(0, 0, TEMPERATURE)
    check("grpo_loss", REWARDS, same, same, *GRPO_OPTIONS)


def test_grpo_with_a_clipped_ratio_beyond_float32():
    old, reference = near_policy(0.4, 3, TEMPERATURE), near_policy(0.5, 4, TEMPERATURE)
    old[preferences.group_advantages(REWARDS) >= 0] -= 100
    check("grpo_loss", REWARDS, old, reference, *GRPO_OPTIONS)


def test_grpo_keeps_a_tiny_kl():
    """With equal rewards only the KL is left, and `exp(gap) - gap - 1` would give 0 or 1e-7."""
    same = near_policy(0, 0, TEMPERATURE)
    arguments = HIDDEN, KERNEL, LABELS, WHERE, 0 * REWARDS, same, same + 2e-4, *GRPO_OPTIONS
    # The gap holds the rounding of float32 log-probs, which is a few thousandths of it.
    value, _ = differentiated("grpo_loss")(*arguments)
    assert_close(value, preferences.grpo_loss(*arguments), rtol=1e-2)
