"""Evaluating a plan on a chunk of examples: one pass for the norms, and a second for the sums."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.chunking.blocks import add_block
from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._sharding.varying import cast_varying, varying_axes
from fnops.loops._clip_rule import clip_scales
from fnops.loops._materialized import joint_norm
from fnops.loops.factoring._factors import FactoredGrad, GhostClipping, MixedGrads, Norms
from fnops.loops.factoring._layout import Piece, Stack
from fnops.loops.factoring._plan import Layers, Plan, Scope
from fnops.loops.graph._batched_scan import Mapped, Reduction, outside_vmap, scan_chunk
from fnops.loops.graph._values import Env, Value, evaluate

Grad = FactoredGrad | Array  # One piece's gradients, with a leading axis of examples.
GroupNorms = dict[int, Norms]

_REPLAY_TOLERANCE = 1.001  # A layer's gradient may be this much larger when it is computed again.


class _FirstPass(NamedTuple):
    """What a scan over layers leaves for its second pass."""

    arrays: dict[Value, Mapped]  # By the value of the body that each feeds.
    norms: GroupNorms  # As (layer, example).


class ChunkGrads:
    """The `losses`, `aux` and gradients of a chunk, each gradient in the form that `plan` chose.

    Args:
        groups: The number of each weight's group.
        sums: Whether `sums` will be called.
    """

    def __init__(
        self,
        plan: Plan,
        ghost: GhostClipping,
        chunk: tuple,
        groups: Sequence[int],
        *,
        sums: bool,
    ) -> None:
        self._plan, self._ghost, self._groups, self._has_sums = plan, ghost, groups, sums
        self._examples = jax.tree.leaves(chunk)[0]
        self._batch_axes = frozenset(plan.outputs[0].aval.mat.varying)
        self._first_passes: dict[Value, _FirstPass] = {}
        self._top_grads, (self.losses, self.aux) = jax.vmap(self._evaluate_example)(chunk)
        self._top_norms = self._scope_norms(plan.top, self._top_grads)

    def norms(self, group: int) -> Norms:
        """Each example's norm over the weights of one group."""
        scopes = [self._top_norms, *(first.norms for first in self._first_passes.values())]
        parts = [norms[group] for norms in scopes if group in norms]
        if not parts:
            return Norms(*[widen(jnp.zeros_like(self.losses))] * 2)
        if len(parts) == 1 and group in self._top_norms:
            return parts[0]
        values, errors = ([part[i].T for part in parts] for i in range(2))
        return Norms(joint_norm(values, self._batch_axes), joint_norm(errors, self._batch_axes))

    def sums(self, scales: Sequence[Array], dtypes: Sequence[Any]) -> list[Array]:
        """Each weight's sum of the examples' gradients, times the `scales` of its group."""
        by_group = dict(enumerate(scales))
        sums: dict = self._scope_sums(
            self._plan.top, self._top_grads, self._top_norms, by_group, dtypes
        )
        for layers in self._plan.layers:
            sums |= self._second_pass(layers, by_group, dtypes)
        return [
            x.assemble(sums, dtype) for x, dtype in zip(self._plan.layouts, dtypes, strict=True)
        ]

    def _evaluate_example(self, example: tuple) -> tuple[list, Any]:
        plan, leaves = self._plan, jax.tree.leaves(example)
        overrides = {x.scan: functools.partial(self._first_pass, x, leaves[0]) for x in plan.layers}
        arguments = dict(zip(plan.graph.arguments, leaves, strict=True))
        targets = plan.targets(sums=self._has_sums)
        env = dict(
            zip(targets, evaluate(arguments, targets, plan.graph.effects, overrides), strict=True)
        )
        return env[plan.top.grads], jax.tree.map(env.get, plan.outputs)

    def _first_pass(self, layers: Layers, mapped: Array, env: Env, wanted: set[Value]) -> Env:
        """Runs the backward scan under `vmap`, and takes each layer's norms inside it."""
        scan, loop = layers.scan, layers.scan.prune(wanted)

        def run(operands: dict[Any, Mapped]) -> dict[Value, Mapped]:
            norms = Reduction(lambda _, grads, __: (None, self._scope_norms(layers.scope, grads)))
            outputs, _, stacked = scan_chunk(
                scan, loop, operands, self._examples, layers.output, norms
            )
            if self._has_sums:
                operands |= {x: outputs[scan.stack(x)] for x in layers.saved}
            self._first_passes[layers.output] = _FirstPass(operands, stacked)
            return outputs

        return outside_vmap(run, {None: mapped} | scan.read_operands(loop, env)) | {
            layers.output: None
        }

    def _second_pass(
        self, layers: Layers, scales: Mapping[int, Array], dtypes: Sequence[Any]
    ) -> dict[Stack, Array]:
        """The sums of layers are stacked. Those of a head's blocks are added to a carry."""
        first, scope = self._first_passes[layers.output], layers.scope
        heads = [(stack, stack.blocks) for stack in layers.stacks if stack.blocks]
        stacked = [stack for stack in layers.stacks if not stack.blocks]

        def step(totals: list[Array], grads: list[Grad], xs: tuple) -> tuple[list, list]:
            (norms, starts), layer_scales = xs, scales
            if self._plan.replays:
                again = self._scope_norms(scope, grads)
                layer_scales = {i: scales[i] * _shrinkage(norms[i], again[i]) for i in norms}
                norms = again
            pieces = self._scope_sums(scope, grads, norms, layer_scales, dtypes)
            sums = {x: x.layout.assemble(pieces, dtypes[x.leaf]) for x in layers.stacks}
            totals = [
                add_block(total, sums[stack], start, blocks.axis)
                for (stack, blocks), total, start in zip(heads, totals, starts, strict=True)
            ]
            return totals, [_sharded_as(stack.value, sums[stack]) for stack in stacked]

        def zeros(stack: Stack, shape: tuple[int, int]) -> Array:
            axes = stack.value.aval.mat.varying | varying_axes(scales[self._groups[stack.leaf]])
            return cast_varying(jnp.zeros(shape, dtypes[stack.leaf]), axes)

        starts = evaluate({}, [blocks.starts for _, blocks in heads])
        reduction = Reduction(
            step, [zeros(x, blocks.shape) for x, blocks in heads], (first.norms, starts)
        )
        _, totals, sums = scan_chunk(
            layers.scan, layers.second_pass, first.arrays, self._examples, layers.output, reduction
        )
        return dict(zip([*(stack for stack, _ in heads), *stacked], [*totals, *sums], strict=True))

    def _by_group(self, scope: Scope, grads: list[Grad]) -> dict[int, dict[Piece, Any]]:
        groups: dict[int, dict[Piece, Any]] = {}
        for piece, grad in zip(scope.pieces, grads, strict=True):
            groups.setdefault(self._groups[piece.leaf], {})[piece] = grad
        return groups

    def _scope_norms(self, scope: Scope, grads: list[Grad]) -> GroupNorms:
        def norms(grads: dict[Piece, Any]) -> Norms:
            factored = [grad for piece, grad in grads.items() if piece.terms]
            materialized = [grad for piece, grad in grads.items() if not piece.terms]
            return self._ghost.norms(MixedGrads(factored, materialized, self._batch_axes))

        return {group: norms(members) for group, members in self._by_group(scope, grads).items()}

    def _scope_sums(
        self,
        scope: Scope,
        grads: list[Grad],
        norms: GroupNorms,
        scales: Mapping[int, Array],
        dtypes: Sequence[Any],
    ) -> dict[Piece, Array]:
        sums = {}
        for group, members in self._by_group(scope, grads).items():
            factored = {piece: grad for piece, grad in members.items() if piece.terms}
            types = [dtypes[piece.leaf] for piece in factored]
            totals = self._ghost.sums(list(factored.values()), norms[group], scales[group], types)
            sums |= dict(zip(factored, totals, strict=True))
            for piece, grad in members.items():
                if not piece.terms:
                    sums[piece] = self._ghost.weighted_sum(scales[group], grad).astype(
                        dtypes[piece.leaf]
                    )
        return sums


def _shrinkage(first: Norms, again: Norms) -> Array:
    """What keeps a layer's gradient within the norm that it was clipped by. It is nearly always 1.

    XLA may round a backward pass differently the second time, which matters where rows cancel.
    """
    before, after = lax.stop_gradient((first.value + first.error, again.value + again.error))
    finite = (before < jnp.inf) & (after < jnp.inf)
    return masked(finite, clip_scales(masked(finite, after), _REPLAY_TOLERANCE * before))


def _sharded_as(value: Value, x: Array) -> Array:
    """A layer's sum is split like its weight, so that no device holds the whole stack."""
    sharding = value.aval.sharding
    return jax.sharding.reshard(x, sharding) if any(sharding.spec) else x
