"""Stochastic gradient Langevin dynamics, and its noise alone."""

from typing import NamedTuple

import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.keys import checked_key
from fnops._core.trees.layout import AxisNameOrSpecs
from fnops._core.trees.paths import PyTree
from fnops._special.arithmetic import safe_sqrt
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar, ScalarOrSchedule
from optim._leaves import Leaves
from optim._noise import draw_noise, langevin_variance_per_lr, new_stream
from optim._rules import apply_rule
from optim._transform import init_count, make_transform, next_count


class _Hyperparameters(NamedTuple):
    minus_lr: Scalar  # -lr; or 1, where the input is a finished update and only noise is added.
    noise_std: Array  # sqrt(2 * lr * temperature / num_data)


def _rule(g: Array, noise: Array, hp: _Hyperparameters) -> tuple[Array]:
    """The update of SGLD for one leaf. `noise` is standard normal."""
    return (hp.minus_lr * g + hp.noise_std * noise,)


class LangevinState(NamedTuple):
    """The state of `sgld` and of `add_langevin_noise`.

    Attributes:
        count: Steps taken, as int32.
        key: The noise stream, as uint32 data.

    Examples:
        >>> print(optim.sgld(0.1, key=jax.random.key(0)).init(jnp.ones(2)).key.shape)
        (4,)
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    key: Array


def sgld(
    learning_rate: ScalarOrSchedule,
    *,
    key: Array,
    temperature: Scalar = 1.0,
    num_data: Scalar = 1,
    axis_name: AxisNameOrSpecs = None,
) -> optax.GradientTransformationExtraArgs:
    """Stochastic gradient Langevin dynamics, after Welling and Teh (2011).

        w += -lr * g + sqrt(2 * lr * temperature / num_data) * N(0, 1)

    With `g` the gradient of the negative log-posterior over `num_data`, the iterates follow the
    posterior as `lr` goes to 0. Noise is drawn in at least float32, independently for each entry
    and step.

    Args:
        learning_rate: A float or an optax schedule.
        key: Seeds the noise at `init`. Chains that share a sampler need `reseed`.
        temperature: 1 samples the posterior, and 0 is plain SGD.
        num_data: The size of the whole data set, if the loss is a mean over examples.
        axis_name: Inside `shard_map`, replicas of a leaf get the same noise and its shards
            independent noise. The gradient's type tells which is which. With `check_vma=False` it
            does not, so pass the parameters' `PartitionSpec`s here, as a tree or tree prefix.

    Examples:
        >>> sampler = optim.sgld(0.5, key=jax.random.key(0))
        >>> updates, _ = sampler.update(jnp.full(10**6, 4.0), sampler.init(jnp.zeros(10**6)))
        >>> print(f"{updates.mean():.1f} {updates.std():.1f}")
        -2.0 1.0
    """
    return _langevin(
        "sgld",
        learning_rate,
        key=key,
        temperature=temperature,
        num_data=num_data,
        axis_name=axis_name,
    )


def add_langevin_noise(
    learning_rate: ScalarOrSchedule,
    *,
    key: Array,
    temperature: Scalar = 1.0,
    num_data: Scalar = 1,
    axis_name: AxisNameOrSpecs = None,
) -> optax.GradientTransformationExtraArgs:
    """Adds `sgld`'s noise to finished updates. Chain it after an optimizer with the same rate.

    Examples:
        >>> noise = optim.add_langevin_noise(0.5, key=jax.random.key(0))
        >>> updates, _ = noise.update(jnp.full(10**6, 4.0), noise.init(jnp.zeros(10**6)))
        >>> print(f"{updates.mean():.1f} {updates.std():.1f}")
        4.0 1.0
    """
    return _langevin(
        "add_langevin_noise",
        learning_rate,
        key=key,
        temperature=temperature,
        num_data=num_data,
        axis_name=axis_name,
        noise_only=True,
    )


def _langevin(
    name: str,
    learning_rate: ScalarOrSchedule,
    *,
    key: Array,
    temperature: Scalar,
    num_data: Scalar,
    axis_name: AxisNameOrSpecs,
    noise_only: bool = False,
) -> optax.GradientTransformationExtraArgs:
    with error_context(name):
        schedule, key = check.schedule(learning_rate), checked_key(key)
        layout = check.layout(axis_name)
        variance_per_lr = langevin_variance_per_lr(temperature, num_data)

    def init(params: PyTree) -> LangevinState:
        return LangevinState(init_count(), new_stream(key))

    def update(
        updates: PyTree, state: LangevinState, params: PyTree
    ) -> tuple[PyTree, LangevinState]:
        leaves, lr = Leaves(updates, "`updates`"), schedule(state.count)
        hp = _Hyperparameters(
            minus_lr=1.0 if noise_only else -lr, noise_std=safe_sqrt(lr * variance_per_lr)
        )
        gradients = leaves.gradients(updates, real=True)
        leaves.check_optional(params)
        stream, noise = draw_noise(state.key, leaves, gradients, layout)
        (updates,) = apply_rule(_rule, leaves, gradients, hp=hp, per_leaf=noise)
        return updates, LangevinState(next_count(state.count), stream)

    return make_transform(name, LangevinState, init, update)
