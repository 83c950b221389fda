"""Records optax's losses and norms. Run by hand: python -m tests.parity.record_optax_losses"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from optax import losses

from tests.parity.fixtures import cotangent, loss_inputs, save

D = loss_inputs()


def case(op, options, function, *inputs):
    """`fnops.<op>(*inputs, **options)` should equal `function(*inputs)`."""
    outputs = jax.tree.leaves(function(*inputs))
    _, pullback = jax.vjp(lambda *inputs: jax.tree.leaves(function(*inputs))[0], *inputs)
    gradients = pullback(cotangent(outputs[0].shape))
    return {
        "op": op,
        "options": options,
        "inputs": inputs,
        "outputs": outputs,
        "gradients": gradients,
    }


def smoothed(x, p):
    return losses.softmax_cross_entropy(x, losses.smooth_labels(p, 0.1))


def distillation(student):
    return losses.kl_divergence(jax.nn.log_softmax(student), jax.nn.softmax(D.y))


def ntxent(a, b):
    return losses.ntxent(jnp.vstack([a, b]), np.tile(np.arange(len(a)), 2), 0.5)


def cases():
    bind, signs = functools.partial, 2 * D.hard - 1
    on_ids = bind(losses.softmax_cross_entropy_with_integer_labels, labels=np.array(D.ids))
    yield case("softmax_cross_entropy", {"labels": D.ids}, on_ids, D.x)
    yield case("softmax_cross_entropy", {"label_smoothing": 0.1}, smoothed, D.x, D.soft)
    yield case("sigmoid_cross_entropy", {}, losses.sigmoid_binary_cross_entropy, D.x, D.soft)
    yield case(
        "sigmoid_focal_loss",
        {"alpha": None, "labels": D.hard},
        bind(losses.sigmoid_focal_loss, labels=D.hard),
        D.x,
    )
    yield case("hinge_loss", {}, losses.hinge_loss, D.x, signs)
    for name in "squared_error", "huber_loss":
        yield case(name, {}, getattr(losses, name), D.x, D.y)
    yield case("log_cosh_loss", {}, losses.log_cosh, D.x, D.y)
    yield case("triplet_loss", {}, bind(losses.triplet_margin_loss, eps=0), D.x, D.y, D.z)
    yield case("nt_xent_loss", {"temperature": 0.5, "reduction": "mean"}, ntxent, D.x, D.y)
    yield case("distillation_loss", {"teacher_logits": D.y}, distillation, D.x)
    dice = bind(losses.dice_loss, smooth=0.5, apply_softmax=False, reduction="none")
    yield case("dice_loss", {"axis": 1}, dice, D.soft.reshape(2, 3, 5), D.hard.reshape(2, 3, 5))
    yield case("cosine_similarity", {}, losses.cosine_similarity, D.x, D.y)
    yield case("tree_norm", {}, lambda *leaves: optax.tree.norm(leaves), D.x, D.per_row)
    clip = optax.clip_by_global_norm(1.5)
    yield case("tree_clipped", {}, lambda *xs: clip.update(xs, clip.init(xs))[0], D.x, D.per_row)


if __name__ == "__main__":
    save("optax_losses", optax.__version__, cases())
