import functools

import numpy as np

from tests.contracts.rows.row import IMAGES, LOGITS, MATRIX, SCALE, Row
from tests.optim.support import KEY
from tests.support import normal

PROBABILITIES = 1 / (1 + np.exp(MATRIX))
BOXES = [
    np.hstack([normal(8, 2, seed=s), normal(8, 2, seed=s) + 1 + normal(8, 2) ** 2]) for s in (1, 2)
]
FLOWS = IMAGES[..., :2], IMAGES[:, :2, 1:, 1:]
Loss = functools.partial(Row, dtypes=("wide",))


def _ids(x):
    """Class ids that repeat every two rows, and so are the same on each shard."""
    return np.resize([4, 1], len(x))


def _paired(name, *inputs, scalars=None, **options):
    """A loss of batched arrays alone. All share `reduce_loss`, which has a row across shards."""

    def call(ops, *inputs, **scalars):
        return getattr(ops, name.split()[0])(*inputs, **options, **scalars)

    return Loss(f"fnops.{name}", call, inputs, scalars=scalars or {}, batched=len(inputs))


def _distillation(kind):
    """The teacher takes no gradient, and so is no input."""
    teacher = LOGITS[:, :3] / 3, normal(3, 7, seed=2)
    return Loss(
        f"fnops.linear_distillation_loss {kind}",
        lambda ops, x, w, **k: ops.linear_distillation_loss(
            x, w, *teacher, kind=kind, chunk_size=3, **k
        ),
        (MATRIX, normal(5, 7)),
        scalars={"temperature": (2.0, 1.0)},
        any_batch=False,
        projects=True,
        extended=True,
    )


