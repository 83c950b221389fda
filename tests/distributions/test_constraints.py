"""The sets in `fnops.constraints`, their bijectors, and the support of every distribution."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special

from fnops import bijectors as fb
from fnops import constraints as c
from fnops import distributions as fd
from tests.distributions import families as f
from tests.distributions import programs
from tests.support import assert_close, float64, normal

INF, NAN, KEY = np.inf, np.nan, jax.random.key(0)
# A constraint, values inside it, and values outside it.
MEMBERS = [
    (c.real, [-3e38, 0, 1.5], [INF, -INF, NAN]),
    (c.positive, [1e-37, 3e38], [0, -1, INF, NAN]),
    (c.interval(-1, 2), [-1, 0.5, 2], [-1.001, 2.001, NAN]),
    (c.interval(1, INF), [1, 3e38], [0, INF]),
    (c.interval(2, 1), [], [1, 1.5, 2]),
    (c.interval(NAN, 1), [], [0, 1]),
    (c.nonnegative_integer, [0, 3, 1e20], [-1, 0.5, INF, NAN]),
    (c.integer_interval(-1, 2), [-1, 0, 2], [-2, 0.5, 3, NAN]),
    (c.multinomial(3), [[3, 0], [1, 2]], [[2, 2], [4, -1], [1.5, 1.5], [NAN, 3]]),
    (c.simplex, [[0, 1], [0.5, 0.50005]], [[0.5, 0.501], [-0.5, 1.5], [NAN, 1]]),
    (c.ordered, [[-2, -1]], [[1, 1], [2, 1], [0, INF], [NAN, 1]]),
    (c.positive_ordered, [[1, 2]], [[0, 1], [-2, -1], [2, 1]]),
    (
        c.corr_cholesky,
        [[[1, 0], [-0.6, 0.8]]],
        [[[1, 0], [0.6, -0.8]], [[1, 0], [1, 0]], [[0.6, 0.8], [0, 1]], [[1, 0], [1, 1]]],
    ),
]


@pytest.mark.parametrize(("constraint", "inside", "outside"), MEMBERS, ids=lambda x: repr(x)[:24])
def test_contains(constraint, inside, outside):
    found = constraint.contains(np.float32(inside + outside))
    assert found.tolist() == [True] * len(inside) + [False] * len(outside)
    assert constraint.event_ndims == np.ndim(outside) - 1


def test_bounds_broadcast_with_values_of_any_dtype():
    found = c.integer_interval(0, [[1], [2]]).contains(np.arange(3))
    assert found.tolist() == [[True, True, False], [True, True, True]]
    assert c.multinomial([3, 4]).contains([1, 2]).tolist() == [True, False]
    assert c.simplex.contains(np.full(3, 1 / 3, jnp.bfloat16))


def test_a_constraint_is_a_pytree_and_can_be_pickled():
    found = jax.vmap(lambda high: c.interval(0, high))(np.float32([1, 3])).contains(2.0)
    assert found.tolist() == [False, True]
    for constraint, *_ in MEMBERS:
        assert repr(pickle.loads(pickle.dumps(constraint))) == repr(constraint)


@jax.jit
def all_methods(constraint, u):
    b = constraint.bijector()
    y, slope = jax.jvp(b.forward, (u,), (jnp.ones_like(u),))
    return y, slope, b.forward_log_det_jacobian(u), b.inverse(y), b.inverse_log_det_jacobian(y)


U = np.float32([-4, -1, 0, 0.5, 4])


@pytest.mark.parametrize(
    ("constraint", "forward", "slope"),
    [
        (c.real, lambda u: u, np.ones_like),
        (c.positive, np.exp, np.exp),
        (
            c.interval(-1.0, 3.0),
            lambda u: 4 * special.expit(u) - 1,
            lambda u: 4 * special.expit(u) * special.expit(-u),
        ),
        (c.interval(-0.5, INF), lambda u: np.exp(u) - 0.5, np.exp),
        (c.interval(-INF, 0.5), lambda u: 0.5 - np.exp(-u), lambda u: np.exp(-u)),
        (c.interval(-INF, INF), lambda u: u, np.ones_like),
    ],
    ids=["real", "positive", "two bounds", "low", "high", "no bounds"],
)
def test_the_bijectors_of_scalars(constraint, forward, slope):
    u, log_det = float64(U), np.log(slope(float64(U)))
    assert_close(
        all_methods(constraint, U), (forward(u), slope(u), log_det, u, -log_det), atol=1e-6
    )


@pytest.mark.parametrize(
    ("constraint", "free_entries"),
    [
        (c.simplex, lambda y: y[:-1]),
        (c.ordered, lambda y: y),
        (c.positive_ordered, lambda y: y),
        (c.corr_cholesky, lambda y: y[np.tril_indices(3, -1)]),
    ],
    ids=["simplex", "ordered", "positive_ordered", "corr_cholesky"],
)
def test_the_bijectors_of_events(constraint, free_entries):
    def run(u):
        b = constraint.bijector()
        y, jacobian = b.forward(u), jax.jacfwd(lambda u: free_entries(b.forward(u)))(u)
        log_dets = b.forward_log_det_jacobian(u), -b.inverse_log_det_jacobian(y)
        return constraint.contains(y), b.inverse(y), jnp.stack(log_dets), jacobian

    u = normal(3)
    is_inside, back, log_dets, jacobian = jax.jit(run)(u)
    assert is_inside
    assert_close(back, u, atol=1e-6)
    assert_close(log_dets, [np.linalg.slogdet(float64(jacobian))[1]] * 2)


def test_an_interval_keeps_small_distances_and_has_gradients_in_its_finite_bounds():
    def forward(u, low, high):
        return c.interval(low, high).bijector().forward(u)

    rows = [(-40, 0, 1), (40, -1, 0), (0, 1, 3), (200, 1, 3), (0, 1, INF), (200, -INF, INF)]
    run = jax.jit(jax.vmap(jax.value_and_grad(forward, (0, 1, 2))))
    (y, gradients), tiny = run(*np.float32(rows).T), np.exp(-40)
    assert_close(y, [tiny, -tiny, 2, 3, 2, 200])
    expected = [[tiny, 1, tiny], [tiny, tiny, 1], [0.5] * 3, [0, 0, 1], [1, 1, 0], [1, 0, 0]]
    assert_close(np.stack(gradients, 1), expected)


def test_constrained_values_stay_off_the_edges():
    u = np.float32([[-3e38], [-200], [-20], [20], [200], [3e38]])
    low, high = np.float32([[0, 1, 1, -INF, -1e30]]), np.float32([[1, 2, INF, 0, 1e30]])
    run = jax.jit(lambda u: (c.positive._constrain(u), c.interval(low, high)._constrain(u)))
    positive, between = jax.device_get(run(u))
    assert ((positive > 0) & (positive < INF)).all()
    assert ((between > low) & (between < high)).all()


def test_data_may_lie_on_an_edge_and_beside_an_unknown_bound():
    x = np.float32([-1, 0, 1, NAN])
    assert c.positive._rules_out(x).tolist() == [True, False, False, True]
    assert c.interval(NAN, 0)._rules_out(x).tolist() == [False, False, True, True]


@pytest.mark.parametrize("form", f.with_extended(f.FORMS, f.has_a_quicker_variant))
def test_a_familys_support_is_where_its_draws_are(form):
    sets = f.parameter_sets(form, programs.COLUMNS)
    support = form.cls(**f.stacked(sets)).support
    assert support.event_ndims == form.is_vector
    assert support._holds_integers == form.is_discrete
    assert np.asarray(support.contains(np.moveaxis(programs.draws(form, sets), 0, 1))).all()
    if not form.is_vector and form.name != "VonMises":  # Its twin's angles are unbounded.
        bounds = np.transpose([form.twin(**parameters).support() for parameters in sets])
        ours = [np.broadcast_to(bound, len(sets)) for bound in support._extent()]
        assert_close(np.array(ours), bounds, 1e-6)


PAIR, TWO = fd.Categorical(logits=np.zeros(2, "f4")), np.float32([1, 2])
# A distribution, and a value outside its support.
OTHERS = {
    "LKJCholesky": (lambda: fd.LKJCholesky(2, 0.1), [[1, 0], [1, 1]]),
    "RelaxedOneHotCategorical": (lambda: fd.RelaxedOneHotCategorical(0.1, logits=TWO), [1, 1]),
    "Independent": (lambda: fd.Independent(fd.Uniform(0, TWO), 1), [1.5, 1.5]),
    "Transformed": (lambda: fd.Transformed(fd.Logistic(0, 30), fb.Tanh()), 1.5),
    "Transformed events": (lambda: fd.Transformed(fd.Logistic(TWO, 30), fb.Ordered()), [2, 1]),
    "Mixture": (lambda: fd.Mixture(PAIR, [fd.Uniform(-1, 0), fd.Exponential(1)]), -2),
    "MixtureSameFamily": (lambda: fd.MixtureSameFamily(PAIR, fd.Uniform(-TWO, TWO)), 3),
    "Truncated": (lambda: fd.Truncated(fd.Exponential(1), -1, 1e-3), -0.5),
    "Censored": (lambda: fd.Censored(fd.Logistic(0, 1), -1, 1), 2),
    "ZeroInflated": (lambda: fd.ZeroInflated(fd.Uniform(1, 2), probs=0.5), 0.5),
    "Masked": (lambda: fd.Masked(fd.Exponential(1), True), -1),
}


@pytest.mark.extended
@pytest.mark.parametrize("name", OTHERS)
def test_other_supports_hold_their_draws(name):
    make, outsider = OTHERS[name]

    def run(outsider):
        d = make()
        assert d.support.event_ndims == len(d.event_shape)
        return d.support.contains(d.sample(KEY, 1000)), d.support.contains(outsider)

    draws_are_inside, outsider_is_inside = jax.device_get(jax.jit(run)(np.float32(outsider)))
    assert draws_are_inside.tolist() == [True] * 1000
    assert not outsider_is_inside


@pytest.mark.parametrize("error", [NotImplementedError, TypeError, ValueError])
def test_integers_have_no_bijector(error):
    for constraint in c.nonnegative_integer, c.integer_interval(0, 1), c.multinomial(2):
        with pytest.raises(error, match="is discrete, so no bijector"):
            constraint.bijector()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: c.interval([0, 0], [1, 1, 1]), r"interval: .*`low` \(2,\), `high` \(3,\)"),
        (lambda: c.interval([0, 0], 1).contains([1, 1, 1]), r"contains: .*`x` \(3,\)"),
        (lambda: c.simplex.contains(1.0), r"simplex.contains: `x` has shape \(\)"),
        (lambda: c.corr_cholesky.contains(np.ones((2, 3))), "pass square matrices"),
    ],
)
def test_wrong_shapes_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_wrong_values_give_nan_and_a_message():
    inverse = jax.jit(checkify.checkify(lambda y, high: c.interval(0, high).bijector().inverse(y)))
    for y, high, message in (2.0, 1.0, "`y` must be from"), (0.0, 0.0, "`low` must be below"):
        error, u = inverse(y, high)
        assert np.isnan(u)
        assert f"interval: {message}" in error.get()


def test_what_a_users_subclass_lacks_is_named():
    class Bare(c.Constraint):
        pass

    class Mine(fd.Distribution):
        pass

    with pytest.raises(NotImplementedError, match="Bare does not define `contains`"):
        Bare().contains(0.0)
    with pytest.raises(NotImplementedError, match="Bare does not define `bijector`"):
        Bare().bijector()
    with pytest.raises(NotImplementedError, match="Mine must define `support`"):
        _ = Mine().support
