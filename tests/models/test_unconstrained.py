"""A model over unconstrained reals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import special

from fnops import constraints
from fnops import distributions as fd
from tests.models import schools
from tests.models.posteriordb import each
from tests.models.schools import Y, draws, prior
from tests.support import assert_close, normal

KEY = jax.random.key(0)


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_the_density_has_the_jacobian_and_the_maps_invert(shape):
    @jax.jit
    def run(free, x):
        u = free.unconstrain(x)
        return free.log_density(u), free.constrain(u)

    x = draws(*shape)
    log_density, back = run(prior().condition(y=Y).unconstrained(), x)
    assert_close(log_density, schools.log_prob(**x) + np.log(x["tau"]))
    assert_close(back, x | {"theta": x["mu"][..., None] + x["tau"][..., None] * x["z"]}, 1e-5)


def test_bounds_that_depend_on_a_parent_give_the_whole_jacobian():
    free = fd.Joint({
        "a": fd.Flat(constraints.interval(0.0, 1.0)),
        "b": lambda a: fd.Flat(constraints.interval(0.0, 1 - a)),
        "c": lambda b: fd.Flat(constraints.interval(b, jnp.inf)),
    }).unconstrained()  # fmt: skip

    @jax.jit
    def both(u):
        def values(u):
            return jnp.stack(list(free.constrain(dict(zip("abc", u, strict=True))).values()))

        log_det = jnp.linalg.slogdet(jax.jacfwd(values)(u))[1]
        return free.log_density(dict(zip("abc", u, strict=True))), log_det

    assert_close(*both(jnp.array([0.3, -1.0, 2.0])))


@pytest.mark.parametrize(
    ("part", "u", "expected", "slope"),
    [
        (lambda: fd.Gamma(0.01, 1.0), -500.0, -5 - special.gammaln(0.01), 0.01),
        (lambda: fd.Beta(0.5, 0.25), 200.0, -50 - special.betaln(0.5, 0.25), -0.25),
        (lambda: fd.HalfCauchy(1.0), 200.0, -200 + np.log(2 / np.pi), -1),
        (lambda: fd.Uniform(1.0, 2.0), 50.0, -50, -1),
        (lambda: each(fd.Exponential(1.0).expand(1)), [-200.0], -200, [1]),
    ],
)
def test_it_keeps_its_digits_where_the_value_rounds_to_an_edge(part, u, expected, slope):
    free = fd.Joint({"x": part()}).unconstrained()
    value, gradient = jax.jit(jax.value_and_grad(free.log_density))({"x": jnp.array(u)})
    assert_close((value, gradient["x"]), (expected, np.array(slope)))


def test_an_inner_joint_has_its_own_dict():
    inner = fd.Joint({"s": fd.Exponential(1.0), "v": lambda s: fd.Deterministic(s * s)})
    model = fd.Joint({"inner": inner, "y": lambda inner: fd.Exponential(inner["v"])})
    free, u = model.condition(y=1.0).unconstrained(), {"inner": {"s": np.log(2)}}
    assert_close(free.constrain(u), {"inner": {"s": 2, "v": 4}})
    assert_close(free.log_density(u), -2 + np.log(2) + np.log(4) - 4)


def below(observed):
    model = fd.Joint({"top": fd.Exponential(1.0), "y": lambda top: fd.Uniform(0.0, top)})
    return model.condition(y=observed).unconstrained()


def test_init_tries_again_until_all_is_finite():
    starts = jax.vmap(below(3.0).init)(jax.random.split(KEY, 50))["top"]
    assert len(np.unique(starts)) == 50
    assert np.log(3) <= starts.min() < starts.max() <= 2


def test_init_names_the_part_that_rules_out_every_start():
    with pytest.raises(ValueError, match=r"none of 100 starts.*'y': -inf"):
        below(100.0).init(KEY)


def test_a_vector_for_a_scalar_prior_points_to_expand():
    free = prior().condition(y=Y).unconstrained()
    with pytest.raises(ValueError, match=r"'mu' is one array.*Independent\(d.expand\(\(3,\)"):
        free.log_density(schools.POINT | {"mu": Y})


def test_a_class_of_ones_own_needs_only_a_support():
    class Rayleigh(fd.Distribution):
        batch_shape = ()
        support = constraints.positive

        def log_prob(self, x):
            return jnp.log(x) - x * x / 2

    assert_close(
        fd.Joint({"r": Rayleigh()}).unconstrained().log_density({"r": 1.0}), 2 - np.e**2 / 2
    )


def summed_and_plain(build, x):
    """The value and gradient of `log_density`, and those of the part's own `log_prob`."""

    def summed(parameters):
        model = fd.Joint({"y": each(build(*parameters).expand(len(x)))})
        return model.condition(y=x).unconstrained().log_density({})

    def plain(parameters):
        return each(build(*parameters).expand(len(x))).log_prob(x)

    return [jax.value_and_grad(f) for f in (summed, plain)]