ROWS = [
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
        any_batch=False,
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
    Loss(
        "fnops.nll_loss",
        lambda ops, x, w, **k: ops.nll_loss(
            x, _ids(x), class_weights=w, reduction="weighted_mean", **k
        ),
        (-(LOGITS**2), 1 + normal(5) ** 2),
        any_batch=False,
        across=(False,),
    ),
    Loss(
        "fnops.softmax_focal_loss ids",
        lambda ops, x, w, **k: ops.softmax_focal_loss(
            x, _ids(x), class_weights=w, reduction="weighted_mean", **k
        ),
        (LOGITS, 1 + normal(5) ** 2),
        scalars={"gamma": (1.5, 0.0)},
        any_batch=False,
        across=(False,),
    ),
    _paired(
        "softmax_focal_loss probabilities", LOGITS, 0.25 + MATRIX**2, scalars={"gamma": (0.5, 2.0)}
    ),
    _paired("kl_loss", -1 - LOGITS**2, 0.5 + PROBABILITIES / 4),
    _paired("binary_cross_entropy", 0.125 + PROBABILITIES / 8, PROBABILITIES[::-1] / 4),
    Row("fnops.l2_loss", lambda ops, x: ops.l2_loss(x), (MATRIX,), dtypes=("wide",)),
    Row(
        "fnops.l2_penalty",
        lambda ops, a, b, scale: ops.l2_penalty([a, b], scale),
        (MATRIX, SCALE),
        dtypes=("wide",),
        scalars={"scale": (0.5, 2.0)},
    ),
    Loss(
        "fnops.linear_cross_entropy",
        lambda ops, x, w, b, **k: ops.linear_cross_entropy(x, w, 4, bias=b, chunk_size=3, **k),
        (MATRIX, normal(5, 7), normal(7, seed=1)),
        scalars={"label_smoothing": (0.1, 0.0), "z_loss": (0.01, 0.0)},
        across=(True,),
        projects=True,
    ),
    Loss(
        "fnops.linear_cross_entropy probabilities",
        lambda ops, x, p, w, class_weights, **k: ops.linear_cross_entropy(
            x, w, p, class_weights=class_weights, chunk_size=3, reduction="weighted_mean", **k
        ),
        (MATRIX, 0.25 + normal(8, 7) ** 2, normal(5, 7), 1 + normal(7) ** 2),
        scalars={"soft_cap": (2.0, 5.0)},
        batched=2,
        across=(False,),
        projects=True,
        extended=True,
    ),
    Row(
        "fnops.linear_token_stats",
        lambda ops, x, w, b, **k: tuple(ops.linear_token_stats(x, w, 4, bias=b, chunk_size=3, **k)),
        (MATRIX, normal(5, 7), normal(7, seed=1)),
        dtypes=("wide", "wide", "wide", "int"),
        scalars={"temperature": (2.0, 0.5), "soft_cap": (4.0, 8.0)},
        smooth=3,
        projects=True,
        extended=True,
    ),
    _distillation("js"),
    _distillation("reverse_kl"),
    _paired(
        "sigmoid_cross_entropy",
        LOGITS,
        PROBABILITIES / 4,
        scalars={"label_smoothing": (0.1, 0.0), "pos_weight": (2.0, 0.5)},
    ),
    _paired(
        "sigmoid_focal_loss",
        LOGITS,
        PROBABILITIES / 4,
        scalars={"alpha": (0.25, 0.5), "gamma": (1.5, 0.0)},
    ),
    Loss("fnops.hinge_loss", lambda ops, x: ops.hinge_loss(x, -1), (LOGITS,)),
    _paired("squared_error", LOGITS, MATRIX),
    _paired("absolute_error", LOGITS, MATRIX),
    _paired("log_cosh_loss", LOGITS, MATRIX),
    _paired("huber_loss", LOGITS, MATRIX, scalars={"delta": (1.5, 0.5)}),
    _paired("smooth_l1_loss", LOGITS, MATRIX, scalars={"beta": (1.5, 0.0)}),
    _paired(
        "gaussian_nll_loss", LOGITS, MATRIX, 1 + normal(8, 1) ** 2, scalars={"eps": (1e-3, 0.1)}
    ),
    _paired("poisson_loss", MATRIX, LOGITS**2),
    _paired(
        "poisson_loss rates",
        1 + MATRIX**2,
        LOGITS**2,
        log_input=False,
        full=True,
        scalars={"eps": (1e-3, 0.1)},
    ),
    _paired("reconstruction_loss", LOGITS, MATRIX, kind="l2"),
    _paired(
        "contrastive_loss",
        MATRIX**2,
        PROBABILITIES / 4,
        scalars={"positive_margin": (0.1, 0.0), "negative_margin": (1.0, 2.0)},
    ),
    _paired(
        "triplet_loss", MATRIX, LOGITS / 3, normal(8, 5, seed=5), scalars={"margin": (1.0, 0.5)}
    ),
    Loss(
        "fnops.nt_xent_loss",
        lambda ops, a, b, **k: ops.nt_xent_loss(a, b, **k),
        (LOGITS, MATRIX),
        scalars={"temperature": (0.5, 0.2)},
        batched=2,
        gathers=True,
        across=(True,),
    ),
    Loss(
        "fnops.distillation_loss",  # The teacher takes no gradient, and so is no input.
        lambda ops, x, **k: ops.distillation_loss(x, MATRIX, **k),
        (LOGITS,),
        scalars={"temperature": (2.0, 1.0)},
        any_batch=False,
    ),
    _paired(
        "dice_loss",
        PROBABILITIES / 4,
        PROBABILITIES[::-1] / 4,
        axis=1,
        scalars={"smooth": (1.0, 0.0)},
    ),
    _paired(
        "tversky_loss",
        PROBABILITIES / 4,
        PROBABILITIES[::-1] / 4,
        axis=1,
        scalars={"alpha": (0.3, 1.0), "beta": (0.7, 0.0), "smooth": (1.0, 0.0)},
    ),
    _paired("box_iou_loss", *BOXES),
    _paired("endpoint_error", LOGITS, MATRIX),
    _paired("flow_outlier_rate", LOGITS[:, :2], MATRIX[:, :2]),
    Loss(
        "fnops.multiscale_endpoint_loss",
        lambda ops, target, flow: ops.multiscale_endpoint_loss(
            [flow, 2 * target], target, [0.5, 0.25]
        ),
        FLOWS,
        batched=2,
    ),
    Loss(
        "fnops.multilevel_loss",
        lambda ops, x, y, **k: ops.multilevel_loss(ops.huber_loss, {3: x, 4: y}, {3: y, 4: 0}, **k),
        (LOGITS, MATRIX),
        scalars={"normalizer": (4.0, 8.0)},
        batched=2,
    ),
    Loss(
        "fnops.gradient_penalty",
        lambda ops, x, w, **k: ops.gradient_penalty(
            lambda x: (w * x * x).sum(), x, x, key=KEY, **k
        ),
        (MATRIX, normal(5)),
        across=(True,),
        rounds_to_input=True,
        cancels=True,
    ),
    Loss(
        "fnops.l1_penalty",
        lambda ops, a, b, scale: ops.l1_penalty([a, b], scale),
        (MATRIX, SCALE),
        scalars={"scale": (0.5, 2.0)},
    ),
]


def _on_many_tokens(ops, x, w, b, **options):
    """Enough of them for a GPU to take blocks of tokens."""
    tokens = x[:, None] * np.linspace(0, 1, 515).astype(x.dtype)[None, :, None]
    return ops.linear_cross_entropy(tokens, w, 4, bias=b, reduction="mean", **options)


MANY_TOKENS = Loss(
    "fnops.linear_cross_entropy many tokens",
    _on_many_tokens,
    (MATRIX, normal(5, 7), normal(7, seed=1)),
    scalars={"label_smoothing": (0.1, 0.0), "z_loss": (0.01, 0.0)},
    across=(False,),
    integers=None,
    rounds_to_input=True,
    projects=True,
)
