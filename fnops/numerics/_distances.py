"""All distances between two sets of points, from `|a - b|² = |a|² + |b|² - 2 a·b`.

That is one matrix product, but it cancels for two points that are much nearer to each other than
to the centre of the data. Those pairs are computed again from their differences, in chunks.
A distance that is not Euclidean has no such product, and takes that way for every pair.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.chunking.chunks import map_chunks
from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.op import op
from fnops._core.shapes import is_larger
from fnops._core.values import masked, nan_unless
from fnops._sharding.explicit import replicate_axes
from fnops._special.norms.scaled_norm import Order, as_order, l2_norm
from fnops._tuning.choice import tuned
from fnops.numerics._minkowski import minkowski

_CANCELLATION = 1 / 16  # A squared distance below this share of `|a|² + |b|²` has lost digits.
_CPU_CHUNK = 2**19  # Differences held at once, unless there are fewer distances than that.
_GPU_CHUNK = 2**27  # The host waits once for every chunk, so a GPU takes few and large ones.


def _by_differences(a: Array, b: Array, squared: bool) -> Array:
    """The definition, with a row for each point of `b`. It builds an `(m, n, d)` array."""
    differences = b[:, None] - a[None]
    return jnp.sum(differences * differences, 2) if squared else l2_norm(differences, (2,))


def _by_matmul(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The squared distances, which of them are accurate, and which rows of `a` are in range."""
    limit = 2.0 ** (jnp.finfo(a.dtype).maxexp // 5)
    a_in_range, b_in_range = (jnp.all(jnp.abs(x) < limit, 1, keepdims=True) for x in (a, b))
    centre = _centre(b, b_in_range)
    a, b = masked(a_in_range, a - centre), masked(b_in_range, b - centre)
    squared_norms = jnp.sum(a * a, 1)[:, None] + jnp.sum(b * b, 1)[None]
    squares = squared_norms - 2 * jnp.matmul(a, b.T, precision="highest")
    accurate = (squares > _CANCELLATION * squared_norms + limit**-2) & a_in_range & b_in_range.T
    return squares, accurate, a_in_range


def _as_order_or_zero(name: str, value: Any) -> Order:
    """Prepares `p` as a norm's `ord` is prepared, except that it may be 0."""
    if isinstance(value, Tracer):
        return value
    if not isinstance(value, int | float | np.number | np.ndarray | Array) or np.ndim(value):
        raise ArgumentTypeError(f"`{name}` must be a number, got {value!r}; pass 1, 2 or jnp.inf")
    if not (value := jax.device_get(value) if isinstance(value, Array) else value) >= 0:
        raise ArgumentError(f"`{name}` must be at least 0, got {value}; pass 1, 2 or jnp.inf")
    return "0" if value == 0 else as_order(name, value)


@op(static=("squared",), prepare={"p": _as_order_or_zero})
def pairwise_distances(
    a: ArrayLike, b: ArrayLike | None = None, *, squared: bool = False, p: ArrayLike = 2.0
) -> Array:
    """`sum(|a[i] - b[j]|**p)**(1 / p)` for each row of `a` and of `b`, in at least float32.

    Every distance is accurate relative to itself, however near the two points are and however far
    from the origin. Equal points are at exactly 0, with gradient 0. No `(n, m, d)` array is built.
    Euclidean distances cost a matrix product, and more for each row of `b` with a near neighbour.
    A row of NaN spoils only its own distances, but all gradients: zero any padding first.

    Args:
        a: Of shape `(n, d)`. For batches of sets, use `vmap`.
        b: Of shape `(m, d)`, or None for `a` itself.
        squared: Whether to return the squares of the distances, whatever `p` is.
        p: At least 0, as in `torch.cdist`. 0 counts the coordinates that differ, with gradient 0.
            `jnp.inf` gives the largest difference, whose gradient ties share equally. Only a 2 that
            is not traced uses the matrix product.

    Returns:
        An array of shape `(n, m)`.

    Examples:
        >>> print(fnops.pairwise_distances([[1e6, 0.0]], [[1e6, 0.25], [0.0, 0.0]]).tolist())
        [[0.25, 1000000.0]]
        >>> print(fnops.pairwise_distances([[3, 0, -4]], [[0, 0, 0]], p=1))
        [[7.]]
    """
    one_set = b is None
    a, b = widen_alike(real("a", a), real("b", a if b is None else b))
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ArgumentError(
            f"`a` has shape {a.shape}{'' if one_set else f' and `b` {b.shape}'}; "
            "pass points as rows, (n, d) and (m, d), and `vmap` over any batch axes"
        )
    a, b = replicate_axes(a, 1), replicate_axes(b, 0, 1)
    if isinstance(p, str) and p == "2":
        return _euclidean(a, b, squared, one_set)
    distances = _of_any_order(a, b, p)
    return distances * distances if squared else distances


def _euclidean(a: Array, b: Array, squared: bool, one_set: bool) -> Array:
    squares, accurate, a_in_range = _by_matmul(a, b)
    distances = jnp.where(accurate, squares, 1)
    distances = distances if squared else jnp.sqrt(distances)
    recompute = ~accurate
    if one_set:  # A finite point is at 0 from itself.
        recompute &= ~(jnp.eye(a.shape[0], dtype=bool) & a_in_range)
    if 0 in (*a.shape, *b.shape):
        return jnp.zeros_like(distances)
    on_cpu, on_gpu = (
        functools.partial(_recompute_columns, squared=squared, chunk_size=size)
        for size in _chunk_sizes(a, b)
    )
    exact = tuned(on_cpu, gpu=on_gpu)(a, b, recompute.any(0))
    return jnp.where(accurate, distances, masked(recompute, exact))


def _of_any_order(a: Array, b: Array, p: Order) -> Array:
    if not isinstance(p, str):
        p = scalar("p", p, a.dtype)
        p = nan_unless(p >= 0, p, "pairwise_distances: `p` must be at least 0")

    def in_chunks(size: int) -> Array:
        return map_chunks(lambda chunk: (minkowski(a, chunk, p), None), b, size)[0].T

    on_cpu, on_gpu = (functools.partial(in_chunks, size) for size in _chunk_sizes(a, b))
    return tuned(on_cpu, gpu=on_gpu)()


def _centre(points: Array, in_range: Array) -> Array:
    """The mean of the points that are in range, as a constant that all its readers see alike.

    XLA turns the division into a product, and copies that into every loop that subtracts the
    centre. Some loops may then use a fused multiply-add and others not, which shifts their points
    by different amounts. Dropping one bit forces all of them to round the product first.
    """
    count = jnp.maximum(jnp.sum(in_range, dtype=points.dtype), 1)
    mean = lax.stop_gradient(jnp.sum(masked(in_range, points), 0, keepdims=True) / count)
    info = jnp.finfo(points.dtype)
    return lax.reduce_precision(mean, info.nexp, info.nmant - 1)


def _recompute_columns(
    a: Array, b: Array, selected: Array, *, squared: bool, chunk_size: int
) -> Array:
    """The distances to each chunk of `b` that has a `selected` row. Other chunks give 0."""
    m = b.shape[0]

    def zeros(a: Array, b: Array) -> Array:
        return jnp.zeros_like(b[:, :1] + a[None, :, 0])  # It is sharded as a result would be.

    def step(chunk: tuple[Array, Array]) -> tuple[Array, None]:
        b, selected = chunk
        exact = functools.partial(_by_differences, squared=squared)
        return lax.cond(selected.any(), exact, zeros, a, b), None

    def all_chunks(_: Array, b: Array) -> Array:
        # Without padding, a shorter last chunk would compile the step a second time.
        padding = [(0, -(-m // chunk_size) * chunk_size - m), (0, 0)]
        batch = jnp.pad(b, padding), jnp.pad(selected[:, None], padding)
        return map_chunks(step, batch, chunk_size)[0][:m]

    return lax.cond(selected.any(), all_chunks, zeros, a, b).T


def _chunk_sizes(a: Array, b: Array) -> tuple[int, int]:
    """How many rows of `b` a chunk takes on a CPU, and on a GPU."""
    (n, d), m = a.shape, b.shape[0]
    if not is_larger(n * m * d, 0):  # One of the sizes is 0 or symbolic.
        return 1, 1
    on_cpu = min(_CPU_CHUNK // (n * d), m // d)
    on_gpu = max(min(_GPU_CHUNK // (n * d), -(-m // 8)), m // max(d, 8))
    return max(1, on_cpu), max(1, on_gpu)
