"""A piece of work, described so that it can be both priced and run."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

# Makes a program's arguments on the device. The cost model only traces it.
Arguments = Callable[[], tuple]
_seeds = itertools.count()


class Program(NamedTuple):
    """With `donates`, the function returns its first argument's next value."""

    function: Callable
    arguments: Arguments
    donates: bool = False


@dataclasses.dataclass(frozen=True)
class Work:
    """One use of an op.

    Attributes:
        name: The op's public name, then what tells its uses apart.
        programs: By library, with fnops first and the peer second.
        floor: The least speed-up over the peer.
        memory_floor: The least ratio of the peer's temporary memory to ours.
        most_kernels: A limit on our launches.
        fewer_kernels: Whether we must launch fewer than the peer.
        torch: Given `torch` and the arguments of `ours`, PyTorch's forward pass.
        gradients: Whether the programs are those of `both_ways`.
    """

    name: str
    programs: Mapping[str, Program]
    floor: float | None = None
    memory_floor: float | None = None
    most_kernels: int | None = None
    fewer_kernels: bool = False
    torch: Callable | None = None
    gradients: bool = False


class Input(NamedTuple):
    """An array, or a tree of them, that is made only when it is needed."""

    make: Callable[[], Any]
    differentiated: bool = True

    @property
    def fixed(self) -> "Input":
        return Input(self.make, False)

    def then(self, change: Callable[[Any], Any]) -> "Input":
        return Input(lambda: change(self.make()), self.differentiated)


def normal(*shape: int, dtype: DTypeLike = jnp.bfloat16) -> Input:
    seed = next(_seeds)
    return Input(lambda: jax.random.normal(jax.random.key(seed), shape, dtype))


def single(*shape: int) -> Input:
    """Normal draws in float32, as for parameters."""
    return normal(*shape, dtype=jnp.float32)


def positive(*shape: int, dtype: DTypeLike = jnp.float32) -> Input:
    return normal(*shape, dtype=dtype).then(jnp.exp)


def shares(*shape: int, dtype: DTypeLike = jnp.float32) -> Input:
    """Numbers between 0 and 1."""
    return normal(*shape, dtype=dtype).then(jax.nn.sigmoid)


def ids(count: int, *shape: int) -> Input:
    seed = next(_seeds)
    return Input(lambda: jax.random.randint(jax.random.key(seed), shape, 0, count), False)


def tree(inputs: Any) -> Input:
    """A pytree of inputs as one."""
    leaves, structure = jax.tree.flatten(inputs, is_leaf=lambda x: isinstance(x, Input))
    return Input(lambda: structure.unflatten(leaf.make() for leaf in leaves))


KEY = Input(lambda: jax.random.key(0), False)


def forward(function: Callable, *inputs: Input) -> Program:
    return Program(function, lambda: tuple(x.make() for x in inputs))


def both_ways(function: Callable, *inputs: Input) -> Program:
    """The result, and the gradients for a cotangent, which is the program's last argument."""
    chosen = [i for i, x in enumerate(inputs) if x.differentiated]

    def run(*arguments: Any) -> tuple:
        *values, cotangent = arguments

        def of_chosen(*moved: Any) -> Any:
            new = dict(zip(chosen, moved, strict=True))
            return function(*(new.get(i, value) for i, value in enumerate(values)))

        result, pullback = jax.vjp(of_chosen, *(values[i] for i in chosen))
        return result, pullback(cotangent)

    def cotangent_like(y: Any) -> Array:
        return jax.random.normal(jax.random.key(0), y.shape, y.dtype)

    def arguments() -> tuple:
        values = [x.make() for x in inputs]
        return *values, jax.tree.map(cotangent_like, jax.eval_shape(function, *values))

    return Program(run, arguments)


def work(
    name: str,
    ours: Callable,
    *inputs: Input,
    peer: tuple[str, Callable] | None = None,
    gradients: bool = True,
    **options: Any,
) -> Work:
    """`ours` and any peer on the same inputs. `options` are fields of `Work`."""
    functions = {"fnops": ours} | (dict([peer]) if peer else {})
    build = both_ways if gradients else forward
    programs = {library: build(function, *inputs) for library, function in functions.items()}
    return Work(name if gradients else f"{name}, forward", programs, gradients=gradients, **options)
