"""All distances between two sets of points.

A matrix product gives them fast, but cancels for two points that are much nearer to each other than
to the centre. Those pairs are found, and computed again from their differences, block by block.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.autodiff.remat import remat
from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.shapes import is_larger
from fnops._core.values import masked
from fnops._sharding.explicit import replicate_axes
from fnops._special.norms.scaled_norm import l2_norm
from fnops._tuning.choice import tuned

_NEAR = 1 / 16  # A squared distance below this share of the squared lengths has lost digits.
_BLOCK = 2**19  # Differences held at once, if there are that many distances.
_GPU_BLOCK = 2**27  # The host waits once for every block, so a GPU takes few and large ones.


@op(static=("squared",))
def pairwise_distances(a: ArrayLike, b: ArrayLike | None = None, *, squared: bool = False) -> Array:
    """The Euclidean distance from each row of `a` to each row of `b`, in at least float32.

    Every distance is accurate relative to itself, however near the two points are and however far
    from the origin. Equal points are at exactly 0, with gradient 0. No `(n, m, d)` array is built.
    The cost is that of a matrix product, and more for each row of `b` that has a near neighbour.
    A row of NaN spoils only its own distances, but all gradients: zero any padding first.

    Args:
        a: Of shape `(n, d)`. For batches of sets, use `vmap`.
        b: Of shape `(m, d)`, or None for `a` itself.
        squared: Whether to return the squares.

    Returns:
        An array of shape `(n, m)`.

    Examples:
        >>> print(fnops.pairwise_distances([[1e6, 0.0]], [[1e6, 0.25], [0.0, 0.0]]).tolist())
        [[0.25, 1000000.0]]
    """
    alone = b is None
    a, b = widen_alike(real("a", a), real("b", a if b is None else b))
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ArgumentError(
            f"`a` has shape {a.shape}{'' if alone else f' and `b` {b.shape}'}; "
            "pass points as rows, (n, d) and (m, d), and `vmap` over any batch axes"
        )
    a, b = replicate_axes(a, 1), replicate_axes(b, 0, 1)
    squares, trusted, tame = _by_product(a, b)
    distances = jnp.where(trusted, squares, 1)
    distances = distances if squared else jnp.sqrt(distances)
    doubtful = ~trusted
    if alone:
        doubtful &= ~(jnp.eye(a.shape[0], dtype=bool) & tame)
    if 0 in (*a.shape, *b.shape):
        return jnp.zeros_like(distances)
    small, large = (functools.partial(_by_differences, size, squared) for size in _block_rows(a, b))
    exact = tuned(small, gpu=large)(a, b, doubtful.any(0))
    return jnp.where(trusted, distances, masked(doubtful, exact))


def _by_product(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The squared distances, which of them hold, and which rows of `a` are of ordinary size."""
    limit = 2.0 ** (jnp.finfo(a.dtype).maxexp // 5)
    tame_a, tame_b = (jnp.all(jnp.abs(x) < limit, 1, keepdims=True) for x in (a, b))
    count = jnp.maximum(jnp.sum(tame_b, dtype=b.dtype), 1)
    centre = lax.stop_gradient(jnp.sum(masked(tame_b, b), 0, keepdims=True) / count)
    a, b = masked(tame_a, a - centre), masked(tame_b, b - centre)
    lengths = jnp.sum(a * a, 1)[:, None] + jnp.sum(b * b, 1)[None]
    squares = lengths - 2 * jnp.matmul(a, b.T, precision="highest")
    return squares, (squares > _NEAR * lengths + limit**-2) & tame_a & tame_b.T, tame_a


def _block_rows(a: Array, b: Array) -> tuple[int, int]:
    """How many rows of `b` a block takes on a CPU, and on a GPU."""
    (n, d), m = a.shape, b.shape[0]
    if not is_larger(n * m * d, 0):
        return 1, 1
    on_gpu = max(min(_GPU_BLOCK // (n * d), -(-m // 8)), m // max(d, 8))
    return max(1, min(_BLOCK // (n * d), m // d)), max(1, on_gpu)


def _by_differences(size: int, squared: bool, a: Array, b: Array, wanted: Array) -> Array:
    """The distances to the `wanted` rows of `b`, and to some others. The rest are 0."""
    m = b.shape[0]
    blocks = -(-m // size)

    def zeros(a: Array, b: Array) -> Array:
        return jnp.zeros_like(b[:, :1] + a[None, :, 0])  # Typed as a result would be.

    def block(b: Array, wanted: Array) -> Array:
        return lax.cond(wanted.any(), functools.partial(_exact, squared=squared), zeros, a, b)

    def all_blocks(_: Array, b: Array) -> Array:
        padded = (jnp.pad(x, [(0, blocks * size - m), (0, 0)]) for x in (b, wanted[:, None]))
        parts = [x.reshape(blocks, size, x.shape[1]) for x in padded]
        results = lax.map(lambda part: remat(block)(*part), parts)
        return lax.collapse(results, 0, 2)[:m]

    return lax.cond(wanted.any(), all_blocks, zeros, a, b).T


def _exact(a: Array, b: Array, squared: bool) -> Array:
    differences = b[:, None] - a[None]
    return jnp.sum(differences * differences, 2) if squared else l2_norm(differences, (2,))
