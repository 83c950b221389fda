import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax import P

from fnops import tree
from tests.reference.norms import tree as reference
from tests.support import (
    FLOATS,
    assert_close,
    assert_hard_case,
    assert_precise,
    finite_to_second_order,
    flax_nnx,
    float64,
    mesh,
    normal,
    of_any_size,
    seeds,
)


@jax.jit
def norms_and_clipped(leaves):
    norms = [tree.norm(leaves, order) for order in (1, 3, np.inf)]
    return (
        jax.value_and_grad(tree.norm)(leaves),
        norms,
        tree.rms(leaves),
        tree.clip_by_norm(leaves, 2.0),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtypes", [FLOATS[:3], ["float16"] * 3, FLOATS[1:]], ids=str)
@given(seed=seeds)
def test_any_magnitude_and_mixed_dtypes(dtypes, seed):
    leaves = [of_any_size(2, 1 + i, seed=seed + i, dtype=d) for i, d in enumerate(dtypes)]
    with jax.enable_x64("float64" in dtypes):
        (norm, gradients), norms, rms, clipped = norms_and_clipped(leaves)
    exact = float64(leaves)
    for value, order in zip([norm, *norms], (2, 1, 3, np.inf), strict=True):
        assert_precise(value, reference.norm(exact, order))
    assert_precise(rms, reference.rms(exact))
    for i, (x, truth) in enumerate(zip(exact, reference.clip_by_norm(exact, 2.0), strict=True)):
        assert clipped[i].dtype == dtypes[i]
        assert_precise(clipped[i], truth)
        assert_precise(gradients[i], x / reference.norm(exact))


def test_complex_leaves():
    z, x = normal(3) + 1j * normal(3, seed=1), normal(2)
    leaves, norm = {"z": z, "x": x, "none": None}, np.linalg.norm([*z, *x])
    assert_close(tree.norm(leaves), norm)
    assert np.allclose(tree.clip_by_norm(leaves, 0.5)["z"], z * 0.5 / norm)
    assert_close(tree.kinetic_energy(leaves), norm**2 / 2)


def test_the_norm_curves_in_a_leaf_of_zeros():
    hessian = jax.jit(jax.hessian(lambda bias: tree.norm([bias, np.float32([3, 4])])))(np.zeros(2))
    assert_close(hessian, np.eye(2) / 5)
    assert finite_to_second_order(lambda x: tree.norm([x, x]) + tree.rms([x]), np.zeros(2))


def test_a_norm_that_overflows():
    leaves = [jnp.full(2, 3e38), jnp.full(2, -3e38)]
    assert_hard_case(tree.rms(leaves), 3e38)
    assert_close(tree.clip_by_norm(leaves, 2.0), [np.ones(2), -np.ones(2)])


def test_empty_trees():
    assert tree.norm({}) == tree.rms([None]) == tree.kinetic_energy(()) == tree.size({}) == 0
    assert tree.clip_by_norm({"a": None}, 1.0) == {"a": None}


def test_a_replicated_leaf_counts_once():
    leaves, specs = [normal(4, 6), normal(4), normal(3, seed=1)], [P("a", "b"), P("a"), P()]

    @jax.jit
    @jax.shard_map(mesh=mesh((2, 2), ("a", "b")), in_specs=(specs,), out_specs=(P(), P(), specs))
    def sharded(leaves):
        norms = [tree.norm(leaves, order, axis_name=["a", "b"]) for order in (1, 2, 3, np.inf)]
        gradients = jax.grad(tree.norm)(leaves, axis_name=specs)
        return norms, tree.rms(leaves, axis_name=("a", "b")), gradients

    norms, rms, gradients = sharded(leaves)
    exact = float64(leaves)
    assert_close(norms, [reference.norm(exact, order) for order in (1, 2, 3, np.inf)])
    assert_close(rms, reference.rms(exact))
    assert_close(gradients, [x / reference.norm(exact) for x in exact])


def large_norms(test):
    """Each implementation has its own code for the norm of many entries."""
    test = pytest.mark.also_under("reference", extended=True)(test)
    return pytest.mark.gpu(pytest.mark.also_under("gpu")(test))


@large_norms
def test_large_leaves_across_vmap_and_shards():
    def norm(x):
        return tree.norm([x], axis_name="data")

    mapped = jax.vmap(norm, out_axes=None, axis_name="data")
    sharded = jax.jit(jax.shard_map(norm, mesh=mesh(), in_specs=P("data"), out_specs=P()))
    for scale in 1, 1e30:
        x = normal(4, 70_000) * np.float32([[scale], [1], [0], [1]])
        assert_precise(mapped(x), reference.norm([x]))
        assert_precise(sharded(x), reference.norm([x]))


@large_norms
def test_large_trees_with_small_leaves():
    norm_and_clipped = jax.jit(lambda t: (tree.norm(t), tree.clip_by_norm(t, 2.0)))
    unscaled = normal(70_000), 99 * normal(3, 5), normal(), normal(0)
    for scale in 1e-30, 1, 1e30:
        leaves = [x * np.float32(scale) for x in unscaled]
        norm, clipped = norm_and_clipped(leaves)
        assert_precise(norm, reference.norm(float64(leaves)))
        assert_close(clipped, reference.clip_by_norm(float64(leaves), 2.0))


def test_sums_accumulate_in_float32():
    trees = [{"w": jnp.full(2, x, jnp.bfloat16)} for x in (256, *[1] * 8)]
    for total in tree.add_n(trees), tree.weighted_sum([1.0] * 9, trees):
        assert total["w"].dtype == jnp.bfloat16
        assert total["w"].tolist() == [264, 264]


def test_real_models():
    nnx = flax_nnx()
    mlp = eqx.filter_eval_shape(eqx.nn.MLP, 8, 3, 1, 0, key=jax.random.key(0))
    linear = nnx.state(nnx.eval_shape(lambda: nnx.Linear(8, 3, rngs=nnx.Rngs(0))))
    for shapes in eqx.filter(mlp, lambda x: hasattr(x, "shape")), linear:
        params = jax.tree.map(lambda x: normal(*x.shape), shapes)
        assert tree.size(params) == tree.size(shapes) == 27
        tripled = tree.weighted_sum([2, 1], [params, params])
        assert_close(tree.norm(tripled), 3 * reference.norm(jax.tree.leaves(params)))
        clipped = jax.eval_shape(tree.clip_by_norm, params, 1.0)
        assert jax.tree.structure(clipped) == jax.tree.structure(params)
    with pytest.raises(TypeError, match=r"`tree` holds a .* at 'activation'.*eqx.filter"):
        tree.norm({"activation": jax.nn.relu})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tree.add_n([]), "add_n: `trees` is empty"),
        (lambda: tree.weighted_sum([], []), "weighted_sum: `trees` is empty"),
        (lambda: tree.add_n({"a": 1.0}), "add_n: `trees` is a dict"),
        (
            lambda: tree.add_n([{"a": 1}, {"b": 1}]),
            r"add_n: `trees\[1\]` lacks 'a' and has the extra leaves 'b'",
        ),
        (
            lambda: tree.add_n([{"a": np.ones(2)}, {"a": 1}]),
            "add_n: `trees` have the shapes .* at 'a'",
        ),
        (lambda: tree.weighted_sum([1], [1, 2]), "weighted_sum: `weights` has shape"),
        (
            lambda: tree.kinetic_energy([np.ones(2), np.ones(3)], chain_ndims=1),
            "kinetic_energy: `momenta` has shape",
        ),
        (lambda: tree.norm([1.0], axis_name="i"), "norm: `axis_name` 'i' names no enclosing axis"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=f"^{message}"):
        call()


def test_the_norm_of_large_leaves_needs_no_copy_at_any_magnitude():
    leaves = list(normal(3, 300, 300))
    program = jax.jit(tree.norm).lower(leaves).compile()
    for size in np.float32([1e-26, 1e-12, 1, 1e17, 1e35]):
        expected = size * np.linalg.norm(np.float64(leaves))
        assert_close(program([size * x for x in leaves]), expected)
    assert program.memory_analysis().temp_size_in_bytes < leaves[0].nbytes
