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
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.norms.scaled_norm import l2_norm, unit_vector
from fnops.losses._operands import check_operands, elementwise_operands, last_axis, mask_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction
from fnops.losses._softmax import softmax_cross_entropy
from fnops.losses._temperature import checked_temperature


def _contrastive(d: Array, same: Array, positive_margin: Array, negative_margin: Array) -> Array:
    """`(same * too_far**2 + (1 - same) * too_near**2) / 2`. A weight of 0 hides an infinity."""
    too_far, too_near = jax.nn.relu(d - positive_margin), jax.nn.relu(negative_margin - d)
    pull = multiply_no_nan(multiply_no_nan(same / 2, too_far), too_far)
    push = multiply_no_nan(multiply_no_nan((1 - same) / 2, too_near), too_near)
    return pull + push


def _triplet(anchors: Array, positives: Array, negatives: Array, margin: Array) -> Array:
    axes = (anchors.ndim - 1,)
    gap = l2_norm(anchors - positives, axes) - l2_norm(anchors - negatives, axes)
    return jax.nn.relu(gap + margin)


def _nt_xent(views: Array, temperature: Array, where: Array | None, axis_name: AxisName) -> Array:
    """Each pair's mean cross-entropy, from `views` of shape `(pairs, 2, d)`."""
    queries = unit_vector(views, (2,))
    keys = _all_gather(queries, axis_name)
    logits = jnp.einsum("ivd,jwd->ivjw", queries / temperature, keys, precision="highest")
    logits = lax.collapse(logits, 2)  # View `w` of pair `j` is now class `2 * j + w`.
    partners, is_candidate = _partners_and_candidates(queries, where, axis_name)
    return softmax_cross_entropy(jnp.where(is_candidate, logits, -jnp.inf), partners).mean(1)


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
    (distances, same), where = elementwise_operands(where, distances=distances, same=same)
    positive_margin = scalar("positive_margin", positive_margin, same.dtype)
    negative_margin = scalar("negative_margin", negative_margin, same.dtype)
    message = "contrastive_loss: `same` must be from 0 to 1"
    distances = nan_unless((same >= 0) & (same <= 1), distances, message)
    losses = _contrastive(distances, same, positive_margin, negative_margin)
    message = "contrastive_loss: `positive_margin` and `negative_margin` must not be NaN"
    losses = nan_unless(~(jnp.isnan(positive_margin) | jnp.isnan(negative_margin)), losses, message)
    return apply_reduction(losses, weights, where, reduction, axis_name)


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
    arrays = check_operands(anchors=anchors, positives=positives, negatives=negatives)
    axes = last_axis("anchors", arrays[0], "embeddings")
    (anchors, positives, negatives), where = mask_operands(arrays, where, axes)
    losses = _triplet(anchors, positives, negatives, scalar("margin", margin, anchors.dtype))
    return apply_reduction(losses, weights, where, reduction, axis_name)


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
    (a, b), where = mask_operands(check_operands(view_a=reshard_like(a, b), view_b=b), where, (1,))
    temperature = checked_temperature("nt_xent_loss", temperature, a.dtype)
    losses = _nt_xent(jnp.stack([a, b], 1), temperature, where, axis_name)
    return apply_reduction(losses, weights, where, reduction, axis_name)


def _partners_and_candidates(
    queries: Array, where: Array | None, axis_name: AxisName
) -> tuple[Array, Array]:
    """The class of each query's partner, and which classes enter that query's softmax.

    A query is no candidate for itself, and a masked pair is none for the others.
    """
    num_pairs = queries.shape[0]
    first_id = 0 if axis_name is None else 2 * num_pairs * lax.axis_index(axis_name)
    own_ids = first_id + jnp.arange(2 * num_pairs, dtype=jnp.int32).reshape(num_pairs, 2, 1)
    all_ids = jnp.arange(2 * num_pairs * shard_count(axis_name), dtype=jnp.int32)[None, None]
    partners, is_candidate = own_ids ^ 1, all_ids != own_ids
    if where is not None:
        is_kept = _all_gather(jnp.zeros_like(queries[..., 0], bool) | where[:, None], axis_name)
        # A masked query keeps its partner, so that its softmax is never empty.
        is_candidate &= is_kept.reshape(1, 1, -1) | (all_ids == partners)
    return partners[..., 0], is_candidate


def _all_gather(x: Array, axis_name: AxisName) -> Array:
    """The rows of `x` from all shards."""
    if axis_name is None:
        return replicate_axes(x, 0)
    shard_count(axis_name)  # This checks the name.
    for name in reversed(axis_tuple(axis_name)):
        x = lax.all_gather(x, name, tiled=True)  # Nested `vmap` axes cannot be gathered at once.
    return x
