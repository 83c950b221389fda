"""Records the losses and norms of TensorFlow and Keras.

Run by hand, with `tensorflow-cpu` installed: python -m tests.parity.record_tensorflow_losses
"""

import itertools

import keras
import numpy as np
import tensorflow as tf

from tests.parity.fixtures import loss_inputs, save
from tests.parity.record_tensorflow import case

D = loss_inputs()
REDUCTIONS = {
    "none": "none",
    "sum": "sum",
    "mean": "sum_over_batch_size",
    "weighted_mean": "mean_with_sample_weight",
}


def keras_losses():
    """Keras averages over the last axis first, so an elementwise loss gets one of size 1."""
    logits, smooth, losses = {"from_logits": True}, {"label_smoothing": 0.1}, keras.losses
    focal = {**logits, "apply_class_balancing": True}
    x, y, hard, ignored = D.x[:, 0], D.y[:, 0], D.hard[:, 0], np.array(D.some_ignored)
    table = [
        (
            "softmax_cross_entropy",
            smooth,
            losses.CategoricalCrossentropy,
            logits | smooth,
            D.x,
            D.soft,
        ),
        (
            "softmax_cross_entropy",
            {"ignore_index": -100},
            losses.SparseCategoricalCrossentropy,
            logits | {"ignore_class": -100},
            D.x,
            ignored,
        ),
        ("sigmoid_cross_entropy", smooth, losses.BinaryCrossentropy, logits | smooth, x, hard),
        ("sigmoid_focal_loss", {}, losses.BinaryFocalCrossentropy, focal, x, hard),
        ("hinge_loss", {}, losses.Hinge, {}, x, 2 * hard - 1),
        ("squared_error", {}, losses.MeanSquaredError, {}, x, y),
        ("absolute_error", {}, losses.MeanAbsoluteError, {}, x, y),
        ("log_cosh_loss", {}, losses.LogCosh, {}, x, y),
        ("huber_loss", {"delta": 0.5}, losses.Huber, {"delta": 0.5}, x, y),
    ]
    for (op, ours, kind, theirs, x, y), reduction in itertools.product(table, REDUCTIONS):
        if y is ignored and reduction == "weighted_mean":
            continue  # Keras rescales the weights of kept rows, and then divides by their sum.
        loss = kind(**theirs, reduction=REDUCTIONS[reduction])

        def function(x, loss=loss, y=y):
            y, x = (y[:, None], x[:, None]) if x.ndim == 1 else (y, x)
            return loss(y, x, sample_weight=D.per_row)

        second = "targets" if "error" in op or op in ("log_cosh_loss", "huber_loss") else "labels"
        yield case(
            op,
            {**ours, second: y.tolist(), "weights": D.per_row, "reduction": reduction},
            function,
            x,
        )


def functions():
    nn, ids = tf.nn, {"labels": D.ids}
    yield case(
        "softmax_cross_entropy",
        ids,
        lambda x: nn.sparse_softmax_cross_entropy_with_logits(D.ids, x),
        D.x,
    )
    yield case(
        "sigmoid_cross_entropy",
        {"pos_weight": D.per_class},
        lambda x, y: nn.weighted_cross_entropy_with_logits(y, x, D.per_class),
        D.x,
        D.soft,
    )
    yield case("poisson_loss", {}, lambda x, y: nn.log_poisson_loss(y, x), D.x, D.y**2)
    yield case(
        "dice_loss",
        {"axis": 1, "smooth": 0.0},
        lambda p, t: keras.losses.dice(t, p, axis=1),
        D.soft,
        D.hard,
    )
    yield case("l2_loss", {}, nn.l2_loss, D.x)
    yield case("l1_penalty", {"scale": 0.1}, keras.regularizers.L1(0.1), D.x)
    yield case("l2_penalty", {"scale": 0.2}, keras.regularizers.L2(0.1), D.x)
    yield case("normalize", {}, lambda x: nn.l2_normalize(x, -1), D.x)
    yield case(
        "clip_by_norm", {"max_norm": 3.0, "axis": 1}, lambda x: tf.clip_by_norm(x, 3.0, [1]), D.x
    )
    yield case("tree_clipped", {}, lambda *xs: tf.clip_by_global_norm(xs, 1.5)[0], D.x, D.per_row)


if __name__ == "__main__":
    save("tensorflow_losses", tf.__version__, [*keras_losses(), *functions()])
