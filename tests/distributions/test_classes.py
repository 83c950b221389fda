"""Distributions as pytrees, their shapes and dtypes, and mistakes that show while tracing."""

import dataclasses
import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fnops import distributions as fd
from tests.distributions import families as f
from tests.support import assert_close

KEY = jax.random.key(0)


def everything(d):
    """The result of each method that `d` has."""
    x = d.sample(KEY, (2,))
    results = {"sample": x, "log_prob": d.log_prob(x), "ratio": fd.log_prob_ratio(d, x, d, x[0])}
    calls = {name: getattr(d, name) for name in ("mean", "variance", "mode", "entropy")}
    calls |= {"cdf": lambda: d.cdf(x), "kl": lambda: fd.kl_divergence(d, d)}
    for name, call in calls.items():
        try:
            results[name] = call()
        except NotImplementedError:
            continue
    return results


@pytest.mark.parametrize(
    "form",
    f.with_extended(f.FORMS, lambda form: form.name not in ("Normal", "MultivariateNormalDiag")),
)
def test_shapes_and_dtypes_when_one_parameter_has_a_batch(form):
    (parameters,) = f.parameter_sets(form, 1, (2, 9))
    for name, dtype in zip(parameters, ["bfloat16", "float32", "float16", "float32"], strict=False):
        batched = parameters | {
            name: np.broadcast_to(parameters[name], (5, 1, *np.shape(parameters[name])))
        }
        arrays = {key: np.asarray(value, jnp.dtype(dtype)) for key, value in batched.items()}
        d = jax.eval_shape(form.cls, **arrays)
        with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
            results = jax.eval_shape(everything, d)
        assert d.batch_shape == (5, 1)
        for key, result in results.items():
            lead = (2,) * (key in ("sample", "log_prob", "ratio", "cdf"))
            event = d.event_shape * (key in ("sample", "mean", "variance", "mode"))
            assert result.shape == (*lead, 5, 1, *event), key
            is_count = form.is_discrete and key in ("sample", "mode")
            assert result.dtype == (jnp.int32 if is_count else jnp.float32), key


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_a_family_is_a_pytree_with_the_parameters_of_its_function(form):
    d = form.cls(**f.stacked(f.parameter_sets(form, 3, (2, 9))))
    assert ["x", *inspect.signature(form.cls).parameters] == list(
        inspect.signature(form.function).parameters
    )
    for copy in pickle.loads(pickle.dumps(d)), jax.tree.map(np.asarray, d):
        assert type(copy) is form.cls
        assert copy.batch_shape == (3,)
        assert_close(jax.tree.leaves(copy), jax.tree.leaves(d), 0)


@pytest.mark.parametrize(
    "name", ["Normal", "Bernoulli logits", "Categorical probs", "MultivariateNormalTriL"]
)
def test_in_and_out_of_transforms(name):
    form = f.BY_NAME[name]
    d = form.cls(**f.stacked(f.parameter_sets(form, 3, (2, 9))))
    scanned = jax.jit(lambda d: jax.lax.scan(lambda _, d: (None, d), None, d)[1])(d)
    for copy in jax.vmap(lambda d: d)(d), scanned:
        assert type(copy) is form.cls
        assert_close(jax.tree.leaves(copy), jax.tree.leaves(d), 0)
    abstract = jax.eval_shape(lambda: d)
    assert abstract.batch_shape == (3,)
    x = np.zeros((3, *d.event_shape), np.float32)
    assert jax.eval_shape(jax.vmap(form.cls.log_prob), abstract, x).shape == (3,)


def test_frozen_with_named_leaves():
    d = fd.Normal(0, [1, 2])
    with pytest.raises(dataclasses.FrozenInstanceError):
        d.loc = 1.0
    assert dataclasses.replace(d, loc=3).mean().tolist() == [3, 3]
    assert_close(jax.jit(jax.grad(lambda d: d.log_prob(1).sum()))(d).loc, [1.25])
    assert repr(d).startswith("Normal(loc=")


