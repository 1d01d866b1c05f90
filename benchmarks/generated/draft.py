"""What a step may ask for while its program is traced: random choices, new arguments and shardings."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

T = TypeVar("T")
Shape = tuple[int, ...]

MESHES = [(8,), (4, 2), (2, 4), (4, 2), (2, 2, 2)]


class Argument(NamedTuple):
    shape: Shape
    dtype: Any
    sharding: NamedSharding
    deviation: float = 1  # of floats
    bound: int = 0  # indices below this are in range
    is_distinct: bool = False  # a scatter that overwrites has no defined result for repeated indices


class Draft:
    """A program is traced twice with the same choices: to learn its arguments, and then with them `given`."""

    def __init__(self, seed: int, is_small: bool, given: Sequence[jax.Array] | None = None) -> None:
        self._random, self._given, self._depth = random.Random(seed), given, 0
        self.arguments: list[Argument] = []
        self.side_results: list[jax.Array] = []
        self.step_names: list[str] = []
        sizes = self.pick(*MESHES)
        self.mesh = AbstractMesh(sizes, tuple("xyz"[: len(sizes)]), axis_types=(AxisType.Auto,) * len(sizes))
        self.is_training = self.is_differentiating = self.chance(0.2)
        # Lowered for a TPU, a program calls no library, so every compiler takes it.
        self.platform = "cpu" if self.chance(0.7) and is_small else "tpu"
        self.dtype = jnp.bfloat16 if self.chance(0.6) and not is_small else jnp.float32

    def pick(self, *options: T) -> T:
        """Uses one random number however many the options, so that the choices do not depend on the sizes."""
        return options[int(self._random.random() * len(options))]

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def axis(self, x: jax.Array) -> int:
        return self.pick(*range(x.ndim))

    def sharding(self, shape: Shape, *, is_even: bool = True, has_batch: bool = False) -> NamedSharding:
        dims: list[tuple[str, ...]] = [() for _ in shape]
        for name, size in self.mesh.shape.items():
            dim, is_major = self.pick(None, *range(len(shape))), self.chance(0.2)
            if self.chance(0.5) and has_batch and shape and name == "x":
                dim = 0
            if dim is not None:
                count = size * math.prod(self.mesh.shape[axis] for axis in dims[dim])
                if not is_even or shape[dim] % count == 0:
                    dims[dim] = (name, *dims[dim]) if is_major else (*dims[dim], name)
        return NamedSharding(self.mesh, PartitionSpec(*(axes or None for axes in dims)))

    def constrained(self, x: jax.Array, probability: float = 1) -> jax.Array:
        """A constraint, unlike an argument, may split a dimension unevenly."""
        if not self.chance(probability):
            return x
        spec = self.sharding(x.shape, is_even=False, has_batch=True).spec
        rest = self.pick(None, None, None, PartitionSpec.UNCONSTRAINED)
        sharding = NamedSharding(self.mesh, PartitionSpec(*(axes or rest for axes in spec)))
        return jax.lax.with_sharding_constraint(x, sharding)

    def data(self, *shape: int) -> jax.Array:
        return self._add(Argument(shape, self.dtype, self.sharding(shape, has_batch=True)))

    def weight(self, *shape: int, fan_in: int = 1) -> jax.Array:
        return self._add(Argument(shape, self.dtype, self.sharding(shape), deviation=fan_in**-0.5))

    def indices(self, *shape: int, bound: int, is_distinct: bool = False) -> jax.Array:
        return self._add(Argument(shape, jnp.int32, self.sharding(shape), bound=bound, is_distinct=is_distinct))

    def scores(self, x: jax.Array) -> jax.Array:
        """Like `x`, in an order that the rounding of sums hardly changes: with exact ties, or with none."""
        other = self.data(*x.shape)
        return jnp.round(2 * other) + 16 if self.chance(0.25) else x + other

    def also_return(self, value: jax.Array) -> None:
        if not self._depth:
            self.side_results.append(value)

    @contextmanager
    def nested(self) -> Iterator[None]:
        """For the body of a loop, a branch or a transformation, which no side result can leave."""
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def differentiating(self) -> Iterator[None]:
        before, self.is_differentiating = self.is_differentiating, True
        yield
        self.is_differentiating = before

    def _add(self, argument: Argument) -> jax.Array:
        self.arguments.append(argument)
        if self._given is None:
            return jnp.zeros(argument.shape, argument.dtype)
        return self._given[len(self.arguments) - 1]
