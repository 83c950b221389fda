"""Models split over mesh axes give what they give on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions.test_classes import everything
from tests.support import assert_close, mesh, normal, quick_jit

pytestmark = pytest.mark.extended

KEY = jax.random.key(0)
SPECS = {"scale": P(), "rows": P("i"), "columns": P("j"), "cells": P("i", "j")}
VALUES = {
    "scale": np.float32(1.5),
    "rows": np.exp(normal(4)),
    "columns": normal(6),
    "cells": normal(4, 6),
}
MOVED = jax.tree.map(lambda x: x * np.float32(1.001), VALUES)


def model(split):
    """On a 2 x 2 mesh if `split`, and otherwise whole."""
    shard = fd.Sharded if split else lambda d, _: d
    n, m = (2, 3) if split else (4, 6)

    def rows(scale):
        return fd.Transformed(
            shard(fd.Independent(fd.Normal(jnp.zeros(n), scale), 1), "i"), fb.Exp()
        )

    def cells(rows, columns):
        return shard(fd.Independent(fd.Normal(columns[None], rows[:, None]), 2), ["j", "i"])

    columns = fd.Independent(shard(fd.Laplace(jnp.zeros(m), 2), "j"), 1)
    return fd.Joint({"scale": fd.Gamma(2, 1), "rows": rows, "columns": columns, "cells": cells})


def by_hand(values, split):
    parts = model(False).parts
    logs = {
        "scale": parts["scale"].log_prob(values["scale"]),
        "local": [
            fd.LogNormal(0, values["scale"]).log_prob(values["rows"]),
            fd.Laplace(0, 2).log_prob(values["columns"]),
        ],
        "cells": fd.Normal(values["columns"][None], values["rows"][:, None]).log_prob(
            values["cells"]
        ),
    }
    return fd.sharded_log_prob(
        logs, {"scale": None, "local": ("i", "j"), "cells": ("i", "j")} if split else None
    )


SCORES = {
    "log_prob": lambda x, y, split: model(split).log_prob(x),
    "ratio": lambda x, y, split: fd.log_prob_ratio(model(split), x, model(split), y),
    "sharded_log_prob": lambda x, y, split: by_hand(x, split),
}


def mapped(function, out_specs, **options):
    return jax.shard_map(
        function,
        mesh=mesh((2, 2), ("i", "j")),
        in_specs=(SPECS, SPECS),
        out_specs=out_specs,
        **options,
    )


@pytest.mark.parametrize("name", SCORES)
def test_values_and_gradients_inside_and_outside(name):
    def split(x, y):
        return SCORES[name](x, y, True)

    expected = quick_jit(jax.value_and_grad(lambda x, y: SCORES[name](x, y, False)))(VALUES, MOVED)
    assert_close(quick_jit(jax.value_and_grad(mapped(split, P())))(VALUES, MOVED), expected)
    assert_close(
        quick_jit(mapped(jax.value_and_grad(split), (P(), SPECS)))(VALUES, MOVED), expected
    )
    assert_close(quick_jit(mapped(split, P(), check_vma=False))(VALUES, MOVED), expected[0])
    for unchecked in (
        jax.grad(mapped(split, P(), check_vma=False)),
        mapped(jax.grad(split), SPECS, check_vma=False),
    ):
        with pytest.raises(ValueError, match="check_vma=True"):
            jax.eval_shape(unchecked, VALUES, MOVED)


def test_draws_differ_between_shards_only_where_the_event_is_split():
    draws = quick_jit(mapped(lambda *_: model(True).sample(KEY), SPECS))(VALUES, VALUES)
    assert jax.tree.map(np.shape, draws) == jax.tree.map(np.shape, VALUES)
    noise = (draws["cells"] - draws["columns"][None]) / draws["rows"][:, None]
    for x in noise, draws["rows"], draws["columns"]:
        assert len(np.unique(np.round(x, 4))) == x.size


def test_entropy_and_kl_sum_over_shards():
    def both(x, _):
        p, q = (fd.Sharded(fd.MultivariateNormalDiag(0, s * x["rows"]), "i") for s in (1, 2))
        return p.entropy(), fd.kl_divergence(p, q)

    p, q = (fd.MultivariateNormalDiag(0, s * VALUES["rows"]) for s in (1, 2))
    assert_close(
        quick_jit(mapped(both, P()))(VALUES, VALUES), (p.entropy(), fd.kl_divergence(p, q))
    )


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
        fd.Sharded(d, "i").log_prob(0)
    with pytest.raises(ValueError, match=r"Sharded: .*repeat"):
        fd.Sharded(fd.Sharded(d, "i"), "i")
    with pytest.raises(ValueError, match="sharded_log_prob: `axis_names` holds"):
        fd.sharded_log_prob({"a": 1.0}, {"b": None})


@pytest.mark.parametrize("form", f.FORMS, ids=str)
def test_every_method_traces_on_a_mesh(form):
    """The contract table runs the log-probs there."""
    d = form.cls(**f.stacked(f.parameter_sets(form, 4, (2, 9))))
    devices = mesh(kind=AxisType.Explicit)
    with jax.set_mesh(devices):
        results = jax.eval_shape(everything, jax.device_put(d, NamedSharding(devices, P("data"))))
    assert results["sample"].sharding.spec[:2] == (None, "data")
    assert results["mean"].sharding.spec[0] == "data"

    def draw_and_score(d):
        d = fd.Sharded(d, "data")
        return jax.grad(lambda d: d.log_prob(d.sample(KEY)).sum())(d).distribution

    replicated = jax.shard_map(draw_and_score, mesh=mesh(), in_specs=P(), out_specs=P())
    assert jax.eval_shape(replicated, d).batch_shape == (4,)
    split = jax.shard_map(
        lambda d: jax.tree.map(jnp.ravel, everything(d)),
        mesh=mesh(),
        in_specs=P("data"),
        out_specs=P("data"),
    )
    assert jax.eval_shape(split, d)["log_prob"].shape == (8,)
