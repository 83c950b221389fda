"""Integers of 2**31 and more: as numbers they work, and as sizes they are refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnops
import optim
from tests.contracts import harness as h
from tests.optim.support import KEY
from tests.support import assert_close

BIG = 2**31
X = np.arange(4, dtype=np.float32)[:, None]
LOGITS = np.zeros((2, 3), np.float32)


def chains(params=0.0, **options):
    options = {"num_samples": 2} | options
    return optim.sample_chains(
        lambda w, x: w * w, params, optim.sgld(0.1, key=KEY), X, key=KEY, **options
    )


def on_shapes(function, *shapes):
    return jax.eval_shape(function, *(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))


@pytest.mark.extended
@h.rows(lambda row: row.scalars and not row.extended)
@pytest.mark.parametrize("number", [BIG, 10**30, np.int64(2**32)], ids=["2**31", "1e30", "numpy"])
def test_a_big_int_is_the_float_that_it_stands_for(row, number):
    for name in row.scalars:
        try:
            expected = h.product(row, **{name: float(number)})(*row.inputs)
        except ValueError:
            with pytest.raises(ValueError, match=f"`{name}`"):
                h.product(row, **{name: number})(*row.inputs)
        else:
            np.testing.assert_equal(
                *jax.device_get((h.product(row, **{name: number})(*row.inputs), expected))
            )


@pytest.mark.extended
def test_big_ints_as_data():
    sides = [3 * 10**10, 4 * 10**10]
    for norm in fnops.norm(sides), fnops.norm(np.array(sides)), fnops.tree.norm(sides):
        assert_close(norm, 5e10)
    assert_close(fnops.l1_penalty(sides, 10**10), 7e20)
    assert_close(fnops.fold_batch_norm((0, 4 * 10**10))[0], 5e-6)
    assert_close(
        fnops.linear_cross_entropy(X, X.T, 0, chunk_size=10**12),
        fnops.softmax_cross_entropy(X @ X.T, 0),
    )


def test_a_wide_ignore_index_does_not_wrap_around():
    with jax.enable_x64(True):
        loss = fnops.softmax_cross_entropy(LOGITS[0], np.int32(0), ignore_index=2**32)
    assert_close(loss, np.log(3))


@pytest.mark.parametrize(
    ("call", "start"),
    [
        (lambda: fnops.max_pool(X, (BIG,), 1, "SAME"), "max_pool: `window`"),
        (lambda: fnops.lp_pool(X, (2,), 1, BIG), "lp_pool: `padding`"),
        (lambda: fnops.avg_pool(X, (2,), BIG, BIG - 1), "avg_pool: `strides`"),
        (lambda: fnops.min_pool(X, (2,), dilation=10**30), "min_pool: `window` .* `dilation`"),
        (lambda: fnops.max_pool(X, (2,), 1, BIG - 1), "max_pool: `padding` .* no element"),
        (lambda: fnops.max_pool(X, (BIG - 1,), 1, BIG - 2), "max_pool: `padding` .* positions"),
        (lambda: fnops.max_pool([BIG, 1], (2,), channel_axis=None), "max_pool: `x`"),
        (lambda: fnops.adaptive_avg_pool(X, (BIG,)), "adaptive_avg_pool: `output_shape`"),
        (
            lambda: fnops.adaptive_max_pool(X[None], (2**16, 2**16)),
            "adaptive_max_pool: `output_shape`",
        ),
        (lambda: fnops.max_unpool(X, X.astype(int), (BIG,)), "max_unpool: `spatial_shape`"),
        (lambda: on_shapes(lambda x: fnops.avg_pool(x, (2,)), (BIG, 1)), "avg_pool: `window`"),
        (
            lambda: on_shapes(lambda x: fnops.max_pool_with_indices(x, (2, 2)), (2**16, 2**16, 1)),
            "max_pool_with_indices: `x`",
        ),
        (lambda: fnops.local_response_norm(X, BIG), "local_response_norm: `size`"),
        (lambda: fnops.group_norm(X, BIG), "group_norm: `num_groups`"),
        (lambda: fnops.RunningStats.init(BIG), "RunningStats.init: `channels`"),
        (lambda: fnops.simhash_decompose(X, BIG, key=KEY), "simhash_decompose: `inner_dimension`"),
        (lambda: on_shapes(fnops.nearest_code, (1,), (BIG, 1)), "nearest_code: `codebook"),
        (lambda: fnops.softmax_cross_entropy(LOGITS, BIG), "softmax_cross_entropy: `labels`"),
        (
            lambda: fnops.softmax_cross_entropy(LOGITS, np.array([0, 2**32])),
            "softmax_cross_entropy: `labels`",
        ),
        (
            lambda: fnops.linear_cross_entropy(X, X.T, 0, ignore_index=BIG),
            "linear_cross_entropy: `ignore_index`",
        ),
        (
            lambda: on_shapes(lambda x: fnops.softmax_cross_entropy(x, 0), (BIG,)),
            "softmax_cross_entropy: `logits`",
        ),
        (
            lambda: on_shapes(lambda w: fnops.linear_cross_entropy(X, w, 0), (1, BIG)),
            "linear_cross_entropy: `kernel`",
        ),
        (lambda: fnops.clip_by_norm(X, 10**400), "clip_by_norm: `max_norm`"),
        (lambda: fnops.pfor(jnp.sin, BIG), "pfor: `iters`"),
        (lambda: fnops.spectral_norm(X, X[0], steps=BIG), "spectral_norm: `steps`"),
        (
            lambda: fnops.adversarial_perturbation(jnp.sum, X, epsilon=1, steps=BIG),
            "adversarial_perturbation: `steps`",
        ),
        (lambda: optim.lamb(10**400), "lamb: `learning_rate`"),
        *(
            (lambda name=name: chains(**{name: BIG}), f"sample_chains: `{name}`")
            for name in ("num_samples", "num_chains", "burn_in", "thin", "batch_size")
        ),
        (lambda: chains(thin=np.int32(2**30)), r"sample_chains: `burn_in \+ num_samples \* thin`"),
        (
            lambda: chains(jnp.zeros(10**5), num_samples=10**9),
            "sample_chains: `num_samples` .* 1,600,000,000,000,000 bytes",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(call, start):
    with pytest.raises(ValueError, match=f"^{start}"):
        call()


def test_big_integers_in_a_list_of_arrays_do_not_wrap_around():
    assert fnops.norm([np.array([2**40, 0])]) == 2.0**40
