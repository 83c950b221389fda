"""The contract table: at least one row for every public op."""

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping

import numpy as np
import optax

import fnops
import optim
from tests.optim.support import KEY, SAMPLERS, noise_of
from tests.reference import losses, normalization, optimizers, pooling
from tests.support import normal


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """One use of an op.

    Attributes:
        name: The op's public name, then any words that tell its rows apart.
        call: `call(ops, *inputs, **scalars)`, where `ops` is the product or the references.
        inputs: Float arrays, all of which are differentiated.
        dtypes: Per output, "same" as the first input, "wide" (at least float32), or "int".
        scalars: Two values for each number that may be traced.
        smooth: How many of the first outputs carry gradients.
        batched: How many of the first inputs have a batch axis 0, which four devices divide.
        across: If the op takes `axis_name`: per output, whether it keeps the batch axis.
        integers: The dtype of the first output for int32 inputs, if the op takes them.
        true_curvature: Whether second derivatives are those of the values.
    """

    name: str
    call: Callable
    inputs: tuple
    dtypes: tuple = ("same",)
    scalars: Mapping = dataclasses.field(default_factory=dict)
    smooth: int = 1
    batched: int = 1
    across: tuple | None = None
    integers: str | None = "float32"
    true_curvature: bool = True


_TRANSFORMS = {
    "lamb": optim.lamb,
    "lars": optim.lars,
    "adamax_clip": optim.adamax_clip,
    "scale_by_trust_ratio": optim.scale_by_trust_ratio,
    "clip_by_leaf_norm": optim.clip_by_leaf_norm,
    "with_master_weights": lambda **options: optim.with_master_weights(optim.lamb(**options)),
    **{name: functools.partial(getattr(optim, name), key=KEY) for name in SAMPLERS},
}


def _our_steps(name, w, gradients, **options):
    optimizer = _TRANSFORMS[name](**options)
    state = optimizer.init(w)
    for g in gradients:
        updates, state = optimizer.update(g, state, w)
        w = optax.apply_updates(w, updates)
    return w


def _true_steps(name, w, gradients, learning_rate=None, **options):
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

    return Row(f"optim.{name}", call, inputs, scalars=scalars, batched=3, integers=None)


PRODUCT = types.SimpleNamespace(**vars(fnops), steps=_our_steps)
REFERENCE = types.SimpleNamespace(
    **{**vars(pooling), **vars(normalization), **vars(losses)}, steps=_true_steps
)

# Public names that are not functions of arrays. Each has tests of its own.
NOT_OPS = {
    "fnops.RunningStats",
    "fnops.tree.Selector",
    "fnops.tree.exclude",
    "fnops.tree.include",
    "fnops.tree.paths",
    "optim.AdamaxClipState",
    "optim.LambState",
    "optim.LangevinState",
    "optim.LarsState",
    "optim.MasterWeightsState",
    "optim.PsgldState",
    "optim.SghmcState",
    "optim.TrustRatioState",
    "optim.describe",
    "optim.reseed",
    "optim.sample_chains",
    "optim.trust_ratios",
    "optim.exclude",
    "optim.include",
}

# Distinct in every dtype and further apart than a finite difference, so that no maximum ties.
IMAGES = (np.random.default_rng(0).permutation(240).reshape(4, 5, 4, 3) - 119.5).astype("f4") / 64
SCALE, BIAS, MEAN, VARIANCE = normal(3, seed=1), normal(3, seed=2), normal(3), 1 + normal(3) ** 2
LOGITS, MATRIX = 3 * normal(8, 5), normal(8, 5, seed=3)
KEEP = np.array([True, True, False, True])[None, None, :, None]
RATE = {"learning_rate": (0.1, 0.2)}
EPS = {"eps": (1e-3, 0.1)}


def _ids(x):
    """Class ids that repeat every two rows, and so are the same on each shard."""
    return np.resize([4, 1], len(x))


