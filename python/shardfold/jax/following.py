"""How `jit` knows that its `in_shardings` come from a plan, and follows that plan inside the function."""

# mypy: allow-untyped-calls

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec

from shardfold.passes.planning.explicit_axes import HINT_SCOPE

_ATTRIBUTE = "_shardfold_origin"


class Origin(NamedTuple):
    """Of one argument's sharding."""

    fun: Callable[..., Any]
    options: Mapping[str, Any]  # for `jit`, to search as the plan did
    traced_spec: PartitionSpec  # the argument's Explicit axes when the function was traced for the plan


def note_origin(sharding: NamedSharding, origin: Origin) -> None:
    vars(sharding)[_ATTRIBUTE] = origin


def origins_of(in_shardings: Any, fun: Callable[..., Any]) -> list[Origin | None]:
    """One for each leaf. An array keeps the sharding that it was placed by, so some reach other functions too."""
    origins: list[Origin | None] = [getattr(leaf, _ATTRIBUTE, None) for leaf in jax.tree.leaves(in_shardings)]
    return [origin if origin and _code_of(origin.fun) == _code_of(fun) else None for origin in origins]


def typed_as_planned(args: Sequence[Any], origins: Sequence[Origin | None]) -> Any:
    """On Explicit axes a sharding is part of the type, and the function may not trace with those that were chosen.

    So it sees the types that it was planned with. The reshards that restore them are hints, and cost nothing.
    """
    leaves, structure = jax.tree.flatten(args)
    arrays = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
    with jax.named_scope(HINT_SCOPE):
        for index, origin in zip(arrays, origins) if len(arrays) == len(origins) else ():
            present = jax.typeof(leaves[index]).sharding
            if origin and present.mesh.explicit_axes and present.spec != origin.traced_spec:
                leaves[index] = jax.sharding.reshard(leaves[index], NamedSharding(present.mesh, origin.traced_spec))
    return jax.tree.unflatten(structure, leaves)


def _code_of(fun: Callable[..., Any]) -> object:
    """The same for `jax.grad(f)` or `functools.partial(f)` when it is written twice."""
    fun = inspect.unwrap(fun)
    return _code_of(fun.func) if isinstance(fun, functools.partial) else getattr(fun, "__code__", fun)
