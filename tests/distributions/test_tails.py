"""`log_cdf`, `log_survival` and `icdf` of every scalar family."""

import functools
import warnings

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import stats

from fnops import distributions as fd
from fnops.distributions._family import Family
from fnops.distributions.combinators._log_space import in_log_space
from tests.distributions import families as f
from tests.distributions import precise_tails as true
from tests.distributions.programs import _in_batches, _split
from tests.support import assert_close

INF = np.inf
WITH_CDF = [form for form in f.SCALAR_FORMS if form.cls._cdf is not Family._cdf]
# These compile slowly, most for their quadrature. Gamma and Poisson stand for them in `make test`.
SLOW = "Beta", "Binomial", "StudentT", "InverseGamma", "TruncatedNormal"
# Binomial and NegativeBinomial share their tails' code, so each needs only one of its two forms.
REPEATED = f.named("Binomial probs", "NegativeBinomial logits")
FORMS = f.with_extended(
    [form for form in WITH_CDF if form not in REPEATED],
    lambda form: any(name in form.name for name in SLOW),
) + [
    pytest.param(form, id=str(form), marks=[pytest.mark.extended, pytest.mark.exhaustive])
    for form in REPEATED
]
# Rows of `x` and the parameters, where a tail underflows or is nearly 1.
HARD = {
    "Normal": [(-100, 0, 1), (9.5, 0, 1), (-4.01, 0, 1), (0, 0, 1), (1e15, 0, 1)],
    "HalfNormal": [(1e-30, 1e20), (1e-5, 1), (200, 1)],
    "LogNormal": [(1e-30, 0, 0.1), (1e30, 0, 7)],
    "TruncatedNormal": [(1100, 0, 1, 1e3, INF), (1e-30, 0, 1, 0, 1), (-300, 0, 1, -INF, 2)],
    "Laplace": [(-1e4, 0, 1), (46, 0, 1)],
    "Logistic": [(-1e4, 0, 1), (46, 0, 1), (0, 0, 1)],
    "Cauchy": [(-1e30, 0, 1e-20), (1e20, 0, 1), (0, 0, 1)],
    "Gumbel": [(-50, 0, 1), (46, 0, 1), (1e4, 0, 1)],
    "StudentT": [(-1e30, 3, 0, 1), (100, 1e6, 0, 1), (1e7, 3, 0, 1), (1e20, 0.01, 0, 1)],
    "Uniform": [(1e-30, 0, 1), (-1e-20, -1, 0)],
    "Exponential": [(1e-30, 1e-20), (46, 1), (1e30, 1)],
    "Gamma": [
        *((x, 1e6, 1) for x in (1e-30, 1e3, 0.99e6, 1.01e6, 1.1e6, 1e9, 1e30)),
        *((x, a, 1) for x in (1e-30, 0.01, 1, 3, 500) for a in (1e-6, 0.09, 0.11)),
    ],
    "InverseGamma": [(1e-15, 2, 1), (1e30, 5, 1), (1.01, 1e6, 1e6), (2, 1e-5, 1)],
    "Beta": [
        *((x, 1e6, 1e6) for x in (1e-30, 0.4965, 0.6)),
        (0.99998, 2e5, 3),
        *(
            (x, a, b)
            for x in (1e-30, 0.3, 0.999)
            for a, b in [(1e-5, 2), (500, 1e-4), (0.01, 0.05)]
        ),
    ],
    "Bernoulli logits": [(0, -200), (0, 46)],
    "Binomial logits": [(3, 10, -200), (3, 10, 200), (0, 10, -46)],
    "Binomial probs": [(0, 1e6, 0.5), (505e3, 1e6, 0.5), (999999, 1e6, 0.5), (0, 5, 1e-20)],
    "NegativeBinomial logits": [(3, 10, -200), (3, 10, 200), (5, 1e-5, 3), (0, 1e-5, -3)],
    "NegativeBinomial probs": [(1e6, 2, 0.5), (0, 1e6, 0.5), (50, 1e-4, 0.999)],
    "Poisson": [(0, 1e6), (99e4, 1e6), (101e4, 1e6), (1e6, 1), (20, 1), (0, 1e-20), (9, 1e-30)],
    "Categorical logits": [(0, [-200, 0, 1, 2]), (2, [0, 1, 2, -46]), (1, [0, 0, -INF, -300])],
    "HalfCauchy": [(1e-30, 1e20), (1e30, 1e-20), (1e20, 1), (1e-5, 1)],
    "HalfStudentT": [(1e30, 3, 1), (100, 1e6, 1), (1e-30, 3, 1e20), (1e-5, 3, 1), (1e20, 0.01, 1)],
    "Weibull": [(1e-30, 5, 1), (1e4, 2, 1), (1.00001, 1e6, 1), (0.999, 1e6, 1), (1e30, 0.1, 1e-20)],
    "Pareto": [(1e30, 5, 1e-20), (1.00001, 1e6, 1), (1.00001, 1e-3, 1)],
    "NegativeBinomial2": [(0, 1e6, 1e6), (1e6, 2, 2), (5, 1e-20, 3), (50, 1e6, 1e-4), (9, 3, 1e6)],
    "Geometric logits": [(3, -200), (3, 200), (1e6, -13), (0, 46)],
    "Geometric probs": [(1e6, 0.5), (0, 1e-20), (5, 0.999)],
    "OrderedLogistic": [(0, 200, [-1, 0, 1]), (2, -200, [-1, 0, 1]), (1, 46, [-1, 0, 1])],
}


