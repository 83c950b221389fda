import jax.numpy as jnp
import numpy as np

from fnops import bijectors as fb
from fnops import distributions as fd
from tests.contracts.rows.distributions import X, composed
from tests.reference import bijectors as true
from tests.support import normal

MASK = np.array([True, False, True])
PARAMS, WEIGHTS = normal(3, 7, seed=4) / 2, normal(2, 3, 3, seed=5) / 4


def with_log_det(name, make, truth, *parameters):
    def ours(x, *parameters):
        b = make(*parameters)
        return b.forward(x), b.forward_log_det_jacobian(x)

    options = {"dtypes": ("same", "wide"), "smooth": 2, "cancels": True}
    return composed(f"bijectors.{name}", ours, truth, X, *parameters, **options)


def onto_set(name, reference):
    forward, log_det = getattr(true, reference), getattr(true, f"{reference}_log_det")
    return with_log_det(name, getattr(fb, name), lambda x: (forward(x), log_det(x)))


def coupling(weights):
    def conditioner(x):
        return (x[None, :, None] * weights.astype(x.dtype)).sum(1)

    return fb.MaskedCoupling(MASK, conditioner, lambda p: fb.Affine(p[0], fb.Exp().forward(p[1])))


def sorted_normal(x):
    """The ordered value is made here, so that no rounding takes it out of the support."""
    d = fd.Transformed(fd.Normal(np.zeros(3, "f4"), 1), fb.Chain([fb.Ordered(), fb.Affine(0, 0.5)]))
    x = jnp.asarray(x)
    return d.log_prob(d.bijector.forward(x.astype("f4") if x.dtype.itemsize < 4 else x))


ROWS = [
    onto_set("Ordered", "ordered"),
    onto_set("Simplex", "simplex"),
    onto_set("CorrCholesky", "corr_cholesky"),
    with_log_det(
        "RationalQuadraticSpline",
        lambda params: fb.RationalQuadraticSpline(params, -1.5, 1.5),
        lambda x, params: true.spline(x, params, -1.5, 1.5),
        PARAMS,
    ),
    with_log_det(
        "MaskedCoupling", coupling, lambda x, w: true.affine_coupling(x, MASK, *w), WEIGHTS
    ),
    composed(
        "distributions.Transformed over events",
        sorted_normal,
        lambda x: (-(x**2 + np.log(np.pi / 2)) / 2).sum(-1) - true.ordered_log_det(x / 2),
        X,
        cancels=True,
    ),
]
