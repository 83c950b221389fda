"""Four compiled programs for each form, which the tests of the families share.

Each program has a fixed batch size, and takes its cases as data. So a new case compiles nothing.
"""

import functools

import jax
import numpy as np

from tests.distributions import families as f

ROWS = 256  # The batch size of `log_prob`, `cdf` and the statistics.
DRAWS, COLUMNS = (
    2_000,
    12,
)  # One call of a sampler makes this many draws of this many batch entries.


def log_prob_and_gradients(form, arguments):
    """`arguments` holds `x` and the parameters, with one row for each case."""
    return _in_batches(functools.partial(_log_prob_and_gradients, form.cls), arguments)


def cdf(form, arguments):
    return _in_batches(functools.partial(_cdf, form.cls), arguments)


def statistics(form, parameters):
    """A dict of those of the mean, variance, mode and entropy that have a closed form."""
    return _in_batches(functools.partial(_statistics, form.cls), parameters)


def draws(form, parameter_sets, count=DRAWS):
    """For each of up to `COLUMNS` sets of parameters, at least `count` draws."""
    parameters = _padded(f.stacked(parameter_sets), COLUMNS)
    keys = [jax.random.key(seed) for seed in range(-(-count // DRAWS))]
    results = np.concatenate([_sample(form.cls, parameters, key) for key in keys])
    return np.moveaxis(results, 1, 0)[: len(parameter_sets)]


def _split(cls, arguments):
    return cls(**{name: x for name, x in arguments.items() if name != "x"}), arguments["x"]


@functools.partial(jax.jit, static_argnums=0)
def _log_prob_and_gradients(cls, arguments):
    def total(arguments):
        values = cls.log_prob(*_split(cls, arguments))
        return values.sum(), values

    gradients, values = jax.grad(total, has_aux=True)(arguments)
    return values, gradients


@functools.partial(jax.jit, static_argnums=0)
def _cdf(cls, arguments):
    return cls.cdf(*_split(cls, arguments))


@functools.partial(jax.jit, static_argnums=0)
def _statistics(cls, parameters):
    d, results = cls(**parameters), {}
    for name in "mean", "variance", "mode", "entropy":
        try:
            results[name] = getattr(d, name)()
        except NotImplementedError:
            continue
    return results


@functools.partial(jax.jit, static_argnums=0)
def _sample(cls, parameters, key):
    return cls(**parameters).sample(key, DRAWS)


def _padded(arguments, rows):
    """Repeats the rows of each array until there are `rows` of them."""
    return {name: np.resize(x, (rows, *x.shape[1:])) for name, x in arguments.items()}


def _in_batches(program, arguments):
    count = len(next(iter(arguments.values())))
    batches = [
        program(_padded({name: x[start : start + ROWS] for name, x in arguments.items()}, ROWS))
        for start in range(0, count, ROWS)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)