@functools.partial(jax.jit, static_argnums=0)
def _tails(cls, arguments):
    def both(arguments):
        return jnp.stack(cls._log_tails(*_split(cls, arguments)), -1)

    logs, pullback = jax.vjp(both, arguments)
    cotangents = jnp.broadcast_to(jnp.eye(2)[:, None], (2, *logs.shape))
    return logs, jax.vmap(pullback, out_axes=1)(cotangents)[0]


@functools.partial(jax.jit, static_argnums=0)
def _icdf(cls, arguments):
    x, pullback = jax.vjp(lambda arguments: cls.icdf(*_split(cls, arguments)), arguments)
    return x, pullback(jnp.ones_like(x))[0]


def tails(form, cases):
    """Both logs on the last axis, and their gradients on axis 1."""
    return _in_batches(functools.partial(_tails, form.cls), f.stacked(cases))


def icdf(form, cases):
    return _in_batches(functools.partial(_icdf, form.cls), f.stacked(cases))


@mpmath.workdps(70)
def exact(form, case, name=None):
    """Both logs, or their derivatives in the scalar `name`."""
    formula, case = true.TAILS[form.snake], f._precise(case)
    logs = np.array(true.logs(*formula(**case)))
    if name is not None and mpmath.isfinite(case[name]):
        step = (abs(case[name]) or min(abs(case["x"]), 1) or 1) * mpmath.mpf(10) ** -15
        logs = (np.array(true.logs(*formula(**case | {name: case[name] + step}))) - logs) / step
    elif name is not None:
        return np.zeros(2)
    return np.array([float(max(x, -1e300)) for x in logs])


def interior(form, cases):
    def is_inside(x, **parameters):
        # SciPy's bounds are rounded, and so let a value on `low` through.
        return parameters.get("low", -INF) < x < form.twin(**parameters).support()[1]

    return [case for case in cases if is_inside(**case)]


def hard_cases(form):
    names = ["x", *f.parameter_names(form)]
    return [dict(zip(names, map(f.rounded, row), strict=True)) for row in HARD.get(str(form), [])]


def check_against_mpmath(form, cases):
    logs, gradients = tails(form, cases)
    truth = np.array([exact(form, case) for case in cases])
    errors = f.relative_errors(logs, truth, floor=1e-30)
    assert errors.max() < 1e-4, (errors.max(), cases[errors.max(1).argmax()])
    counts = {"x", "total_count"} if form.is_discrete else set()
    for name in gradients.keys() - counts:
        if gradients[name].ndim == 2:
            slopes = np.array([exact(form, case, name) for case in cases])
            # A slope is only as precise as the change in the log that it makes across its argument.
            # `df` has no unit, so its size does not depend on that of `x`.
            units = [0 if name == "df" else case.get("scale", 0) for case in cases]
            sizes = np.maximum([abs(case[name]) for case in cases], units)[:, None]
            floor = np.minimum(np.abs(truth), 1) / np.clip(sizes, 1e-3, 1e30) + 1e-30
            errors = f.relative_errors(gradients[name], slopes, floor) * (np.abs(truth) > 1e-37)
            assert errors.max() < 3e-4, (name, errors.max(), cases[errors.max(1).argmax()])


@pytest.mark.parametrize("form", FORMS)
def test_logs_and_gradients_match_mpmath(form):
    check_against_mpmath(form, hard_cases(form) + interior(form, f.cases(form, 1, (0.1, 1e3))))


@pytest.mark.extended
@pytest.mark.exhaustive
@pytest.mark.parametrize("form", WITH_CDF, ids=str)
def test_logs_and_gradients_match_mpmath_at_all_sizes(form):
    check_against_mpmath(form, interior(form, f.cases(form, 12, (1e-2, 1e6))))


@pytest.mark.parametrize("form", FORMS)
def test_logs_match_scipy(form):
    cases, truth = [], []
    for parameters in f.parameter_sets(form, 6, (0.1, 1e3)):
        twin, values = form.twin(**parameters), f.values_for(form, parameters, (1e-4, 0.05, 0.5))
        cases += [parameters | {"x": x} for x in values]
        with warnings.catch_warnings(action="ignore"):
            truth += [(twin.logcdf(x), twin.logsf(x)) for x in values]
    assert_close(tails(form, cases)[0], np.array(truth), 1e-4, 1e-10)


