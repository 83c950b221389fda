"""Records Keras's `dice` on empty masks.

Run by hand, with keras installed: KERAS_BACKEND=jax python -m tests.parity.record_keras_dice
"""

import jax
import keras
import numpy as np

from tests.parity.fixtures import cotangent, save

# Both empty, the target empty, the prediction empty, and neither.
PROBABILITIES = np.float32([[0, 0, 0], [0.5, 0.25, 0], [0, 0, 0], [0.5, 0.25, 1]])
TARGETS = np.float32([[0, 0, 0], [0, 0, 0], [1, 0, 1], [1, 0, 1]])

if __name__ == "__main__":
    losses, pullback = jax.vjp(lambda p: keras.losses.dice(TARGETS, p, axis=1), PROBABILITIES)
    case = {
        "probabilities": PROBABILITIES,
        "targets": TARGETS,
        "losses": losses,
        "gradient": pullback(cotangent(losses.shape))[0],
    }
    save("keras_dice", keras.__version__, [case])