def test_python_numbers_follow_the_value_and_keys_may_be_legacy():
    with jax.enable_x64(True):
        assert (
            jax.eval_shape(fd.Gamma(2, 0.1).log_prob, np.ones(2, np.float32)).dtype == jnp.float32
        )
        assert jax.eval_shape(fd.Poisson(0.1).log_prob, 2).dtype == jnp.float64
    assert_close(fd.Normal(0, 1).sample(jax.random.PRNGKey(0), [2]), fd.Normal(0, 1).sample(KEY, 2))
    empty = jax.eval_shape(lambda: fd.Poisson(3).sample(jax.random.key(0, impl="rbg"), (0, 2)))
    assert empty.shape == (0, 2)


MISTAKES = [
    (lambda: fd.Bernoulli(), ValueError, "Bernoulli: got neither of `logits` and `probs`"),
    (lambda: fd.Binomial(3, logits=0, probs=1), ValueError, "Binomial: got both"),
    (lambda: fd.categorical_log_prob(0), ValueError, "categorical_log_prob: got neither"),
    (lambda: fd.Categorical(logits=0.0), ValueError, "Categorical: `logits` has shape .*last axis"),
    (lambda: fd.Normal([0, 0], [1, 1, 1]), ValueError, r"Normal: .*`loc` \(2,\), `scale` \(3,\)"),
    (
        lambda: fd.Normal(0, [1, 1]).log_prob([1, 2, 3]),
        ValueError,
        r"normal_log_prob: .*`x` \(3,\)",
    ),
    (lambda: fd.Normal(0, [1, 1]).cdf([1, 2, 3]), ValueError, r"Normal.cdf: .*`x` \(3,\)"),
    (
        lambda: fd.OrderedLogistic(0, 1),
        ValueError,
        "OrderedLogistic: `cutpoints` .*one entry fewer",
    ),
    (lambda: fd.NegativeBinomial2([1, 2], [1] * 3), ValueError, r"Binomial2: .*`mean` \(2,\)"),
    (lambda: fd.Normal(None, 1), TypeError, "Normal: `loc` is None"),
    (lambda: fd.Normal(1j, 1), TypeError, "Normal: `loc` must be real"),
    (lambda: fd.Normal(0, 1).log_prob(None), TypeError, "normal_log_prob: `x`"),
    (lambda: fd.Normal(0, 1).sample(0), TypeError, "Normal.sample: `key`"),
    (lambda: fd.Normal(0, 1).sample(KEY, 2.0), TypeError, "Normal.sample: `sample_shape`"),
    (
        lambda: fd.Dirichlet([1, 1]).log_prob([1.0]),
        ValueError,
        r"dirichlet_log_prob: .*event has shape \(2,\)",
    ),
    (
        lambda: fd.Multinomial(1, probs=[1, 1]).log_prob(1),
        ValueError,
        "multinomial_log_prob: .*event",
    ),
    (lambda: fd.MultivariateNormalDiag(0, 1), ValueError, "MultivariateNormalDiag: .*scalars"),
    (
        lambda: fd.MultivariateNormalDiag([0, 0], 1).log_prob([[1], [2]]),
        ValueError,
        "event has shape",
    ),
    (
        lambda: fd.MultivariateNormalTriL([0, 0], np.eye(3)),
        ValueError,
        r"TriL: `loc` has shape \(2,\)",
    ),
    (
        lambda: fd.log_prob_ratio(1.0, 0, fd.Normal(0, 1), 0),
        TypeError,
        "log_prob_ratio: `p` is a float",
    ),
    (
        lambda: fd.log_prob_ratio(fd.Poisson(1), [1, 2], fd.Poisson(1), [1, 2, 3]),
        ValueError,
        "log_prob_ratio: .*`y`",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
