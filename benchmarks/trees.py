"""The shapes of real models' parameters, and the optimizers that are timed on them."""

import optax

import fnops
import optim

Shapes = list[tuple[int, ...]]


def resnet_50() -> Shapes:
    """25.6 M parameters in 161 leaves."""

    def convolution(size: int, inputs: int, outputs: int) -> Shapes:
        return [(size, size, inputs, outputs), (outputs,), (outputs,)]

    shapes, inputs = convolution(7, 3, 64), 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        shapes += convolution(1, inputs, 4 * width)
        for _ in range(blocks):
            shapes += convolution(1, inputs, width) + convolution(3, width, width)
            shapes, inputs = shapes + convolution(1, width, 4 * width), 4 * width
    return [*shapes, (2048, 1000), (1000,)]


def bert_base() -> Shapes:
    """109.5 M parameters in 199 leaves."""
    square, norm = [(768, 768), (768,)], [(768,), (768,)]
    block = [*4 * square, *norm, (768, 3072), (3072,), (3072, 768), (768,), *norm]
    return [(30522, 768), (512, 768), (2, 768), *norm, *12 * block, *square]


def small_leaves(count: int) -> Shapes:
    return [(32, 32), (32,)] * (count // 2)


TREES = {
    "ResNet-50": resnet_50(),
    "BERT-base": bert_base(),
    "1,000 small leaves": small_leaves(1000),
}
_SHARED = {"learning_rate": 1e-2, "weight_decay": 0.01}
# Ours, and optax's.
PAIRS = {
    "LAMB": (optim.lamb(**_SHARED), optax.lamb(**_SHARED)),
    "LARS": (optim.lars(**_SHARED), optax.lars(**_SHARED)),
    "global clipping": (
        optax.stateless(lambda gradients, _: fnops.tree.clip_by_norm(gradients, 1.0)),
        optax.clip_by_global_norm(1.0),
    ),
}
