"""Losses that draw matching embeddings together and push others apart."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import nan_unless
from fnops._sharding.collectives import AxisName, axis_tuple, shard_count
from fnops._sharding.explicit import replicate_axes, reshard_like
from fnops._special.norms.scaled_norm import l2_norm, unit_vector
from fnops._special.products import multiply_no_nan
from fnops.losses._operands import kept, last_axis, matched
from fnops.losses._reduce import REDUCTION_OPTIONS, finish
from fnops.losses._softmax import softmax_cross_entropy


@op(static=REDUCTION_OPTIONS)
def contrastive_loss(
    distances: ArrayLike,
    same: ArrayLike,
    *,
    positive_margin: ArrayLike = 0.0,
    negative_margin: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """The loss of Hadsell, Chopra and LeCun (2006), with a margin on either side. Elementwise,

        (same * relu(d - positive_margin)**2 + (1 - same) * relu(negative_margin - d)**2) / 2

    `same` has the shape of `distances` or is a scalar, and is True or 1 for a matching pair: the
    paper's label is the opposite. TensorFlow Addons omits the half.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Examples:
        >>> print(fnops.contrastive_loss([2.0, 2.0, 0.5], [True, False, False]))
        [2.    0.    0.125]
    """
    (distances, same), where = kept(matched(distances=distances, same=same), where)
    near = scalar("positive_margin", positive_margin, same.dtype)
    far = scalar("negative_margin", negative_margin, same.dtype)
    message = "contrastive_loss: `same` must be from 0 to 1"
    distances = nan_unless((same >= 0) & (same <= 1), distances, message)
    too_far, too_near = jax.nn.relu(distances - near), jax.nn.relu(far - distances)
    pull, push = (
        multiply_no_nan(multiply_no_nan(w / 2, x), x)
        for w, x in ((same, too_far), (1 - same, too_near))
    )
    message = "contrastive_loss: `positive_margin` and `negative_margin` must not be NaN"
    losses = nan_unless(~(jnp.isnan(near) | jnp.isnan(far)), pull + push, message)
    return finish(losses, weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def triplet_loss(
    anchors: ArrayLike,
    positives: ArrayLike,
    negatives: ArrayLike,
    *,
    margin: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`relu(|anchors - positives| - |anchors - negatives| + margin)`, from `(..., d)` to `(...)`.

    Distances are Euclidean. The `triplet_margin_loss` of PyTorch and of optax adds an epsilon to
    keep gradients finite; here a distance of 0 is exact, and has the gradient 0.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Examples:
        >>> print(fnops.triplet_loss([0.0, 0.0], [3.0, 4.0], [0.0, 2.0]))
        4.0
    """
    arrays = matched(anchors=anchors, positives=positives, negatives=negatives)
    axes = last_axis("anchors", arrays[0], "embeddings")
    (anchors, *others), where = kept(arrays, where, axes)
    near, far = (l2_norm(anchors - x, axes) for x in others)
    losses = jax.nn.relu(near - far + scalar("margin", margin, near.dtype))
    return finish(losses, weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def nt_xent_loss(
    view_a: ArrayLike,
    view_b: ArrayLike,
    *,
    temperature: ArrayLike = 0.1,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """SimCLR's loss (Chen et al., arXiv:2002.05709), from two views `(pairs, d)` to `(pairs,)`.

    Each embedding must pick out its partner among all the other embeddings of both views, by a
    softmax over `cosine_similarity / temperature`. A pair's loss is the mean of its two
    cross-entropies, where SimCLR's code adds them. `optax.losses.ntxent` takes one array and
    labels, and gives the mean.

    Args:
        temperature: Above 0.
        where: Which pairs count. A masked pair is no negative for the others either.
        axis_name: Axes across which negatives are gathered, and over which `reduction` extends.
            It, `weights` and `reduction` are otherwise as in `reduce_loss`.

    Examples:
        >>> print(f"{fnops.nt_xent_loss(jnp.eye(2), jnp.eye(2), reduction='mean'):.3e}")
        9.080e-05
    """
    a, b = real("view_a", view_a), real("view_b", view_b)
    if a.ndim != 2 or a.shape != b.shape or a.shape[0] == 0:
        raise ArgumentError(
            f"`view_a` has shape {a.shape} and `view_b` {b.shape}; "
            "pass both as (pairs, d), with at least one pair"
        )
    a, b = replicate_axes(a, 1), replicate_axes(b, 1)
    (a, b), where = kept(matched(view_a=reshard_like(a, b), view_b=b), where, (1,))
    temperature = scalar("temperature", temperature, a.dtype)
    temperature = nan_unless(
        temperature > 0, temperature, "nt_xent_loss: `temperature` must be above 0"
    )
    own = unit_vector(jnp.stack([a, b], 1), (2,))
    everyone, pairs = _gathered(own, axis_name), a.shape[0]
    logits = jnp.einsum("ivd,jwd->ivjw", own / temperature, everyone, precision="highest")
    logits = lax.collapse(logits, 2)

    first = 0 if axis_name is None else 2 * pairs * lax.axis_index(axis_name)
    rows = first + jnp.arange(2 * pairs, dtype=jnp.int32).reshape(pairs, 2, 1)
    columns = jnp.arange(logits.shape[2], dtype=jnp.int32)[None, None]
    allowed = columns != rows
    if where is not None:
        present = _gathered(jnp.zeros_like(own[..., 0], bool) | where[:, None], axis_name)
        allowed &= present.reshape(1, 1, -1) | (columns == rows ^ 1)
    losses = softmax_cross_entropy(jnp.where(allowed, logits, -jnp.inf), (rows ^ 1)[..., 0])
    return finish(losses.mean(1), weights, where, reduction, axis_name)


def _gathered(x: Array, axis_name: AxisName) -> Array:
    if axis_name is None:
        return replicate_axes(x, 0)
    shard_count(axis_name)  # Checks the name.
    for name in reversed(axis_tuple(axis_name)):
        x = lax.all_gather(x, name, tiled=True)  # Nested `vmap` axes cannot be gathered at once.
    return x
