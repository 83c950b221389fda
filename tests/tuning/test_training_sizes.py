"""The GPU benchmarks' work, tuned against plain. On a CPU its large sizes are divided by 256."""

import re

import jax
import jax.numpy as jnp
import pytest

import fnops
from benchmarks.gpu.table import FAMILIES
from tests.contracts.table import ROWS

SHRINK = 256 if jax.default_backend() == "cpu" else 8  # The workers of pytest share one GPU.
WORKS = [work for family in FAMILIES.values() for work in family(SHRINK)]


def test_every_public_op_is_priced():
    priced = {re.match(r"(?:optim\.|tree\.)?\w+", work.name)[0] for work in WORKS}
    prefix = r"fnops\.(distributions\.|bijectors\.)?"
    assert {re.sub(prefix, "", row.name.split()[0]) for row in ROWS} - priced == set()


@pytest.mark.extended
@pytest.mark.parametrize("work", [w for w in WORKS if w.floor], ids=lambda work: work.name)
def test_tuned_against_plain(work):
    program, results = work.programs["fnops"], []
    with jax.default_matmul_precision(None), jax.numpy_rank_promotion("allow"):
        arguments = jax.jit(program.arguments)()
        for name in "gpu", "reference":
            with fnops.implementation(name):
                results.append(jax.jit(program.function)(*arguments))
    if program.donates:  # An optimizer's step is small beside the weights.
        results = [jax.tree.map(jnp.subtract, new[0], arguments[0][0]) for new in results]
    parts = (
        [results]
        if "clipped_grad" in work.name
        else zip(*map(jax.tree.leaves, results), strict=True)
    )
    for tuned, plain in parts:
        error = jax.tree.map(lambda a, b: a.astype("f4") - b.astype("f4"), tuned, plain)
        assert fnops.tree.norm(error) <= jnp.finfo("bfloat16").eps * fnops.tree.norm(plain)