ROWS = [
    Row(
        "fnops.max_pool",
        lambda ops, x: ops.max_pool(x, (3, 2), (2, 1), "SAME"),
        (IMAGES,),
        integers="int32",
    ),
    Row(
        "fnops.max_pool native",  # A prime size too large to unroll takes the accelerators' path.
        lambda ops, x: ops.max_pool(x, (29,), 7, 3, channel_axis=None),
        (IMAGES.reshape(4, 60),),
        integers="int32",
    ),
    Row(
        "fnops.avg_pool",
        lambda ops, x: ops.avg_pool(x, (3, 2), 2, (1, 0), ceil_mode=True, channel_axis=1),
        (IMAGES,),
    ),
    Row(
        "fnops.min_pool",
        lambda ops, x: ops.min_pool(x, (2, 2), 1, dilation=2),
        (IMAGES,),
        integers="int32",
    ),
    Row(
        "fnops.max_pool_with_indices",
        lambda ops, x: ops.max_pool_with_indices(x, (2, 2), ceil_mode=True),
        (IMAGES,),
        dtypes=("same", "int"),
        integers="int32",
    ),
    Row(
        "fnops.max_unpool",
        lambda ops, y: ops.max_unpool(y, np.arange(240).reshape(4, 5, 4, 3) % 17, (6, 3)),
        (IMAGES,),
    ),
    Row(
        "fnops.lp_pool",
        lambda ops, x, **k: ops.lp_pool(x, (3, 2), 2, "SAME", **k),
        (IMAGES,),
        scalars={"p": (3.0, 2.0)},
    ),
    Row("fnops.adaptive_avg_pool", lambda ops, x: ops.adaptive_avg_pool(x, (3, 2)), (IMAGES,)),
    Row(
        "fnops.adaptive_max_pool",
        lambda ops, x: ops.adaptive_max_pool(x, (2, 3)),
        (IMAGES,),
        integers="int32",
    ),
    Row(
        "fnops.moments",
        lambda ops, x, **k: ops.moments(x, (0, 2), where=KEEP, **k),
        (IMAGES,),
        dtypes=("wide", "wide"),
        smooth=2,
        across=(False, False),
    ),
    Row(
        "fnops.batch_norm training",
        lambda ops, x, s, b, **k: ops.batch_norm(x, (MEAN, VARIANCE), s, b, training=True, **k),
        (IMAGES, SCALE, BIAS),
        dtypes=("same", "float32", "float32"),
        scalars={**EPS, "decay": (0.9, 0.5)},
        across=(True, False, False),
    ),
    Row(
        "fnops.batch_norm inference",
        lambda ops, x, m, v, s, **k: ops.batch_norm(x, (m, v), s, training=False, **k)[0],
        (IMAGES, MEAN, VARIANCE, SCALE),
        scalars=EPS,
    ),
    Row(
        "fnops.fold_batch_norm",
        lambda ops, s, m, v, **k: ops.fold_batch_norm((m, v), s, m, **k),
        (normal(8), normal(8, seed=1), 1 + normal(8, seed=2) ** 2),
        dtypes=("wide", "wide"),
        scalars=EPS,
        smooth=2,
        batched=3,
    ),
    Row(
        "fnops.layer_norm",
        lambda ops, *x, **k: ops.layer_norm(*x, **k),
        (MATRIX, normal(5), normal(5, seed=1)),
        scalars=EPS,
    ),
    Row(
        "fnops.layer_norm split",
        lambda ops, x, s, **k: ops.layer_norm(x, s, axis=0, **k),
        (MATRIX, normal(8)),
        batched=2,
        across=(True,),
    ),
    Row(
        "fnops.rms_norm",
        lambda ops, x, s, **k: ops.rms_norm(x, s, axis=0, where=KEEP, **k),
        (IMAGES, normal(4)),
        scalars=EPS,
        batched=2,
        across=(True,),
    ),
    Row(
        "fnops.group_norm",
        lambda ops, x, s, b, **k: ops.group_norm(x, 2, s, b, channel_axis=2, **k),
        (IMAGES, normal(4), normal(4, seed=1)),
        scalars=EPS,
    ),
    Row(
        "fnops.instance_norm",
        lambda ops, *x, **k: ops.instance_norm(*x, where=KEEP, **k),
        (IMAGES, SCALE, BIAS),
        scalars=EPS,
    ),
    Row(
        "fnops.local_response_norm",
        lambda ops, x, **k: ops.local_response_norm(x, 4, **k),
        (MATRIX,),
        scalars={"alpha": (0.5, 1.0), "beta": (0.75, 0.5), "k": (1.0, 2.0)},
    ),
    Row("fnops.weight_norm", lambda ops, *x: ops.weight_norm(*x), (IMAGES, SCALE)),
    Row(
        "fnops.weight_norm_init",
        lambda ops, x, **k: ops.weight_norm_init(x, **k),
        (MATRIX,),
        dtypes=("wide", "wide"),
        scalars={"scale": (0.5, 2.0), **EPS},
        smooth=2,
    ),
    Row(
        # The iteration carries no gradient, so finite differences agree only once it has converged,
        # and only to first order.
        "fnops.spectral_norm",
        lambda ops, w: ops.spectral_norm(w, np.ones(5, np.float32), steps=30),
        (1 + MATRIX,),
        dtypes=("same", "float32"),
        true_curvature=False,
    ),
    Row(
        "fnops.reduce_loss",
        lambda ops, x, w, **k: ops.reduce_loss(x, weights=w, reduction="weighted_mean", **k),
        (LOGITS, 0.25 + MATRIX**2),
        dtypes=("wide",),
        batched=2,
        across=(False,),
    ),
    Row(
        "fnops.softmax_cross_entropy ids",
        lambda ops, x, w, **k: ops.softmax_cross_entropy(
            x, _ids(x), class_weights=w, reduction="weighted_mean", **k
        ),
        (LOGITS, 1 + normal(5) ** 2),
        dtypes=("wide",),
        scalars={"label_smoothing": (0.1, 0.0), "z_loss": (0.01, 0.0)},
        across=(False,),
    ),
    Row(
        "fnops.softmax_cross_entropy probabilities",
        lambda ops, x, p, **k: ops.softmax_cross_entropy(x, p, **k),
        (LOGITS, 0.25 + MATRIX**2),
        dtypes=("wide",),
        scalars={"label_smoothing": (0.2, 0.1)},
        batched=2,
        across=(True,),
    ),
    Row("fnops.l2_loss", lambda ops, x: ops.l2_loss(x), (MATRIX,), dtypes=("wide",)),
    Row(
        "fnops.l2_penalty",
        lambda ops, a, b, scale: ops.l2_penalty([a, b], scale),
        (MATRIX, SCALE),
        dtypes=("wide",),
        scalars={"scale": (0.5, 2.0)},
    ),
    _optimizer("lamb", **RATE, weight_decay=(0.1, 0.0), b2=(0.99, 0.9), **EPS),
    _optimizer("lars", **RATE, weight_decay=(0.1, 0.0), trust_coefficient=(0.5, 1.0)),
    _optimizer("adamax_clip", **RATE, clip_eps=(1.0, 0.5), clip_multiplier=(1.2, 2.0)),
    _optimizer("sgld", **RATE, temperature=(0.5, 1.0), num_data=(10, 20)),
    _optimizer("psgld", **RATE, decay=(0.5, 0.9), adapt_steps=(2, 1)),
    _optimizer("sghmc", **RATE, momentum=(0.5, 0.9)),
    _optimizer("add_langevin_noise", **RATE),
    _optimizer("scale_by_trust_ratio", trust_coefficient=(0.5, 0.1)),
    _optimizer("clip_by_leaf_norm", max_norm=(10.0, 1.0)),
    _optimizer("with_master_weights", **RATE),
]
