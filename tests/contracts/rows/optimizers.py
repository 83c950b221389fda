import functools

import jax.numpy as jnp
import optax

import optim
from fnops._sharding.varying import cast_varying, varying_axes
from tests.contracts.rows.row import EPS, LOGITS, MATRIX, RATE, Row
from tests.optim.support import KEY, SAMPLERS, noise_of
from tests.reference import optimizers
from tests.support import normal

_TRANSFORMS = {
    "lamb": optim.lamb,
    "lars": optim.lars,
    "adamax_clip": optim.adamax_clip,
    "recursive_coin_betting": optim.recursive_coin_betting,
    "scale_by_trust_ratio": optim.scale_by_trust_ratio,
    "clip_by_leaf_norm": optim.clip_by_leaf_norm,
    "with_master_weights": lambda **options: optim.with_master_weights(optim.lamb(**options)),
    **{name: functools.partial(getattr(optim, name), key=KEY) for name in SAMPLERS},
}


def our_steps(name, w, gradients, **options):
    optimizer = _TRANSFORMS[name](**options)
    state = optimizer.init(w)
    if not options.get("axis_name"):  # A stream of its own keeps a shard's noise as it is alone.
        state = cast_varying(state, varying_axes(jnp.asarray(w)))
    for g in gradients:
        updates, state = optimizer.update(g, state, w)
        w = optax.apply_updates(w, updates)
    return w


def true_steps(name, w, gradients, learning_rate=None, **options):
    if name in SAMPLERS:
        options["noise"] = noise_of(KEY, len(gradients), w.shape)
    rates = [] if learning_rate is None else [[learning_rate] * len(gradients)]
    rule = getattr(optimizers, "lamb" if name == "with_master_weights" else name)
    return rule(w, gradients, *rates, **options)


def _optimizer(name, **scalars):
    """Two steps, as a function of the weights and of both gradients."""
    inputs = LOGITS, 2 + MATRIX**2, normal(8, 5, seed=4)

    def call(ops, w, g, h, **options):
        return ops.steps(name, w, [g, h], **options)

    return Row(
        f"optim.{name}",
        call,
        inputs,
        scalars=scalars,
        across=None if name in (*SAMPLERS, "adamax_clip") else (True,),
        batched=3,
        integers=None,
        any_batch=False,
        cancels=True,
    )


ROWS = [
    _optimizer("lamb", **RATE, weight_decay=(0.1, 0.0), b2=(0.99, 0.9), **EPS),
    _optimizer("lars", **RATE, weight_decay=(0.1, 0.0), trust_coefficient=(0.5, 1.0)),
    _optimizer("adamax_clip", **RATE, clip_eps=(1.0, 0.5), clip_multiplier=(1.2, 2.0)),
    _optimizer("sgld", **RATE, temperature=(0.5, 1.0), num_data=(10, 20)),
    _optimizer("psgld", **RATE, decay=(0.5, 0.9), adapt_steps=(2, 1)),
    _optimizer("sghmc", **RATE, momentum=(0.5, 0.9)),
    _optimizer("add_langevin_noise", **RATE),
    _optimizer("scale_by_trust_ratio", trust_coefficient=(0.5, 0.1)),
    _optimizer("clip_by_leaf_norm", max_norm=(10.0, 1.0)),
    _optimizer("recursive_coin_betting", initial_wealth=(20.0, 1.0)),
    _optimizer("with_master_weights", **RATE),
]
