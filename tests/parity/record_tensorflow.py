"""Records TensorFlow's outputs and gradients.

Run by hand, with `tensorflow-cpu` installed: python -m tests.parity.record_tensorflow
"""

import itertools

import keras
import numpy as np
import tensorflow as tf

from tests.parity.fixtures import cotangent, data, save

SPATIAL = {1: (11,), 2: (7, 6), 3: (5, 4, 6)}


def case(op, options, function, *inputs):
    """`fnops.<op>(*inputs, **options)` should equal `function(*inputs)`."""
    tensors = [tf.constant(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        outputs = tf.nest.flatten(function(*tensors))
    gradients = tape.gradient(outputs[0], tensors, tf.constant(cotangent(outputs[0].shape)))
    return {
        "op": op,
        "options": options,
        "inputs": inputs,
        "outputs": [y.numpy() for y in outputs],
        "gradients": [g.numpy() for g in gradients],
    }


def pooling():
    grid = itertools.product(SPATIAL, [(2, 2), (3, 2), (4, 3)], ["SAME", "VALID"], ["max", "avg"])
    for rank, (size, stride), padding, kind in grid:
        if padding == "VALID" and size != 3:
            continue

        def pool(x, kind=kind, settings=(size, stride, padding, f"N{'DHW'[-rank:]}C")):
            return getattr(tf.nn, f"{kind}_pool")(x, *settings)

        # In three dimensions, TensorFlow gives every tied entry the whole gradient.
        x = data(2, *SPATIAL[rank], 2, seed=rank, ties=kind == "max" and rank < 3)
        options = {"window": [size] * rank, "strides": stride, "padding": padding}
        yield case(f"{kind}_pool", options, pool, x)


def normalization():
    x, scale, bias = data(2, 4, 3, 4), data(4, seed=1), data(4, seed=2)
    for layout, axis in ("NHWC", -1), ("NCHW", 1):

        def fused(*inputs, layout=layout):
            return tf.compat.v1.nn.fused_batch_norm(*inputs, epsilon=1e-3, data_format=layout)

        options = {"eps": 1e-3, "channel_axis": axis, "unbiased_running_variance": True}
        yield case("batch_norm_with_moments", options, fused, x, scale, bias)
    yield case("moments", {"axis": [0, 2]}, lambda x: tf.nn.moments(x, [0, 2]), x)
    yield case("l2_loss", {}, tf.nn.l2_loss, x)
    options = {"size": 3, "alpha": 3 * 0.25, "k": 2.0, "beta": 0.5}
    yield case("local_response_norm", options, lambda x: tf.nn.lrn(x, 1, 2.0, 0.25, 0.5), x)


def running_statistics():
    batches = [i + (1 + i) * data(2, 2, 3, 2, seed=i) for i in range(4)]
    for layout, axis in ("NHWC", -1), ("NCHW", 1):
        layer = keras.layers.BatchNormalization(axis)
        outputs = [layer(x, training=i < 3).numpy() for i, x in enumerate(batches)]
        stats = [layer.moving_mean.numpy(), layer.moving_variance.numpy()]
        options = {"decay": 0.99, "eps": 1e-3, "channel_axis": axis}
        yield {"options": options, "batches": batches, "outputs": outputs, "stats": stats}

        outputs, stats = [], [np.zeros(2, np.float32), np.ones(2, np.float32)]
        for i, x in enumerate(batches):
            y, *new = tf.compat.v1.nn.fused_batch_norm(
                x, tf.ones(2), tf.zeros(2), *stats, 1e-3, layout, i < 3, exponential_avg_factor=0.2
            )
            outputs.append(y.numpy())
            stats = [a.numpy() for a in new] if i < 3 else stats
        options = {**options, "decay": 0.8, "unbiased_running_variance": True}
        yield {"options": options, "batches": batches, "outputs": outputs, "stats": stats}


if __name__ == "__main__":
    save("tensorflow", tf.__version__, [*pooling(), *normalization(), *running_statistics()])
