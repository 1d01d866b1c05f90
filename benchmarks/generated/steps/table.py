"""The steps that programs are made of. Each maps a tensor of rank 2 to 4 to another of about its size."""

from collections.abc import Callable, Container
from typing import NamedTuple

import jax
import jax.numpy as jnp

from benchmarks.generated.draft import Draft, Shape

StepFunction = Callable[[Draft, jax.Array], jax.Array]


class Step(NamedTuple):
    function: StepFunction
    frequency: int
    ranks: Container[int]
    is_nestable: bool  # it keeps the shape and holds no other step, so it can be the body of a loop
    has_gradient: bool


STEPS: list[Step] = []


def step(
    frequency: int = 1, ranks: Container[int] = (2, 3, 4), *, is_nestable: bool = False, has_gradient: bool = True
) -> Callable[[StepFunction], StepFunction]:
    def add(function: StepFunction) -> StepFunction:
        STEPS.append(Step(function, frequency, ranks, is_nestable, has_gradient))
        return function

    return add


def take_step(draft: Draft, x: jax.Array, *, is_nested: bool = False) -> jax.Array:
    suitable = [
        each.function
        for each in STEPS
        if x.ndim in each.ranks
        and (each.is_nestable or not is_nested)
        and (each.has_gradient or not draft.is_differentiating)
        for _ in range(each.frequency)
    ]
    function = draft.pick(*suitable)
    draft.step_names.append(function.__name__)
    return draft.constrained(function(draft, x).astype(x.dtype), 0.25)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], max(size, 1), *shape[axis:][1:])


def along(x: jax.Array, axis: int, entry: object, others: object) -> tuple:
    """An entry for each dimension of `x`."""
    return tuple(entry if dim == axis else others for dim in range(x.ndim))


def rounded_up(x: jax.Array, axis: int, multiple: int) -> jax.Array:
    missing = -x.shape[axis] % multiple
    return jnp.pad(x, along(x, axis, (0, missing), (0, 0)), constant_values=0.5) if missing else x