@pytest.mark.parametrize("form", FORMS)
def test_limits_at_and_beyond_the_bounds_have_no_nan_gradient(form):
    cases, ends = [], []
    for parameters in f.parameter_sets(form, 6, (0.1, 1e3)):
        low, high = f.rounded(form.twin(**parameters).support())
        if not form.is_discrete:  # SciPy's bounds are rounded.
            low, high = parameters.get("low", low), parameters.get("high", high)
        below, above = [-INF, low - 1 - abs(low), low - form.is_discrete], [high, high + 1, INF]
        far = [-3e38, -1e30, -1e19, 1e-37, 1e19, 1e30, 3e38]
        cases += [parameters | {"x": x} for x in (*below, *above, *far, np.nan)]
        ends += [[-INF, 0]] * 3 + [[0, -INF]] * 3
    logs, gradients = jax.tree.map(lambda x: x.reshape(6, 14, *x.shape[1:]), tails(form, cases))
    np.testing.assert_array_equal(logs[:, :6].reshape(-1, 2), ends)
    assert np.isnan(logs[:, -1]).all()
    assert_close(np.exp(logs[:, :-1]).sum(-1), np.ones((6, 13)))
    for name, gradient in gradients.items():
        assert not np.isnan(gradient[:, :-1]).any(), (name, np.argwhere(np.isnan(gradient[:, :-1])))
        assert not gradient[:, :-1][logs[:, :-1] == -INF].any()


LEVELS = f.rounded([1e-30, 1e-6, 0.01, 0.3, 0.5, 0.8, 0.999, 1 - 2**-24])


@pytest.mark.parametrize("form", FORMS)
def test_icdf_inverts_the_tails(form):
    """The tails, which are tested above, must cross `q` within rounding of the result."""
    cases = [p | {"x": q} for p in f.parameter_sets(form, 10, (0.1, 1e5)) for q in LEVELS]
    (x, gradients), q = icdf(form, cases), np.tile(LEVELS, 10)
    rows, side = np.arange(len(q)), (q > 0.5).astype(int)

    def smaller_tail(x):
        with np.errstate(over="ignore"):  # A step past the largest float is infinite.
            x = f.rounded(x)
        both = tails(form, [case | {"x": value} for case, value in zip(cases, x, strict=True)])
        return jax.tree.map(lambda y: y[rows, side].astype(float), both)

    finite = np.clip(x.astype(float), -3e38, 3e38)
    offset = np.array([abs(case.get("loc", 0)) + abs(case.get("low", 0)) for case in cases])
    step = 2e-5 * np.abs(finite) + 2e-7 * np.nan_to_num(offset, posinf=0) + 2e-38
    before, after = (x - 1, x) if form.is_discrete else (finite - step, x + step)
    target, sign = np.log(np.minimum(q, 1 - q)), 1 - 2 * side
    rounding = np.log1p(side * 2**-25 / (1 - q)) * form.is_discrete
    after_is_past = sign * (smaller_tail(after)[0] - target) > -2e-5 - rounding
    assert (after_is_past | (x == -INF)).all()
    assert (sign * (smaller_tail(before)[0] - target) < 2e-5)[x > -INF].all()
    assert not any(np.isnan(g[(np.abs(x) < 1e33) | np.isinf(x)]).any() for g in gradients.values())
    if form.is_discrete:
        assert (x == np.floor(x)).all()
        assert not any(gradient.any() for gradient in gradients.values())
        return
    # By the implicit function theorem, where rounding `x` hardly changes the tail.
    log, slopes = smaller_tail(x)
    usable = (np.abs(log - target) < 1e-4) & (q > 1e-20) & (np.abs(x) < 1e30) & (np.abs(x) > 1e-30)
    assert usable.sum() >= 20
    for name, slope in (slopes | {"x": -sign / np.exp(target)}).items():
        # A slope that is 0 at the median is only as near 0 as `x` is to the median.
        noise = 1e-4 / np.array([case[name] for case in cases]) if name == "scale" else 0
        actual = np.where(usable, gradients[name], 0) * -np.where(usable, slopes["x"], 0)
        assert (np.abs(actual - slope) <= 1e-3 * np.abs(slope) + noise + 1e-6)[usable].all(), name