LIKELIHOODS = {
    "Normal": (fd.Normal, 2),
    "Poisson": (fd.Poisson, 1),
    "StudentT": (fd.StudentT, 3),
    "NegativeBinomial2": (fd.NegativeBinomial2, 2),
    "Bernoulli": (lambda logits: fd.Bernoulli(logits=logits), 1),
    "Uniform": (lambda high: fd.Uniform(-1.0, high), 1),
}


@pytest.mark.parametrize("shapes", [[(), (), ()], [(3,), (), (1,)], [(1,), (3,), (3,)]], ids=str)
@pytest.mark.parametrize(
    "name",
    [
        name if i < 2 else pytest.param(name, marks=pytest.mark.extended)
        for i, name in enumerate(LIKELIHOODS)
    ],
)
def test_a_summed_likelihood_equals_the_plain_one(name, shapes):
    build, count = LIKELIHOODS[name]
    good = [np.float32(1.5 + np.abs(normal(*s, seed=i))) for i, s in enumerate(shapes[:count])]
    both = jax.jit(lambda p, x: [f(p) for f in summed_and_plain(build, x)])
    x = np.array([0, 1, 1], np.float32)
    assert_close(*both(good, x), 1e-5)
    impossible = both(good, np.array([0, np.inf, 1], np.float32))[0]
    assert_close(impossible, (-np.inf, [np.zeros_like(p) for p in good]))
    invalid = both([*good[:-1], good[-1] * np.nan if name == "Bernoulli" else -good[-1]], x)[0]
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(invalid))


@pytest.mark.extended
def test_second_derivatives_are_those_of_log_prob():
    model = prior().condition(y=Y)

    def plain(u):
        return model.log_prob(u | {"tau": jnp.exp(u["tau"])}) + u["tau"]

    u = schools.POINT | {"tau": np.log(np.float32(5))}  # The half-Cauchy's formula turns here.
    hessians = (jax.jit(jax.hessian(f))(u) for f in (model.unconstrained().log_density, plain))
    assert_close(*hessians, 1e-5)


@pytest.mark.parametrize("family", [fd.Normal, fd.Laplace])
def test_checkify_names_an_invalid_parameter(family):
    free = fd.Joint({"s": fd.Flat(constraints.real), "y": lambda s: family(0.0, s)})
    log_density = free.condition(y=1.0).unconstrained().log_density
    error, _ = jax.jit(checkify.checkify(jax.value_and_grad(log_density)))({"s": -1.0})
    assert "`scale` above 0" in error.get()


@pytest.mark.extended
def test_data_may_be_split_over_a_mesh():
    def log_density(u, y):
        model = fd.Joint(
            {"s": fd.HalfCauchy(1.0), "y": lambda s: each(fd.Normal(0.0, s).expand(8))}
        )
        return model.condition(y=y).unconstrained().log_density(u)

    score, u, y = jax.jit(jax.value_and_grad(log_density)), {"s": 0.5}, normal(8)
    expected = score(u, y)
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        assert_close(score(u, jax.device_put(y, jax.P("data"))), expected)
