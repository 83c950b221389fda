"""Bijectors over events, splines and coupling layers, against their formulas in float64."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from jax.tree_util import Partial

from fnops import bijectors as fb
from fnops import constraints
from tests.reference import bijectors as true
from tests.support import (
    assert_close,
    assert_precise,
    float64,
    normal,
    numerical_gradient,
    value_and_pullback,
)

# Each has the entries over which its log-det is taken, and a value outside its range.
SETS = {
    "ordered": (lambda y: y, [0, 2, 1]),
    "positive_ordered": (lambda y: y, [-1, 1, 2]),
    "simplex": (lambda y: y[:-1], [0.5, 0.25, 0.5]),
    "corr_cholesky": (lambda y: y[np.tril_indices(len(y), -1)], [[1, 0], [0.6, 0.6]]),
}
MASK = np.array([True, False, True, False])


def all_methods(b, x, y):
    forward = b.forward(x), b.forward_log_det_jacobian(x)
    return *forward, b.inverse(y), b.inverse_log_det_jacobian(y)


def log_det_by_differences(function, x):
    rows = [numerical_gradient(lambda x, i=i: function(x)[i], x) for i in range(len(x))]
    return np.linalg.slogdet(rows)[1]


@pytest.mark.parametrize("name", SETS)
def test_a_map_onto_a_set_is_precise_in_the_bulk_and_far_out(name):
    support, forward = getattr(constraints, name), getattr(true, name)
    log_det = getattr(true, f"{name}_log_det")
    bulk = normal(50, 6)
    x = np.concatenate([bulk, 1e-3 * bulk, 30 * np.sign(bulk), 200 * np.sign(bulk), 30 * bulk])
    y = np.float32(forward(float64(bulk)))

    def run(x, y):
        inside, pullback = jax.vjp(support._constrain, x)
        stays_inside = support.contains(inside) & jnp.isfinite(
            pullback(jnp.ones_like(inside))[0]
        ).all(-1)
        return all_methods(support.bijector(), x, y), stays_inside

    results, stays_inside = jax.jit(run)(x, y)
    x, truth = float64(x), forward(float64(x))
    # The first entry of an ordered vector may cancel the steps.
    assert_precise(
        results[0], truth, np.abs(truth) + np.abs(x[:, :1]) if name == "ordered" else None
    )
    assert_precise(results[1], log_det(x), np.abs(x).sum(-1) if "ordered" in name else None)
    assert_close(results[2], bulk, atol=3e-5)
    assert_close(results[3], -log_det(x[:50]), atol=5e-5)
    assert stays_inside.all()
    assert_close(log_det(x[0]), log_det_by_differences(lambda x: SETS[name][0](forward(x)), x[0]))


def test_logs_and_their_gradients_keep_their_digits_where_the_values_underflow():
    def log_shares(x):
        logits = x - np.log([3, 2, 1])
        return np.append(-np.logaddexp(0, -logits), 0) - np.append(
            0, np.logaddexp(0, logits).cumsum()
        )

    x = np.float32([[200, -200, 30], [-30, 200, 200], [1e-3, -2e-3, 0.5]])
    value, gradient = value_and_pullback(fb.Simplex()._log_forward, x, np.ones((3, 4)))
    assert_precise(value, [log_shares(row) for row in float64(x)])
    slopes = [numerical_gradient(lambda x: log_shares(x).sum(), row) for row in x]
    assert_close(gradient, slopes, atol=1e-6)


def test_a_factor_with_a_tiny_diagonal_is_inverted():
    b, x = fb.CorrCholesky(), np.float32([-30, 30, 30])
    assert_close(jax.jit(lambda x: b.inverse(b.forward(x)))(x), x)


@pytest.mark.parametrize("name", SETS)
def test_a_value_outside_the_set_has_no_inverse(name):
    b = getattr(constraints, name).bijector()

    def run(y):
        return *jax.value_and_grad(lambda y: b.inverse(y)[-1])(y), b.inverse_log_det_jacobian(y)

    error, (x, gradient, log_det) = jax.jit(checkify.checkify(run))(np.float32(SETS[name][1]))
    assert np.isnan([x, gradient.ravel()[-1], log_det]).all()
    assert error.get().startswith(f"{type(b).__name__}: `y` must")


def test_the_smallest_events_and_half_precision():
    def run(empty, shares):
        smallest = fb.Simplex().forward(empty), fb.CorrCholesky().forward(empty)
        return smallest, fb.Ordered().forward(jnp.ones(1)), fb.Chain([fb.Simplex()]).inverse(shares)

    smallest, one, x = jax.jit(run)(np.zeros(0), jnp.full(3, 1 / 3, jnp.bfloat16))
    assert_close((*smallest, one), (np.ones(1), np.ones((1, 1)), np.ones(1)))
    assert x.dtype == jnp.bfloat16
    assert_close(x, np.zeros(2), atol=1e-6)


def test_a_chain_sums_its_elementwise_links_over_the_event():
    x, scale = normal(5, 3), np.float32([1, 2, -0.5])
    inner = np.tanh(float64(x)) * scale
    y = 3 * true.corr_cholesky(inner)
    log_det = np.log(np.abs(scale) / np.cosh(float64(x)) ** 2).sum(-1)
    log_det += true.corr_cholesky_log_det(inner) + 9 * np.log(3)

    def make():
        return fb.Chain([fb.Affine(0, 3), fb.CorrCholesky(), fb.Affine(0, scale), fb.Tanh()])

    assert (make().event_ndims, fb.Inverse(make()).event_ndims) == (1, 2)
    results = jax.jit(lambda x, y: all_methods(make(), x, y))(x, y)
    assert_close(results, (y, log_det, x, -log_det), 1e-4, atol=1e-6)


def test_a_ratio_of_log_dets_over_events():
    y = np.float32([[1e6, 2e6, 4e6], [3, 2, 1]])
    near, chain = y + np.float32([0, 1, 2]), fb.Chain([fb.Ordered(), fb.Exp()])

    def run(y, near):
        ratio = fb.inverse_log_det_jacobian_ratio
        return ratio(fb.Ordered(), y, fb.Ordered(), near), ratio(chain, y, fb.Ordered(), y)

    same, other = jax.jit(run)(y, near)
    assert_close(same, [np.log1p(1e-6) + np.log1p(5e-7), np.nan])
    assert_close(other, [-np.log([1e6, np.log(1e6), np.log(2e6)]).sum(), np.nan])


@jax.jit
def spline_both_ways(params, x):
    def run(params, low, high, x):
        b = fb.RationalQuadraticSpline(params, low, high)
        return all_methods(b, x, x)

    results, pullback = jax.vjp(run, params, -2.0, 3.0, x)
    return results, pullback(jax.tree.map(jnp.ones_like, results))


GRID = np.float32(np.concatenate([[-1e4, -2, -1, 0, 1, 2, 3, 1e4], np.linspace(-4, 5, 492)]))


def test_a_spline_follows_the_paper_and_inverts():
    params = normal(500, 16)
    (y, log_det, x, inverse_log_det), _ = spline_both_ways(params, GRID)
    params, grid = float64((params, GRID))
    assert_close((y, log_det), true.spline(grid, params, -2, 3), atol=5e-5)
    back, log_det = true.spline(float64(x), params, -2, 3)
    assert_close((back, -log_det), (grid, inverse_log_det), atol=5e-5)


def test_a_spline_of_zeros_is_the_identity_with_slope_one_on_its_knots():
    results, (*_, gradient) = spline_both_ways(np.zeros((500, 16), "f4"), GRID)
    assert_close(results, (GRID, 0 * GRID, GRID, 0 * GRID), atol=2e-6)
    assert_close(gradient, np.full(500, 2.0))


@pytest.mark.parametrize("size", [5, 50, 1e6])
def test_a_spline_with_large_parameters_increases_and_has_finite_gradients(size):
    for seed in range(10):
        params = np.tile(size * normal(16, seed=seed), (500, 1)).astype("f4")
        results, gradients = spline_both_ways(params, np.sort(GRID))
        assert all(np.isfinite(x).all() for x in (*results, *gradients))
        assert (np.diff([results[0], results[2]]) >= -5e-7).all()


def test_a_spline_on_an_empty_range_is_nan():
    run = checkify.checkify(
        lambda high: fb.RationalQuadraticSpline(np.zeros(4), 0, high).forward(1)
    )
    error, y = jax.jit(run)(-1.0)
    assert np.isnan(y)
    assert "`low` must be below `high`" in error.get()


def linear(weights, x):
    return x @ weights


def affine(parameters):
    return fb.Affine(parameters[0], jnp.exp(parameters[1]))


def test_a_coupling_follows_its_formula_and_its_weights_are_its_only_leaves():
    x, weights = normal(2, 3, 4), normal(2, 4, 4, seed=1) / 2
    y, log_det = true.affine_coupling(float64(x), MASK, *float64(weights))
    b = pickle.loads(pickle.dumps(fb.MaskedCoupling(MASK, Partial(linear, weights), affine)))

    def run(b, mask, x, y):
        gradient = jax.grad(lambda b: b.forward(x).sum())(b)
        traced = fb.MaskedCoupling(mask, b.conditioner, affine).forward(x)
        return all_methods(b, x, y), traced, jax.tree.leaves(gradient)

    results, traced, gradients = jax.jit(run)(b, MASK, x, y)
    assert_close((*results, traced), (y, log_det, x, -log_det, y), atol=2e-6)
    slope = numerical_gradient(lambda w: true.affine_coupling(x, MASK, *w)[0].sum(), weights)
    assert_close(gradients, [slope], atol=1e-5)


def test_the_kept_entries_of_a_coupling_may_be_outside_the_inner_range():
    b = fb.MaskedCoupling(MASK, jnp.sum, lambda _: fb.Exp())
    x, y = np.float32([200, 0, -5, 1]), np.float32([200, 1, -5, np.e])

    def run(x, y):
        return jax.grad(lambda x: b.forward(x).sum())(x), jax.grad(lambda y: b.inverse(y).sum())(y)

    error, gradients = jax.jit(checkify.checkify(run))(x, y)
    assert error.get() is None
    assert_close(gradients, (np.array([1, 1, 1, np.e]), np.array([1, 1, 1, 1 / np.e])))


def spline(flat):
    return fb.RationalQuadraticSpline(flat.reshape(4, 7), -3, 3)


def equinox_network():
    return eqx.nn.MLP(4, 28, 8, 1, key=jax.random.key(0))


def flax_network():
    dense = pytest.importorskip("flax.linen", exc_type=ImportError).Dense(28)
    return Partial(dense.apply, dense.init(jax.random.key(0), jnp.zeros(4)))


@pytest.mark.extended
@pytest.mark.parametrize("network", [equinox_network, flax_network])
def test_a_network_conditions_a_spline_through_jit_and_grad(network):
    b, x = fb.MaskedCoupling(MASK, network(), spline), normal(5, 4)

    def run(b, x):
        gradient = jax.grad(lambda b: b.forward_log_det_jacobian(x).sum())(b)
        return b.forward(x), jax.vmap(b.conditioner)(x * MASK[None]), jax.tree.leaves(gradient)

    y, params, gradients = jax.jit(run)(b, x)
    truth, _ = true.spline(float64(x), float64(params).reshape(5, 4, 7), -3, 3)
    assert_close(y, np.where(MASK, x, truth), atol=1e-5)
    assert len(gradients) >= 2
    assert all(np.abs(g).max() > 0 for g in gradients)


class Unsummed(fb.Bijector):
    event_ndims = 1
    forward = inverse = forward_log_det_jacobian = staticmethod(jnp.negative)


def coupled(mask=MASK, bijector=lambda x: fb.Affine(x, 1)):
    return fb.MaskedCoupling(mask, jnp.sin, bijector).forward(jnp.ones(4))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: fb.Ordered().forward(1.0), ValueError, r"Ordered\.forward: .*pass a vector"),
        (lambda: fb.CorrCholesky().forward(np.ones(4)), ValueError, "such as 3 or 6"),
        (lambda: fb.CorrCholesky().inverse(np.ones((2, 3))), ValueError, "pass a square matrix"),
        (lambda: fb.Chain([fb.Simplex(), fb.Exp()]).forward(1.0), ValueError, "Chain: `x` has"),
        (lambda: fb.Chain([Unsummed()]).forward(np.ones(3)), ValueError, "Unsummed: .*sum it over"),
        (lambda: fb.RationalQuadraticSpline(np.ones(6), 0, 1), ValueError, r"3 \* bins \+ 1"),
        (lambda: spline(np.ones(28)).forward(np.ones(3)), ValueError, r"\(4,\).*`x` \(3,\)"),
        (lambda: coupled(mask=[1, 0, 1, 0]), TypeError, "MaskedCoupling: .*pass bools"),
        (lambda: coupled(mask=MASK[:3]), ValueError, "ends in the mask's"),
        (lambda: coupled(bijector=fb.Exp()), TypeError, "`bijector` is Exp; pass a function"),
        (lambda: coupled(bijector=lambda _: fb.Ordered()), ValueError, "make it elementwise"),
        (lambda: coupled(bijector=lambda x: fb.Affine(x[:2], 1)), ValueError, "for every entry"),
        (
            lambda: fb.inverse_log_det_jacobian_ratio(fb.Ordered(), [1, 2], fb.Exp(), [1, 2]),
            ValueError,
            "events of one rank",
        ),
    ],
)
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        jax.eval_shape(call)
