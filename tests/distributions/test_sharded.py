"""Models split over mesh axes give what they give on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding
from scipy import stats

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions.test_classes import everything
from tests.support import (
    assert_close,
    assert_close_normwise,
    float64,
    mesh,
    normal,
    numerical_gradient,
)

KEY = jax.random.key(0)
SPECS = {"scale": P(), "rows": P("i"), "columns": P("j"), "cells": P("i", "j")}
VALUES = {
    "scale": np.float32(1.5),
    "rows": np.exp(normal(4)),
    "columns": normal(6),
    "cells": normal(4, 6),
}
NEARBY = jax.tree.map(lambda x: x * np.float32(1.001), VALUES)


def model():
    """One shard's piece of a model on a 2 x 2 mesh."""

    def rows(scale):
        normals = fd.Independent(fd.Normal(jnp.zeros(2), scale), 1)
        return fd.Transformed(fd.Sharded(normals, "i"), fb.Exp())

    def cells(rows, columns):
        return fd.Sharded(fd.Independent(fd.Normal(columns[None], rows[:, None]), 2), ["j", "i"])

    columns = fd.Independent(fd.Sharded(fd.Laplace(jnp.zeros(3), 2), "j"), 1)
    return fd.Joint({"scale": fd.Exponential(1), "rows": rows, "columns": columns, "cells": cells})


def by_hand(scale, rows, columns, cells):
    log_probs = {
        "scale": fd.Exponential(1).log_prob(scale),
        "local": [fd.LogNormal(0, scale).log_prob(rows), fd.Laplace(0, 2).log_prob(columns)],
        "cells": fd.Normal(columns[None], rows[:, None]).log_prob(cells),
    }
    return fd.sharded_log_prob(log_probs, {"scale": None, "local": ("i", "j"), "cells": ("i", "j")})


def exact(scale, rows, columns, cells):
    local = stats.lognorm.logpdf(rows, scale).sum() + stats.laplace.logpdf(columns, 0, 2).sum()
    return -scale + local + stats.norm.logpdf(cells, columns, rows[:, None]).sum()


SCORES = {
    "log_prob": lambda x, y: model().log_prob(x),
    "ratio": lambda x, y: fd.log_prob_ratio(model(), x, model(), y),
    "sharded_log_prob": lambda x, y: by_hand(**x),
}


def mapped(function, out_specs, **options):
    return jax.shard_map(
        function,
        mesh=mesh((2, 2), ("i", "j")),
        in_specs=(SPECS, SPECS),
        out_specs=out_specs,
        **options,
    )


def test_every_method_over_a_named_axis():
    """`vmap` stands in for a mesh here. The extended tests use a real one."""

    def run(scale, x):
        p, q = (fd.Sharded(fd.Normal(0, s), "i") for s in (scale, 1))
        scores = p.log_prob(x), p.entropy(), fd.kl_divergence(p, q), fd.log_prob_ratio(p, x, q, x)
        return scores, p.sample(KEY), p.sample_and_log_prob(KEY)

    scale, x = np.float32([2, 2, 3]), normal(3)
    scores, draws, (same_draws, log_probs) = jax.jit(jax.vmap(run, axis_name="i"))(scale, x)
    twin, kl = stats.norm(0, scale), (scale**2 - 1) / 2 - np.log(scale)
    terms = twin.logpdf(x), twin.entropy(), kl, twin.logpdf(x) - stats.norm.logpdf(x)
    assert_close(scores, [np.full(3, term.sum()) for term in terms])
    assert_close([same_draws, log_probs], [draws, np.full(3, twin.logpdf(draws).sum())])
    assert len(np.unique(np.asarray(draws) / scale)) == 3


def test_sharded_log_prob_counts_each_part_once():
    def total(x):
        parts = {"replicated": 1.0, "pair": [x[0], 10.0], "both": {"a": x, "b": 100.0}}
        return fd.sharded_log_prob(
            parts, {"replicated": None, "pair": ("i", "j"), "both": ("i", "j")}
        )

    x = normal(2, 1, 4) + np.zeros((1, 3, 1), np.float32)
    totals = jax.jit(jax.vmap(jax.vmap(total, axis_name="j"), axis_name="i"))(x)
    assert_close(totals, np.full((2, 3), 1 + x[:, 0, 0].sum() + 30 + x.sum() + 600))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("log_prob", "outside"),
        ("log_prob", "inside"),
        ("ratio", "inside"),
        ("sharded_log_prob", "outside"),
    ],
)
def test_values_and_gradients_inside_and_outside(name, where):
    x, score = float64(VALUES), SCORES[name]
    value = exact(**x) - (name == "ratio") * exact(**float64(NEARBY))
    gradient = {k: numerical_gradient(lambda v, k=k: exact(**x | {k: v}), x[k]) for k in x}
    functions = {
        "outside": jax.value_and_grad(mapped(score, P())),
        "inside": mapped(jax.value_and_grad(score), (P(), SPECS)),
    }
    actual = jax.jit(functions[where])(VALUES, NEARBY)
    assert_close(actual[0], value)
    assert_close_normwise(actual[1], gradient)


