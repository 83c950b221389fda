"""The worst float32 error of each log-prob against mpmath, for fnops and four other libraries.

Run `python -m benchmarks.accuracy`. An error is relative to the larger of 1 and the true value.
"""

import importlib.metadata
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as numpyro
from tensorflow_probability.substrates.jax import distributions as tfp

from benchmarks.distributions import PAIRS
from tests.distributions import families

SETS = 100  # Of parameters, each with about ten values.
# Where a library names a class otherwise.
NUMPYRO = {"MultivariateNormalTriL": "MultivariateNormal"}
DISTRAX = {"MultivariateNormalTriL": "MultivariateNormalTri"}


def positional(library: Any, names: dict[str, str]) -> Callable:
    def find(form: families.Form) -> Callable | None:
        if (cls := getattr(library, names.get(form.name, form.name), None)) is None:
            return None

        def log_prob(x: jax.Array, **parameters: jax.Array) -> jax.Array:
            by_name = ("logits", "probs", "low", "high", "scale_tril")
            order = [n for n in _arguments(form) if n in parameters]
            named = {n: parameters[n] for n in order if n in by_name}
            if library is distrax and "scale_tril" in named:
                named = {"scale_tri": named["scale_tril"]}
            x = x.astype(jnp.int32) if form.name in ("Categorical", "OrderedLogistic") else x
            return cls(*(parameters[n] for n in order if n not in by_name), **named).log_prob(x)

        return log_prob

    return find


def jax_scipy(form: families.Form) -> Callable | None:
    """It takes no logits."""
    if form.name not in PAIRS or form.variant == "logits":
        return None
    special = {
        "Dirichlet": jax.scipy.stats.dirichlet.logpdf,
        "Binomial": lambda x, n, p: jax.scipy.stats.binom.logpmf(x, n, p),
        "Multinomial": lambda x, n, p: jax.scipy.stats.multinomial.logpmf(
            x.astype(int), n.astype(int), p / p.sum()
        ),
    }
    peer = jax.vmap(special.get(form.name, PAIRS[form.name].peer))
    return lambda x, **parameters: peer(
        x, *(parameters[n] for n in _arguments(form) if n in parameters)
    )


def _arguments(form: families.Form) -> list[str]:
    return list(inspect.signature(form.cls).parameters)


LIBRARIES = {
    "fnops": lambda form: form.function,
    "jax.scipy.stats": jax_scipy,
    "TFP": positional(tfp, {}),
    "NumPyro": positional(numpyro, NUMPYRO),
    "distrax": positional(distrax, DISTRAX),
}


def main() -> None:
    packages = "jax", "tfp-nightly", "numpyro", "distrax"
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages), "\n")
    print(f"| Family | {' | '.join(LIBRARIES)} |\n|---|{'--:|' * len(LIBRARIES)}")
    for form in families.FORMS:
        cases = families.cases(form, SETS)
        truth, cells = np.array([families.exact(form, case) for case in cases]), []
        for find in LIBRARIES.values():
            if (log_prob := find(form)) is None:
                cells.append("")
                continue
            with warnings.catch_warnings(action="ignore"):
                values = jax.jit(log_prob)(**families.stacked(cases))
            errors = families.relative_errors(values, truth)
            finite = np.isfinite(errors)
            cells.append(
                f"{errors[finite].max():.0e}".replace("e-0", "e-").replace("e+0", "e")
                + "*" * (not finite.all())
            )
        print(f"| {form} | {' | '.join(cells)} |", flush=True)
    print("\n\\* Some results are also infinite or NaN.")


if __name__ == "__main__":
    main()