@pytest.mark.parametrize("form", FORMS)
def test_icdf_gives_the_bounds_and_refuses_other_levels(form):
    sets = f.parameter_sets(form, 4, (0.1, 1e3))
    x, gradients = icdf(form, [p | {"x": q} for q in (0, 1, -0.1, 1.1, np.nan) for p in sets])
    assert_close(x[:8], np.array([form.twin(**p).support() for p in sets], float).T.ravel(), 1e-6)
    assert np.isnan(x[8:]).all()
    assert np.isnan(gradients["x"][8:]).all()
    assert not any(np.isnan(gradient[:8]).any() for gradient in gradients.values())


@pytest.mark.parametrize(
    "d",
    [
        fd.Poisson(np.float32([[0.3], [7], [30]])),
        pytest.param(fd.Binomial(12, probs=[[0.5], [0.8]]), marks=pytest.mark.extended),
        pytest.param(fd.Categorical(probs=np.ones((1, 10))), marks=pytest.mark.extended),
    ],
    ids=lambda d: type(d).__name__,
)
def test_icdf_of_a_count_undoes_its_cdf(d):
    k = np.arange(10, dtype="f4")[None]
    q, x = jax.jit(lambda d: (q := d.cdf(k), d.icdf(q)))(d)
    np.testing.assert_array_equal(np.where(q < 1 - 1e-6, x, k), np.broadcast_to(k, x.shape))


def test_derivatives_on_the_edge_are_one_sided():
    def edges(x):
        d = fd.Uniform(0.0, 4.0)
        at_bounds = d.log_survival(x), d.log_cdf(4 + x), d.icdf(x), d.icdf(1 + x)
        return *at_bounds, fd.Poisson(x).log_cdf(0), fd.Bernoulli(probs=x).log_cdf(0)

    assert_close(np.array(jax.jit(jax.jacfwd(edges))(0.0)), np.array([-0.25, 0.25, 4, 4, -1, -1]))


def test_mistakes_get_a_message():
    error, _ = checkify.checkify(fd.Normal(0.0, 1.0).icdf)(1.5)
    assert "Normal.icdf: `q` must be from 0 to 1" in error.get()
    with pytest.raises(ValueError, match=r"Normal.icdf: .*`q` \(3,\), `batch_shape` \(2,\)"):
        fd.Normal(np.zeros(2), 1.0).icdf(np.zeros(3))
    with pytest.raises(NotImplementedError, match="Dirichlet has no closed form for `icdf`"):
        fd.Dirichlet(np.ones(3)).icdf(0.5)


class Rayleigh(fd.Distribution):
    scale: jax.Array

    def cdf(self, x):
        return -jnp.expm1(-((x / self.scale) ** 2) / 2)


class Shifted(fd.Logistic):
    def cdf(self, x):
        return super().cdf(x - 1)


@pytest.mark.parametrize(
    ("d", "twin"),
    [(Rayleigh(2.0), stats.rayleigh(0, 2)), (Shifted(0.0, 1.0), stats.logistic(1))],
    ids=["new", "overridden"],
)
def test_a_users_cdf_gives_the_logs_and_the_inverse(d, twin):
    q = f.rounded([0.01, 0.5, 0.9])

    def run(d, q):
        slopes = jax.vmap(jax.grad(d.icdf))(q)
        return d.log_cdf(q), d.log_survival(q), d.icdf(q), slopes

    expected = twin.logcdf(q), twin.logsf(q), twin.ppf(q), 1 / twin.pdf(twin.ppf(q))
    assert_close(jax.jit(run)(d, q), expected)


@pytest.mark.extended
@pytest.mark.parametrize("form", f.named("Gamma", "InverseGamma", "Beta"), ids=str)
def test_families_in_log_space_reach_beyond_the_range_of_floats(form):
    u = np.array([-300, -20, 0.5, 4] if form.name == "Gamma" else [-4, 0.5, 20, 300], float)
    d, _ = in_log_space(form.cls(0.0625, 3.0))
    with mpmath.workdps(160):
        values = [mpmath.sigmoid(x) if form.name == "Beta" else mpmath.exp(x) for x in u]
        truth = [true.logs(*true.TAILS[form.snake](x, mpmath.mpf(0.0625), 3)) for x in values]
    logs, back = jax.jit(lambda d: (t := d._log_tails(u), d._inverse_tails(*t)))(d)
    assert_close(np.stack(logs, 1), np.array(truth, float), 1e-4, 1e-37)
    assert_close(back, u, 1e-4)


@pytest.mark.extended
@pytest.mark.parametrize("form", f.named("Normal", "Gamma", "Beta"), ids=str)
def test_float64(form):
    cases = hard_cases(form)
    with jax.enable_x64():
        d, x = _split(form.cls, f.stacked(cases, "float64"))
        logs, back = jax.jit(lambda d: (t := d._log_tails(x), d._inverse_tails(*t)))(d)
    assert_close(np.stack(logs, 1), np.array([exact(form, case) for case in cases]), 1e-10, 1e-300)
    assert_close(back, x, 1e-8, 1e-300)