@pytest.mark.extended
def test_without_check_vma_there_is_a_value_but_no_gradient():
    unchecked = mapped(SCORES["log_prob"], P(), check_vma=False)
    assert_close(jax.jit(unchecked)(VALUES, NEARBY), exact(**float64(VALUES)))
    inside = mapped(jax.grad(SCORES["sharded_log_prob"]), SPECS, check_vma=False)
    for gradient in jax.grad(unchecked), inside:
        with pytest.raises(ValueError, match="check_vma=True"):
            jax.eval_shape(gradient, VALUES, NEARBY)


@pytest.mark.extended
def test_draws_differ_between_shards_only_where_the_event_is_split():
    draws = float64(jax.jit(mapped(lambda *_: model().sample(KEY), SPECS))(VALUES, VALUES))
    assert jax.tree.map(np.shape, draws) == jax.tree.map(np.shape, VALUES)
    noise = (draws["cells"] - draws["columns"][None]) / draws["rows"][:, None]
    for x in noise, draws["rows"], draws["columns"]:
        assert len(np.unique(np.round(x, 4))) == x.size


@pytest.mark.extended
def test_entropy_and_kl_sum_over_shards():
    def both(x, _):
        p, q = (fd.Sharded(fd.MultivariateNormalDiag(0, s * x["rows"]), "i") for s in (1, 2))
        return p.entropy(), fd.kl_divergence(p, q)

    expected = stats.norm(0, VALUES["rows"]).entropy().sum(), 4 * (np.log(2) - 3 / 8)
    assert_close(jax.jit(mapped(both, P()))(VALUES, VALUES), expected)


def test_mistakes():
    d = fd.Normal(0, 1)
    for p, q in (fd.Sharded(d, "i"), d), (fd.Sharded(d, "i"), fd.Sharded(d, ("i", "j"))):
        with pytest.raises(ValueError, match="log_prob_ratio: `p` is sharded over"):
            fd.log_prob_ratio(p, 0, q, 0)
        with pytest.raises(ValueError, match="in part 'a', `p` is sharded over"):
            fd.log_prob_ratio(fd.Joint({"a": p}), {"a": 0}, fd.Joint({"a": q}), {"a": 0})
        with pytest.raises(ValueError, match="kl_divergence: `p` is sharded over"):
            fd.kl_divergence(p, q)
    with pytest.raises(ValueError, match=r"Sharded\.log_prob: .*names no enclosing axis"):
        jax.eval_shape(fd.Sharded(d, "i").log_prob, 0.0)
    with pytest.raises(ValueError, match=r"Sharded: .*repeat"):
        fd.Sharded(fd.Sharded(d, "i"), "i")
    with pytest.raises(ValueError, match="sharded_log_prob: `axis_names` holds"):
        fd.sharded_log_prob({"a": 1.0}, {"b": None})


def batch_of_four(name):
    form = f.BY_NAME[name]
    return form.cls(**f.stacked(f.parameter_sets(form, 4, (2, 9))))


# The contract table runs every log-prob on a mesh. The tests below only trace the other methods.
# A family with `probs` and `logits` has one form here, and the forms alternate.
OTHER_FORMS = (
    "Bernoulli probs",
    "Binomial logits",
    "NegativeBinomial probs",
    "Geometric logits",
    "Categorical logits",
    "Multinomial probs",
)


@pytest.mark.extended
@pytest.mark.parametrize("name", [name for name in f.BY_NAME if name not in OTHER_FORMS])
def test_every_method_traces_inside_shard_map(name):
    split = jax.shard_map(
        lambda d: jax.tree.map(jnp.ravel, everything(d)),
        mesh=mesh(),
        in_specs=P("data"),
        out_specs=P("data"),
    )
    assert jax.eval_shape(split, batch_of_four(name))["log_prob"].shape == (8,)


@pytest.mark.extended
@pytest.mark.parametrize(
    "name",
    [
        "Normal",
        "Bernoulli probs",
        "Categorical logits",
        "MultivariateNormalDiag",
        "MultivariateNormalTriL",
    ],
)
def test_every_method_keeps_the_batchs_explicit_sharding(name):
    """The families share this code. These differ in the number of their parameters' axes."""
    d, devices = batch_of_four(name), mesh(kind=AxisType.Explicit)
    with jax.set_mesh(devices):
        results = jax.eval_shape(everything, jax.device_put(d, NamedSharding(devices, P("data"))))
    assert results["sample"].sharding.spec[:2] == (None, "data")
    assert results["mean"].sharding.spec[0] == "data"


@pytest.mark.extended
@pytest.mark.parametrize(
    "name",
    [
        "Normal",
        "TruncatedNormal",
        "StudentT",
        "Gamma",
        "InverseGamma",
        "Beta",
        "Dirichlet",
        "Poisson",
        "Binomial logits",
        "NegativeBinomial probs",
        "Multinomial probs",
        "MultivariateNormalTriL",
    ],
)
def test_replicated_parameters_take_a_key_that_varies(name):
    """Most of these samplers have a loop or a derivative rule, whose inputs must vary alike."""

    def gradient(d):
        d = fd.Sharded(d, "data")
        return jax.grad(lambda d: d.log_prob(d.sample(KEY)).sum())(d).distribution

    replicated = jax.shard_map(gradient, mesh=mesh(), in_specs=P(), out_specs=P())
    assert jax.eval_shape(replicated, batch_of_four(name)).batch_shape == (4,)
